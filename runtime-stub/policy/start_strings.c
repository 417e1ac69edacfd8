/* The arguments and the environment that the host may give the first program. */
#include "boundary/arena.h"
#include "boundary/report.h"
#include "policy/patterns.h"

static bool any_matches(struct policy_list patterns, const char *text, size_t length) {
    for (size_t i = 0; i < patterns.count; i++)
        if (pattern_matches(policy_string(patterns, i), text, length))
            return true;
    return false;
}

static void check_argument(const char *argument) {
    if (!policy_has(POLICY_ANY_ARGUMENT) &&
        !any_matches(policy()->allowed_arguments, argument, strlen(argument)) &&
        !refuse(REFUSED_ARGUMENT, argument))
        abort_enclave("the program was not started");
}

/* Every host has variables that mean nothing to the program, so they are dropped in silence. */
static bool keeps_variable(const char *variable) {
    size_t length = 0;
    while (variable[length] && variable[length] != '=')
        length++;
    for (size_t i = 0; i < policy()->fixed_variables.count; i++) {
        const char *fixed = policy_string(policy()->fixed_variables, i);
        if (strlen(fixed) > length && fixed[length] == '=' && memcmp(fixed, variable, length) == 0)
            return false;
    }
    return policy_has(POLICY_ANY_VARIABLE) || policy()->learning_log ||
           any_matches(policy()->allowed_variables, variable, length);
}

void start_strings_append(struct start_strings *strings, const char *text, size_t *count) {
    size_t size = strlen(text) + 1;
    memcpy(strings->bytes + strings->size, text, size);
    strings->size += size;
    ++*count;
}

static size_t total_size(struct policy_list list) {
    size_t size = 0;
    for (size_t i = 0; i < list.count; i++)
        size += strlen(policy_string(list, i)) + 1;
    return size;
}

void policy_filter_start_strings(struct start_strings *strings, const char *path) {
    struct policy_list arguments = policy()->fixed_arguments, variables = policy()->fixed_variables;
    const char *settings =
        policy()->starter_settings ? policy_data(policy()->starter_settings) : "";
    size_t added =
        strlen(settings) + strlen(path) + 2 + total_size(arguments) + total_size(variables);
    struct start_strings kept = {.bytes = arena_require(strings->size + added)};
    if (*settings)
        start_strings_append(&kept, settings, &kept.argument_count);
    start_strings_append(&kept, path, &kept.argument_count);
    const char *next = strings->bytes;
    for (size_t i = 0; i < arguments.count; i++)
        start_strings_append(&kept, policy_string(arguments, i), &kept.argument_count);
    for (size_t i = 0; i < strings->argument_count; i++, next += strlen(next) + 1) {
        check_argument(next);
        start_strings_append(&kept, next, &kept.argument_count);
    }
    for (size_t i = 0; i < variables.count; i++)
        start_strings_append(&kept, policy_string(variables, i), &kept.environment_count);
    for (size_t i = 0; i < strings->environment_count; i++, next += strlen(next) + 1)
        if (keeps_variable(next))
            start_strings_append(&kept, next, &kept.environment_count);
    arena_free(strings->bytes);
    *strings = kept;
}
