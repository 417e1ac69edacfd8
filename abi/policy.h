/* The compiled policy: part of the measured manifest, so the enclave trusts all of it.
 * Offsets count from the start of `struct policy`. Strings are NUL-ended; offset 0 means none.
 * MANIFEST_VERSION (manifest.h) is its version. A later version adds its members and flags last,
 * and moves none. */
#pragma once
#include <stdint.h>

#define POLICY_LOCKED 0x1 /* every caller sees all of the image's files */
#define POLICY_ANY_FILE 0x2
#define POLICY_ANY_CONNECT 0x4
#define POLICY_ANY_LISTEN 0x8
#define POLICY_ANY_ARGUMENT 0x10
#define POLICY_ANY_VARIABLE 0x20
#define POLICY_GENERATED_CODE 0x40
#define POLICY_SHARED_MEMORY 0x80
#define POLICY_UNMEASURED_CODE 0x100
#define POLICY_EXEC_OUTSIDE 0x200
#define POLICY_QUEUES 0x400 /* this and the next three: each allows a syscall_group, in order */
#define POLICY_SEMAPHORES 0x800
#define POLICY_KEYRINGS 0x1000
#define POLICY_ADMINISTRATION 0x2000

/* The catalog's file that does [secrets] and [tls], and then executes the program. */
#define STARTER_PATH "/.sgxrewrite-starter"

enum syscall_group {
    NO_GROUP,
    GROUP_QUEUES,
    GROUP_SEMAPHORES,
    GROUP_KEYRINGS,
    GROUP_ADMINISTRATION
};

struct policy_list {
    uint32_t offset, count;
};

enum path_protection { PATH_ALLOWED, PATH_ENCRYPTED, PATH_ABSENT };
enum key_binding { KEY_SIGNER, KEY_ENCLAVE, KEY_NAMED, KEY_TEMPORARY };

/* Sorted longest first, so the first that matches is the most specific. */
struct path_rule {
    uint32_t path;   /* absolute, normal, and without a trailing slash: the root is "" */
    uint32_t length; /* of the path */
    uint32_t is_tree;
    uint32_t protection;
    uint32_t key_binding;
    uint32_t key_name; /* for KEY_NAMED: a file in /dev/attestation/keys/ */
};

struct address_rule {
    uint16_t family;
    uint16_t prefix_bits; /* IPv4 addresses are mapped into IPv6, under the family AF_INET6 */
    uint16_t first_port, last_port;
    uint8_t address[16];
    uint32_t name; /* for AF_UNIX: a pattern for the path, or for @ and an abstract name */
};

/* A pattern matches itself, or, if it ends with *, whatever starts with the rest. */
struct policy {
    uint32_t flags;
    uint32_t application_name;
    uint32_t working_directory;
    /* A host file. If set, what would be refused is allowed, and is appended to this file as a
     * kind, a NUL, a subject and a NUL. */
    uint32_t learning_log;
    uint64_t host_signals; /* bit 0 is signal 1 */
    uint64_t denied_syscalls[8];
    struct policy_list paths;             /* path_rule */
    struct policy_list connect, listen;   /* address_rule */
    struct policy_list fixed_arguments;   /* 32-bit string offsets, as are the rest */
    struct policy_list allowed_arguments; /* patterns */
    struct policy_list fixed_variables;   /* NAME=VALUE */
    struct policy_list allowed_variables; /* patterns for names */
    /* If set, the first program is STARTER_PATH, and this comes before the program's argv[0]. */
    uint32_t starter_settings;
    /* NAME=VALUE strings, one after the other up to an empty one. The loader adds those whose
     * names its environment lacks. Those that the host may not set are among the fixed ones too. */
    uint32_t default_variables;
    struct policy_list shuffled_objects; /* paths; their rewrites have the plans */
    uint32_t shuffle_interval_ms, shuffle_calls;
};
