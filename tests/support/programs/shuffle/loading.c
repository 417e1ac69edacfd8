/* Loads a library again and again, and calls it from two threads at once. With -DLIBRARY=N it is
 * that library, and has N more functions, whose slots take a while to fill. */
#ifdef LIBRARY
#define TEXT_OF(number) #number
#define FUNCTIONS(count)                                                                           \
    ".text; .rept " TEXT_OF(count) "; .cfi_startproc; mov $1, %eax; ret; .cfi_endproc; .endr"
__asm__(FUNCTIONS(LIBRARY));

int answer(void) {
    return 5;
}
#else
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static int (*answer)(void);

static void *ask_after(void *delay) {
    for (volatile long left = (long)delay; left; left--)
        ;
    return (void *)(long)answer();
}

int main(int count, char **arguments) {
    long sum = 0;
    for (long round = 0; round < atoi(arguments[1]); round++) {
        void *library = dlopen(arguments[2 + round % (count - 2)], RTLD_NOW), *result;
        answer = dlsym(library, "answer");
        pthread_t thread;
        pthread_create(&thread, NULL, ask_after, (void *)(round * 7919 % 3000000));
        sum += answer();
        pthread_join(thread, &result);
        sum += (long)result + dlclose(library);
    }
    printf("%ld\n", sum);
}
#endif
