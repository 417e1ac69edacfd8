/* Answers `POST /denoise/STRENGTH`, whose body is a binary PGM picture, with a thread for each
 * client. It knows nothing of enclaves or audits. Usage: server PORT */
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "denoise.h"

#define SIDE_LIMIT 4096

static atomic_ulong pictures_served;

static int read_head(FILE *request, int *strength) {
    char line[4096];
    if (!fgets(line, sizeof line, request) || sscanf(line, "POST /denoise/%3d ", strength) != 1)
        return 0;
    while (fgets(line, sizeof line, request))
        if (!strcmp(line, "\r\n"))
            return *strength > 0;
    return 0;
}

static int read_size(FILE *request, size_t *width, size_t *height) {
    int white;
    return fscanf(request, "P5 %5zu %5zu %5d", width, height, &white) == 3 && white == 255 &&
           fgetc(request) == '\n' && *width - 1 < SIDE_LIMIT && *height - 1 < SIDE_LIMIT;
}

static void send_picture(int client, const unsigned char *pixels, size_t width, size_t height) {
    char header[32];
    size_t size = width * height;
    int header_size = snprintf(header, sizeof header, "P5\n%zu %zu\n255\n", width, height);
    dprintf(client,
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: image/x-portable-graymap\r\n"
            "Picture-Number: %lu\r\nContent-Length: %zu\r\n\r\n%s",
            ++pictures_served, header_size + size, header);
    for (ssize_t sent; size && (sent = write(client, pixels, size)) > 0; size -= sent)
        pixels += sent;
}

static void *serve(void *descriptor) {
    int client = (int)(intptr_t)descriptor, strength;
    size_t width, height;
    unsigned char *pixels = NULL;
    FILE *request = fdopen(client, "r");
    if (!request) {
        close(client);
        return NULL;
    }
    if (read_head(request, &strength) && read_size(request, &width, &height) &&
        (pixels = malloc(2 * width * height)) && fread(pixels, width, height, request) == height) {
        denoise(pixels, pixels + width * height, width, height, strength);
        send_picture(client, pixels + width * height, width, height);
    } else {
        dprintf(client, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n"
                        "Post a binary PGM picture of 8 bits to /denoise/STRENGTH.\n");
    }
    free(pixels);
    fclose(request);
    return NULL;
}

int main(int count, char **arguments) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(count > 1 ? atoi(arguments[1]) : 8080),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 128)) {
        perror("server");
        return 1;
    }
    signal(SIGPIPE, SIG_IGN);
    for (;;) {
        pthread_t thread;
        int client = accept(listener, NULL, NULL);
        if (client >= 0 && pthread_create(&thread, NULL, serve, (void *)(intptr_t)client))
            close(client);
        else if (client >= 0)
            pthread_detach(thread);
    }
}
