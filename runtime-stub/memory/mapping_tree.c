#include "memory/mapping_tree.h"

static struct mapping_summary combine(struct mapping_summary low, struct mapping_summary high) {
    uint64_t gap = larger(larger(low.largest_gap, high.largest_gap), high.start - low.end);
    return (struct mapping_summary){low.start, high.end, gap, low.size + high.size,
                                    low.writable_size + high.writable_size};
}

static struct mapping *summarise(struct mapping *node) {
    uint64_t size = node->end - node->start;
    bool is_data = node->rights & PROT_WRITE && node->kind != MAPPING_HOST;
    node->subtree = (struct mapping_summary){node->start, node->end, 0, size, is_data ? size : 0};
    if (node->lower)
        node->subtree = combine(node->lower->subtree, node->subtree);
    if (node->higher)
        node->subtree = combine(node->subtree, node->higher->subtree);
    return node;
}

static struct mapping *join(struct mapping *low, struct mapping *high) {
    if (!low || !high)
        return low ? low : high;
    if (low->priority > high->priority) {
        low->higher = join(low->higher, high);
        return summarise(low);
    }
    high->lower = join(low, high->lower);
    return summarise(high);
}

static void split(struct mapping *node, uint64_t address, struct mapping **low,
                  struct mapping **high) {
    if (!node) {
        *low = *high = NULL;
    } else if (node->start < address) {
        split(node->higher, address, &node->higher, high);
        *low = summarise(node);
    } else {
        split(node->lower, address, low, &node->lower);
        *high = summarise(node);
    }
}

/* SplitMix64's mixer. The priorities need only look random. */
static uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void tree_insert(struct mapping **root, struct mapping *mapping) {
    struct mapping *low, *high;
    mapping->lower = mapping->higher = NULL;
    mapping->priority = scramble(mapping->start);
    split(*root, mapping->start, &low, &high);
    *root = join(join(low, summarise(mapping)), high);
}

void tree_remove(struct mapping **root, const struct mapping *mapping) {
    struct mapping *node = *root;
    if (node == mapping) {
        *root = join(node->lower, node->higher);
        return;
    }
    tree_remove(mapping->start < node->start ? &node->lower : &node->higher, mapping);
    summarise(node);
}

struct mapping *tree_next(struct mapping *root, uint64_t address) {
    struct mapping *found = NULL;
    while (root) {
        if (root->end > address)
            found = root;
        root = root->end > address ? root->lower : root->higher;
    }
    return found;
}

uint64_t tree_find_gap(const struct mapping *root, uint64_t low, uint64_t high, uint64_t size) {
    if (high < low + size)
        return 0;
    if (!root || root->subtree.end <= high - size)
        return high - size;
    if (root->subtree.largest_gap < size)
        return tree_find_gap(NULL, low, smaller(high, root->subtree.start), size);
    uint64_t found = tree_find_gap(root->higher, larger(low, root->end), high, size);
    return found ? found : tree_find_gap(root->lower, low, smaller(high, root->start), size);
}
