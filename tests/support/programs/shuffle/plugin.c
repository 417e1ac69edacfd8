/* A library that features.c loads. With -DNEXT it is the one that the first finds beside itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "features.h"

#ifdef NEXT
int moving_answer(void) {
    return 2;
}
#else
int moving_answer(void) {
    return 1;
}

/* Only this library's own search path leads there. */
int moving_open_sibling(void) {
    void *sibling = dlopen("libsibling.so", RTLD_NOW);
    moving_churn();
    int (*answer)(void) = sibling ? dlsym(sibling, "moving_answer") : 0;
    return answer ? answer() * 10 + dlclose(sibling) : -1;
}

long moving_call_back(void (*leaf)(void)) {
    return moving_descend(5, leaf) + 1;
}
#endif
