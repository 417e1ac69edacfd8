#include "policy/network.h"

#include "policy/patterns.h"
#include "state/process.h"

/* Linux's headers leave these to the C library. */
enum { AF_UNSPEC = 0, AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10 };
#define IPV4_IN_IPV6 "\0\0\0\0\0\0\0\0\0\0\xff\xff"
#define IPV4_OFFSET 12
#define IPV4_SIZE 4

/* Where the fields of a socket address lie. The port is big-endian. */
enum { UNIX_NAME_AT = 2, PORT_AT = 2, IPV4_AT = 4, IPV6_AT = 8 };

static struct endpoint parse(enum address_use use, const void *address, size_t size) {
    uint8_t bytes[UNIX_NAME_AT + UNIX_NAME_LIMIT] = {};
    memcpy(bytes, address, smaller(size, sizeof bytes));
    struct endpoint endpoint = {.family = bytes[0] | bytes[1] << 8};
    /* To connect, AF_UNSPEC alone means to disconnect. Otherwise Linux may take it for AF_INET. */
    if (endpoint.family == AF_UNSPEC &&
        (use == ADDRESS_BIND || bytes[PORT_AT] || bytes[PORT_AT + 1]))
        endpoint.family = AF_INET;
    if (endpoint.family == AF_INET || endpoint.family == AF_INET6)
        endpoint.port = bytes[PORT_AT] << 8 | bytes[PORT_AT + 1];
    if (endpoint.family == AF_INET6)
        memcpy(endpoint.address, bytes + IPV6_AT, sizeof endpoint.address);
    if (endpoint.family == AF_INET) {
        endpoint.family = AF_INET6;
        memcpy(endpoint.address, IPV4_IN_IPV6, IPV4_OFFSET);
        memcpy(endpoint.address + IPV4_OFFSET, bytes + IPV4_AT, IPV4_SIZE);
    }
    if (endpoint.family == AF_UNIX) {
        memcpy(endpoint.name, bytes + UNIX_NAME_AT, UNIX_NAME_LIMIT);
        if (!endpoint.name[0])
            endpoint.name[0] = '@';
    }
    return endpoint;
}

static bool matches(const struct address_rule *rule, const struct endpoint *endpoint) {
    if (rule->family != endpoint->family || endpoint->port < rule->first_port ||
        endpoint->port > rule->last_port)
        return false;
    for (unsigned bit = 0; bit < rule->prefix_bits; bit++)
        if ((rule->address[bit / 8] ^ endpoint->address[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return !rule->name ||
           pattern_matches(policy_data(rule->name), endpoint->name, strlen(endpoint->name));
}

long policy_check_address(enum address_use use, const void *address, size_t size) {
    bool binds = use == ADDRESS_BIND;
    if (policy_has(binds ? POLICY_ANY_LISTEN : POLICY_ANY_CONNECT) ||
        current_process()->runs_starter)
        return 0;
    struct endpoint endpoint = parse(use, address, size);
    if (endpoint.family == AF_UNSPEC)
        return 0;
    struct policy_list list = binds ? policy()->listen : policy()->connect;
    const struct address_rule *rules = policy_data(list.offset);
    for (size_t i = 0; i < list.count; i++)
        if (matches(&rules[i], &endpoint))
            return 0;
    /* A rule for all paths is no reason to keep quiet about a socket. */
    const struct path_rule *rule = policy_path_rule(endpoint.name);
    if (!binds && rule && rule->protection == PATH_ABSENT && rule->length)
        return -ENOENT;
    size_t used = offsetof(struct endpoint, name) + strlen(endpoint.name);
    return refuse_subject(binds ? REFUSED_LISTEN : REFUSED_CONNECT, &endpoint, used) ? 0 : -EACCES;
}

long policy_check_implied_bind(const void *address, size_t size) {
    struct endpoint bound = parse(ADDRESS_BIND, address, size);
    return bound.family == AF_INET6 && !bound.port
               ? policy_check_address(ADDRESS_BIND, address, size)
               : 0;
}
