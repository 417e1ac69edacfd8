/* Sends each client's bytes back. A message that starts with x exits with the digit after it, and
 * one that starts with f forks. With an argument it exits before it listens. */
#include <arpa/inet.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (count > 1 || bind(listener, (void *)&address, sizeof address) || listen(listener, 16))
        return 0;
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        char message[100];
        for (ssize_t size; (size = read(client, message, sizeof message)) > 0;) {
            if (message[0] == 'x')
                return message[1] - '0';
            if (message[0] == 'f' && fork() <= 0)
                return 9;
            if (write(client, message, size) != size)
                break;
        }
    }
    return 1;
}
