/* Answers each line with a line, from the ledger or from zlib. Each client has a thread. */
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

struct account *account_open(void);
long account_add(struct account *, long), ledger_add(long);
long ledger_threads(void), ledger_meet(void), ledger_dial(void);
void account_close(struct account *), ledger_crash(void);
const char *ledger_look(const char *);

static void *count_threads(void *unused) {
    return (void *)ledger_threads();
}

static long in_new_thread(void *(*run)(void *)) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, run, NULL);
    pthread_join(thread, &result);
    return (long)result;
}

/* The checksum of so many bytes, after they were packed and unpacked. */
static long pack(uLong size) {
    uLongf packed_size = compressBound(size), unpacked_size = size;
    Bytef *data = malloc(size), *packed = malloc(packed_size);
    for (uLong at = 0; at < size; at++)
        data[at] = at * at % 251;
    int error = compress(packed, &packed_size, data, size);
    memset(data, 0, size);
    error = error ?: uncompress(data, &unpacked_size, packed, packed_size);
    long sum = error ?: (long)crc32(0, data, unpacked_size);
    free(data);
    free(packed);
    return sum;
}

static long obey(const char *verb, long number, struct account *account) {
    if (!strcmp(verb, "crash"))
        ledger_crash();
    return !strcmp(verb, "add")       ? ledger_add(number)
           : !strcmp(verb, "deposit") ? account_add(account, number)
           : !strcmp(verb, "threads") ? in_new_thread(count_threads)
           : !strcmp(verb, "meet")    ? ledger_meet()
           : !strcmp(verb, "dial")    ? ledger_dial()
           : !strcmp(verb, "pack")    ? pack(number)
                                      : -1;
}

static void *serve(void *client) {
    char line[256];
    FILE *requests = fdopen((long)client, "r");
    struct account *account = NULL;
    while (fgets(line, sizeof line, requests)) {
        char verb[256] = "", argument[256] = "";
        sscanf(line, "%s %s", verb, argument);
        account = account ?: account_open();
        if (!strcmp(verb, "look"))
            dprintf((long)client, "%s\n", ledger_look(argument));
        else
            dprintf((long)client, "%ld\n", obey(verb, atol(argument), account));
    }
    if (account)
        account_close(account);
    fclose(requests);
    return NULL;
}

int main(int count, char **arguments) {
    if (count > 1)
        return ledger_add(1);
    struct sockaddr_in address = {AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 128))
        return 1;
    signal(SIGPIPE, SIG_IGN);
    for (long client; (client = accept(listener, NULL, NULL)) >= 0;) {
        pthread_t thread;
        pthread_create(&thread, NULL, serve, (void *)client);
        pthread_detach(thread);
    }
    return 1;
}
