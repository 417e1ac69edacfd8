#include "observer/clients.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "observer/connection.h"
#include "observer/tls_memory.h"

#define KEY_PATH "/run/observer/tls.pem"
#define TLS12_CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"
#define TLS13_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

/* These, and the budgets of the backlogs and of OpenSSL, bound the observer's memory. */
#define CLIENT_LIMIT 1000
#define HANDSHAKE_LIMIT 64
#define UNASKED_OUTPUT_LIMIT 1024

#define HANDSHAKE_MS 30'000
#define CROWDED_HANDSHAKE_MS 3'000

struct client {
    struct connection connection;
    SSL *tls;
    struct client **handshake; /* its place in `handshakes`, until that is over */
    int64_t untrusted_arrival;
    bool is_reading;
};

static struct watch listener;
static SSL_CTX *context;
static BIO_METHOD *to_backlog;
static struct client *handshakes[HANDSHAKE_LIMIT];
static int client_count, handshake_count;
static bool is_accepting;

static struct client *client_of(struct connection *connection) {
    return CONTAINER_OF(connection, struct client, connection);
}

/* OpenSSL never writes to a client's socket. The connection decides when these bytes may go. */
static int hold(BIO *bio, const char *bytes, int size) {
    struct client *client = BIO_get_data(bio);
    /* A client can provoke alerts, and never read them. */
    if (client->is_reading && client->connection.output.size > UNASKED_OUTPUT_LIMIT)
        return -1;
    backlog_add(&client->connection.output, bytes, size);
    return size;
}

static long control(BIO *, int command, long, void *) {
    return command == BIO_CTRL_FLUSH;
}

static bool has_room(void) {
    return is_accepting && client_count < CLIENT_LIMIT && handshake_count < HANDSHAKE_LIMIT;
}

void clients_accept(bool is_wanted) {
    is_accepting = is_wanted;
    watch_for(&listener, has_room() ? EPOLLIN : 0);
}

static void end_handshake(struct client *client) {
    if (client->handshake) {
        *client->handshake = NULL;
        client->handshake = NULL;
        handshake_count--;
    }
    clients_accept(is_accepting);
}

/* Only TLS's own end counts as one. The host can forge TCP's, to cut a request short. */
static void handle_failure(struct client *client, int result) {
    int error = SSL_get_error(client->tls, result);
    ERR_clear_error();
    if (error == SSL_ERROR_ZERO_RETURN && client->connection.number) {
        connection_end_input(&client->connection);
    } else if (error != SSL_ERROR_WANT_READ) {
        /* An alert tells the client why its handshake failed. */
        struct backlog *output = &client->connection.output;
        if (!client->connection.number)
            backlog_send(output, client->connection.peer.fd, output->size);
        connection_break(&client->connection);
    }
}

static void shake_hands(struct client *client) {
    tls_serves_client = true;
    int result = SSL_accept(client->tls);
    tls_serves_client = false;
    if (result != 1) {
        handle_failure(client, result);
        return;
    }
    end_handshake(client);
    connection_begin(&client->connection, TRACE_CLIENT, NULL, 0, -1);
    client->connection.has_unread_input = SSL_has_pending(client->tls);
}

static void receive(struct connection *connection, size_t room) {
    static uint8_t bytes[RECORD_SIZE_LIMIT];
    struct client *client = client_of(connection);
    if (!connection->number) {
        shake_hands(client);
        return;
    }
    size_t size = 0;
    int result;
    tls_serves_client = client->is_reading = true;
    do {
        result = SSL_read(client->tls, bytes + size, (int)(room - size));
        size += result > 0 ? result : 0;
        connection->has_unread_input = result > 0 && SSL_has_pending(client->tls);
    } while (connection->has_unread_input && size < room);
    tls_serves_client = client->is_reading = false;
    if (size)
        connection_input(connection, bytes, size);
    if (result <= 0)
        handle_failure(client, result);
}

static void encode(struct connection *connection, const void *bytes, size_t size) {
    SSL *tls = client_of(connection)->tls;
    tls_serves_client = true;
    bool has_failed = bytes ? SSL_write(tls, bytes, (int)size) <= 0 : SSL_shutdown(tls) < 0;
    tls_serves_client = false;
    if (has_failed) {
        ERR_clear_error();
        connection_break(connection);
    }
}

static void release(struct connection *connection) {
    struct client *client = client_of(connection);
    client_count--;
    end_handshake(client);
    SSL_free(client->tls);
    free(client);
}

static const struct peer_kind CLIENT = {
    .is_witnessed = true, .receive = receive, .encode = encode, .release = release};

static void admit(int fd) {
    struct client *client = calloc(1, sizeof *client);
    BIO *reader = BIO_new_socket(fd, BIO_NOCLOSE), *writer = BIO_new(to_backlog);
    require(client && reader && writer);
    require((client->tls = SSL_new(context)));
    BIO_set_data(writer, client);
    SSL_set_bio(client->tls, reader, writer);
    client->untrusted_arrival = untrusted_milliseconds();
    for (client->handshake = handshakes; *client->handshake;)
        client->handshake++;
    *client->handshake = client;
    handshake_count++;
    client_count++;
    connection_open(&client->connection, &CLIENT, fd);
}

static void on_listener(struct watch *, uint32_t) {
    while (has_room()) {
        int fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* Without a free descriptor the event would repeat. The next tick listens again. */
            if (errno == EMFILE || errno == ENFILE)
                watch_for(&listener, 0);
            return;
        }
        admit(fd);
    }
    clients_accept(is_accepting);
}

void clients_tick(int64_t untrusted_now) {
    uint64_t limit = handshake_count < HANDSHAKE_LIMIT ? HANDSHAKE_MS : CROWDED_HANDSHAKE_MS;
    for (int index = 0; index < HANDSHAKE_LIMIT; index++) {
        struct client *client = handshakes[index];
        if (client && (uint64_t)untrusted_now - client->untrusted_arrival > limit)
            connection_break(&client->connection);
    }
    clients_accept(is_accepting);
}

void clients_prepare(int listener_fd) {
    listener = (struct watch){.fd = listener_fd, .ready = on_listener};
    tls_memory_prepare();
    require(OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL));
    require((to_backlog = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "backlog")));
    require(BIO_meth_set_write(to_backlog, hold) && BIO_meth_set_ctrl(to_backlog, control));
    require((context = SSL_CTX_new(TLS_server_method())));
    require(SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) &&
            SSL_CTX_set_cipher_list(context, TLS12_CIPHERS) &&
            SSL_CTX_set_ciphersuites(context, TLS13_CIPHERS) &&
            SSL_CTX_set_num_tickets(context, 0));
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    /* One call then reads a whole record. */
    SSL_CTX_set_read_ahead(context, true);
    if (SSL_CTX_use_certificate_file(context, KEY_PATH, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_use_PrivateKey_file(context, KEY_PATH, SSL_FILETYPE_PEM) != 1)
        fail("it cannot load its key (%s)", ERR_reason_error_string(ERR_get_error()));
    unlink(KEY_PATH);
}
