"""Caches each rewrite by the object's content, so that the passes run once for it."""

from __future__ import annotations

import hashlib
import json
from functools import cache as memoize
from importlib.util import find_spec
from pathlib import Path

from sgxrewrite.elf.reader import ELF_MAGIC, Elf, FileBytes
from sgxrewrite.passes.find_candidates import find_candidates
from sgxrewrite.passes.result import PinnedCode, Rewrite, ShuffleReport, SiteReport, Treatment
from sgxrewrite.support import cache
from sgxrewrite.support.sources import hash_package_files

CACHE_TOPIC = "rewrites"
REWRITER_SOURCES = ("version.py", "support/**/*.py", "elf/**/*.py", "passes/**/*.py")
# Below this size, finding that an object has no candidate is quicker than asking the cache.
SMALL_OBJECT = 1 << 16


def rewrite(data: FileBytes, name: str, treatment: Treatment = Treatment.PLAIN) -> Rewrite:
    """The rewrite of a file's bytes; an empty one for a script. `name` is only for errors."""
    if data[:4] != ELF_MAGIC:
        return Rewrite()
    elf = Elf(data, name)
    if treatment is Treatment.PLAIN and len(data) < SMALL_OBJECT and not find_candidates(elf):
        return Rewrite()
    digest = hashlib.sha256(rewriter_identity() + bytes([treatment.value]))
    digest.update(data)
    if (stored := cache.load(CACHE_TOPIC, digest.hexdigest())) is not None:
        return _decode(stored)
    result = _run_passes(elf, treatment)
    cache.store(CACHE_TOPIC, digest.hexdigest(), _encode(result))
    return result


def _run_passes(elf: Elf, treatment: Treatment) -> Rewrite:
    """Only a miss pays for importing them."""
    from sgxrewrite.passes.rewrite import rewrite_elf

    ordinary = rewrite_elf(elf, with_hooks=treatment is not Treatment.PLAIN)
    if treatment is Treatment.SHUFFLED:
        from sgxrewrite.passes.shuffle.rewrite import shuffled_rewrite

        return shuffled_rewrite(elf, ordinary)
    return ordinary


@memoize
def rewriter_identity() -> bytes:
    """Changes with anything that could change a rewrite: this code, or a library under it."""
    digest = hashlib.sha256(hash_package_files(*REWRITER_SOURCES))
    for library in ("capstone", "keystone", "lief"):
        # The installed folders' names hold the versions, and cost no import to read.
        if (spec := find_spec(library)) and spec.origin:
            installed = Path(spec.origin).parent.parent.glob(f"{library}*.dist-info")
            digest.update(" ".join(sorted(each.name for each in installed)).encode())
    return digest.digest()


def _encode(result: Rewrite) -> bytes:
    report = json.dumps(result[1:])
    return report.encode() + b"\n" + result.blob


def _decode(stored: bytes) -> Rewrite:
    report, _, blob = stored.partition(b"\n")
    sites, claims_gs, shuffle, hooks, stack_switch = json.loads(report)
    if shuffle:
        plain = ShuffleReport(*shuffle)
        shuffle = plain._replace(pinned=tuple(PinnedCode(*each) for each in plain.pinned))
    sites = tuple(SiteReport(*site) for site in sites)
    return Rewrite(blob, sites, claims_gs, shuffle, tuple(hooks), stack_switch)
