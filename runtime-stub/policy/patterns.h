/* The policy's lists of strings. */
#pragma once
#include "policy/policy.h"

static inline const char *policy_string(struct policy_list list, size_t index) {
    return policy_data(((const uint32_t *)policy_data(list.offset))[index]);
}

/* `text` need not end with NUL. */
static inline bool pattern_matches(const char *pattern, const char *text, size_t length) {
    size_t pattern_length = strlen(pattern);
    if (pattern_length && pattern[pattern_length - 1] == '*')
        return length >= pattern_length - 1 && memcmp(pattern, text, pattern_length - 1) == 0;
    return length == pattern_length && memcmp(pattern, text, length) == 0;
}
