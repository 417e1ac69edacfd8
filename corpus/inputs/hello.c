#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right) {
    return strcmp(*(char *const *)left, *(char *const *)right);
}

int main(int argc, char **argv) {
    qsort(argv + 1, argc - 1, sizeof *argv, compare);
    FILE *copy = fopen("sorted.txt", "w");
    for (int i = 1; i < argc; i++) {
        printf("%d: %s\n", i, argv[i]);
        fprintf(copy, "%s\n", argv[i]);
    }
    return fclose(copy);
}
