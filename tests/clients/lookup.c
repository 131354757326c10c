/* Looks up each argument, and prints "ok" or "dns-failure" for it.
 * With none it copies its input, and with "--idle" it waits, as a container's main process. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **names) {
    char line[64];
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (count == 1 && fgets(line, sizeof line, stdin)) fputs(line, stdout);
    if (count == 2 && strcmp(names[1], "--idle") == 0) {
        puts("ready");
        pause();
    }
    for (int index = 1; index < count; index++) {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
        puts(getaddrinfo(names[index], NULL, &hints, &found) == 0 ? "ok" : "dns-failure");
    }
}
