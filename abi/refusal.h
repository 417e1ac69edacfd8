/* Why the enclave has refused something. It names the cause, and the loader finds the words. */
#pragma once
#include <stdint.h>

/* By the policy. A subject is text without its NUL, unless it says otherwise here. */
enum refusal {
    REFUSED_GENERATED_CODE,
    REFUSED_SHARED_MEMORY,
    REFUSED_SHARING_CHILD,
    REFUSED_SIGNAL,        /* an int */
    REFUSED_SYSCALL_GROUP, /* an enum syscall_group */
    REFUSED_SYSCALL,
    REFUSED_READ,
    REFUSED_LOOK, /* at a path, without opening it */
    REFUSED_WRITE,
    REFUSED_RELATIVE_PATH,
    REFUSED_CODE,
    REFUSED_NAMESAKE, /* of a measured library, which the linker may go on to find */
    REFUSED_EXEC,
    REFUSED_LISTEN,  /* an endpoint, up to the end of its name */
    REFUSED_CONNECT, /* likewise */
    REFUSED_ARGUMENT,
};

#define UNIX_NAME_LIMIT 108

/* A socket address in the terms of an address_rule. */
struct endpoint {
    uint16_t family, port;
    uint8_t address[16];
    char name[UNIX_NAME_LIMIT + 1];
};

/* Why an encrypted file cannot be read. Inside, each travels like an errno that Linux lacks. */
enum verdict {
    NO_KEY_YET = -600,
    WRONG_KEY,
    WRONG_KEY_OR_DAMAGED,
    NEWER_KEY,
    NEWER_FORMAT,
    NOT_ENCRYPTED,
    MISPLACED,
    DAMAGED,
};
