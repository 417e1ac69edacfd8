"""The program's memory lies at new, random addresses at every start, each part on its own."""

import math
from itertools import permutations

import pytest

from support import build_image, compile_text, run_image

ADDRESSES = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

static void *own_stack(void *unused) {
    return __builtin_frame_address(0);
}

static char *map(long size) {
    return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static void show(const char *kind, void *address) {
    if (address != MAP_FAILED)
        printf("%s %p\n", kind, address);
}

int main(void) {
    show("program", main);
    show("heap", sbrk(0));
    show("first-stack", __builtin_frame_address(0));
    show("library", (void *)getauxval(AT_BASE));
    show("library", printf);
    show("library", cbrt);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, own_stack, NULL);
    /* Neither a library nor a block may come to lie by what is left of an earlier block. */
    char *freed = map(1 << 20), *trimmed = map(1 << 20);
    munmap(trimmed + 4096, (1 << 20) - 4096);
    show("large-mapping", trimmed);
    for (int i = 0; i < 2; i++) {
        show("large-mapping", map(128 << 10));
        show("vast-mapping", map((1L << 40) + 4096));
    }
    show("large-mapping", freed);
    munmap(freed, 1 << 20);
    show("library", dlsym(dlopen("libresolv.so.2", RTLD_NOW), "ns_get16"));
    show("small-mapping", map(4096));
    for (int i = 0; i < 2; i++) {
        void *stack;
        pthread_join(threads[i], &stack);
        show("thread-stack", stack);
    }
}
"""
LATE_LIBRARY = "/usr/lib/x86_64-linux-gnu/libresolv.so.2"
STARTS = 64


def entropy_bits(addresses):
    """The size of the grid that the samples lie on, judged by where they are densest.

    Their whole span would count a few strays as if all were spread so widely.
    """
    ordered = sorted(addresses)
    step = math.gcd(*(address - ordered[0] for address in ordered))
    half = min(high - low for low, high in zip(ordered, ordered[STARTS // 2 :], strict=False))
    return math.log2(2 * half / step) if half else 0


def bits_left(addresses, known):
    """What is left to guess for one who knows another address, and may use it or not."""
    distances = [address - other for address, other in zip(addresses, known, strict=True)]
    return min(entropy_bits(addresses), entropy_bits(distances))


def measure(*options, manifest=None):
    """For each kind, the fewest bits of any of its addresses: alone, given another of its kind, and
    given any other."""
    program = compile_text(ADDRESSES, "-fPIE", "-pie", "-pthread", "-Wl,--no-as-needed", "-lm")
    image = build_image(program, "--include", LATE_LIBRARY, *options, manifest=manifest)
    runs = [run_image(image).succeeded().stdout.decode().split() for _ in range(STARTS)]
    samples = zip(*([int(word, 16) for word in run[1::2]] for run in runs), strict=True)
    alone, given_peer, given_any = {}, {}, {}
    for (kind, own), (other_kind, other) in permutations(
        zip(runs[0][::2], samples, strict=True), 2
    ):
        keep_least(alone, kind, entropy_bits(own))
        keep_least(given_any, kind, bits_left(own, other))
        if kind == other_kind:
            keep_least(given_peer, kind, bits_left(own, other))
    print(f"\nalone: {alone}\ngiven one of its kind: {given_peer}\ngiven any: {given_any}")
    return alone, given_peer, given_any


def keep_least(table, kind, bits):
    table[kind] = min(table.get(kind, 64), round(bits, 1))


def falls_short(measured, floors):
    """So few samples may show up to two bits too few."""
    return {kind: measured[kind] for kind, floor in floors.items() if measured[kind] < floor - 2}


def test_one_address_gives_away_no_other():
    _, _, given_any = measure()
    floors = dict.fromkeys(given_any, 29.5) | {"first-stack": 37, "vast-mapping": 24}
    assert not falls_short(given_any, floors)


@pytest.mark.corpus
def test_the_smallest_range_has_ten_bits_fewer():
    _, _, given_any = measure(manifest='memory.address_space = "64G"')
    assert not falls_short(given_any, dict.fromkeys(given_any, 19.5))


def test_a_fixed_heap_has_small_gaps_between_its_libraries():
    alone, given_peer, _ = measure("--sgx1")
    assert not falls_short(alone, dict.fromkeys(alone, 10.5) | {"first-stack": 18.5})
    assert not falls_short(given_peer, {"library": 6})
