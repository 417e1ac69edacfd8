// Exceptions and cancellation that pass through frames of shuffled code.
#include <cxxabi.h>
#include <pthread.h>

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <vector>

#include "features.h"

struct Guard {
    const char *name;
    ~Guard() {
        moving_churn();
        std::puts(name);
    }
};

static MOVING void moving_throw() {
    moving_churn();
    throw std::runtime_error("thrown");
}

static MOVING void moving_throw_in_library() {
    moving_churn();
    std::printf("%d\n", std::vector<int>(1).at(getpid()));
}

static MOVING void moving_guarded(void (*leaf)()) {
    Guard guard{"destroyed"};
    moving_descend(6, leaf);
}

static MOVING void moving_rethrow() {
    try {
        moving_guarded(moving_throw);
    } catch (const std::logic_error &) {
        std::puts("the wrong handler");
    } catch (...) {
        moving_churn();
        throw;
    }
}

static MOVING void moving_exit_thread() {
    moving_churn();
    pthread_exit(nullptr);
}

static MOVING void *moving_catch_all(void *) {
    for (auto leaf : {moving_throw, moving_throw_in_library, moving_rethrow, moving_exit_thread}) {
        try {
            moving_guarded(leaf);
        } catch (const std::exception &error) {
            std::printf("caught %.6s\n", error.what());
        } catch (abi::__forced_unwind &) {
            std::puts("the thread ends");
            throw;
        }
    }
    return nullptr;
}

int main() {
    pthread_t thread;
    pthread_create(&thread, nullptr, moving_catch_all, nullptr);
    for (int i = 0; i < 10; i++)
        moving_churn();
    return pthread_join(thread, nullptr);
}
