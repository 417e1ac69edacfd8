#include "observer/witness_link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

#define HEAD_CAPACITY 2048
#define REASON_CAPACITY 700
#define STATUS_PREFIX "HTTP/1.1 "
#define LENGTH_PREFIX "\r\ncontent-length:"
#define TOO_MANY_REQUESTS 429

struct watch link_watch = {.fd = -1};
char link_failure[256];

static SSL_CTX *context;
static SSL *tls;
static const char *host_name;
static bool name_is_address;
static union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} untrusted_peer;

void link_prepare(const char *name, const uint8_t *ca, size_t ca_size,
                  const char *untrusted_address, const char *untrusted_port) {
    host_name = name;
    require((context = SSL_CTX_new(TLS_client_method())));
    require(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_read_ahead(context, true);
    X509 *anchor = d2i_X509(NULL, &ca, (long)ca_size);
    if (!anchor || !X509_STORE_add_cert(SSL_CTX_get_cert_store(context), anchor))
        fail("it cannot use the witness's CA");
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(context);
    require(X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN));
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                                X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    name_is_address = X509_VERIFY_PARAM_set1_ip_asc(checks, name);
    require(name_is_address || X509_VERIFY_PARAM_set1_host(checks, name, 0));

    if (inet_pton(AF_INET, untrusted_address, &untrusted_peer.v4.sin_addr) == 1)
        untrusted_peer.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, untrusted_address, &untrusted_peer.v6.sin6_addr) == 1)
        untrusted_peer.any.sa_family = AF_INET6;
    /* Both families have the port in the same place. */
    untrusted_peer.v4.sin_port = htons(strtoul(untrusted_port, NULL, 10));
}

void link_close(void) {
    SSL_free(tls);
    tls = NULL;
    watch_close(&link_watch);
}

static bool lost(void) {
    const char *reason = errno ? strerror(errno) : ERR_reason_error_string(ERR_peek_error());
    if (errno == EAGAIN || errno == EINPROGRESS)
        reason = "it does not answer";
    (void)snprintf(link_failure, sizeof link_failure, "%s", reason ?: "it closed the connection");
    ERR_clear_error();
    link_close();
    return false;
}

bool link_open(void) {
    struct timeval patience = {.tv_sec = WITNESS_SILENCE_MS / 1000};
    int on = 1;
    int fd = link_watch.fd = socket(untrusted_peer.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
        connect(fd, &untrusted_peer.any, sizeof untrusted_peer))
        return lost();
    require((tls = SSL_new(context)));
    require(SSL_set_fd(tls, fd));
    require(name_is_address || SSL_set_tlsext_host_name(tls, host_name));
    errno = 0;
    if (SSL_connect(tls) == 1)
        return true;
    long verdict = SSL_get_verify_result(tls);
    if (verdict != X509_V_OK)
        fail("the witness's certificate is not the CA's for %s (%s)", host_name,
             X509_verify_cert_error_string(verdict));
    return lost();
}

bool link_write(const void *bytes, size_t size) {
    errno = 0;
    return !size || SSL_write(tls, bytes, (int)size) > 0 || lost();
}

bool link_read(void *bytes, size_t size) {
    for (size_t done = 0, got; done < size; done += got) {
        errno = 0;
        if (!SSL_read_ex(tls, (char *)bytes + done, size - done, &got))
            return lost();
    }
    return true;
}

static bool read_head(long *status, size_t *body_size) {
    char head[HEAD_CAPACITY] = {};
    for (size_t size = 0; size < sizeof head - 1 && !strstr(head, "\r\n\r\n"); size++)
        if (!link_read(head + size, 1))
            return false;
    if (!strstr(head, "\r\n\r\n") || strncmp(head, STATUS_PREFIX, strlen(STATUS_PREFIX)) != 0)
        fail("the server at the witness's address does not speak HTTP/1.1");
    const char *length = strcasestr(head, LENGTH_PREFIX);
    *status = strtol(head + strlen(STATUS_PREFIX), NULL, 10);
    *body_size = length ? strtoul(length + strlen(LENGTH_PREFIX), NULL, 10) : 0;
    return true;
}

bool link_ask(const char *request, const char *headers, const void *body, size_t body_size,
              int expected_status, void *answer, size_t answer_size) {
    char head[HEAD_CAPACITY];
    bool is_ipv6 = strchr(host_name, ':');
    int size = snprintf(head, sizeof head,
                        "%s HTTP/1.1\r\nHost: %s%.255s%s\r\n%sContent-Length: %zu\r\n\r\n", request,
                        is_ipv6 ? "[" : "", host_name, is_ipv6 ? "]" : "", headers, body_size);
    long status;
    size_t offered;
    if (!link_write(head, size) || !link_write(body, body_size) || !read_head(&status, &offered))
        return false;
    if (status == expected_status && offered == answer_size)
        return link_read(answer, answer_size);
    if (status == TOO_MANY_REQUESTS) {
        errno = EBUSY;
        return lost();
    }
    char reason[REASON_CAPACITY + 1] = {};
    link_read(reason, offered < REASON_CAPACITY ? offered : REASON_CAPACITY);
    fail("the witness refused it with status %ld: %.*s", status, (int)strcspn(reason, "\r\n"),
         reason);
}
