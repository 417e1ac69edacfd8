/* A store of notes with a thread for each client, and a journal from which it restarts.
 *
 *     set KEY VALUE | get KEY | roll | where KEY
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#ifndef GOT
#define GOT "is"
#endif
#define WORD_SIZE 64
#define NOTE_COUNT 256

static struct note {
    char key[WORD_SIZE], value[WORD_SIZE];
} notes[NOTE_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned changes;
static int journal;

static struct note *find(const char *key) {
    struct note *note = notes;
    while (note < notes + NOTE_COUNT - 1 && note->key[0] && strcmp(note->key, key) != 0) {
        note++;
    }
    return note;
}

static void set(const struct note *note) {
    *find(note->key) = *note;
    changes++;
}

static void answer(int client, const char *line) {
    struct note note = {};
    char text[2 * WORD_SIZE] = "?";
    pthread_mutex_lock(&lock);
    if (sscanf(line, "set %63s %63s", note.key, note.value) == 2) {
        dprintf(journal, "%s %s\n", note.key, note.value);
        set(&note);
        snprintf(text, sizeof text, "change %u", changes);
    } else if (sscanf(line, "get %63s", note.key) == 1) {
        snprintf(text, sizeof text, GOT " %s", find(note.key)->value);
    } else if (sscanf(line, "where %63s", note.key) == 1) {
        snprintf(text, sizeof text, "%p", (void *)find(note.key)->value);
    } else if (strcmp(line, "roll\n") == 0) {
        unsigned dice = 0;
        struct timespec now;
        getrandom(&dice, sizeof dice, 0);
        clock_gettime(CLOCK_REALTIME, &now);
        snprintf(text, sizeof text, "%u at %ld", dice, now.tv_nsec);
    }
    pthread_mutex_unlock(&lock);
    dprintf(client, "%s\n", text);
}

static void *serve(void *descriptor) {
    FILE *client = fdopen((int)(long)descriptor, "r");
    for (char line[4 * WORD_SIZE]; fgets(line, sizeof line, client);) {
        answer(fileno(client), line);
    }
    fclose(client);
    return NULL;
}

int main(int, char **arguments) {
    signal(SIGPIPE, SIG_IGN);
    journal = open(arguments[1], O_RDWR | O_CREAT | O_APPEND, 0644);
    FILE *past = fdopen(journal, "r");
    for (struct note note; past && fscanf(past, "%63s %63s", note.key, note.value) == 2;) {
        set(&note);
    }
    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (!past || bind(listener, (void *)&address, sizeof address) || listen(listener, 64)) {
        perror("notes");
        return 1;
    }
    for (long client; (client = accept(listener, NULL, NULL)) >= 0;) {
        pthread_t thread;
        pthread_create(&thread, NULL, serve, (void *)client);
        pthread_detach(thread);
    }
    return 1;
}
