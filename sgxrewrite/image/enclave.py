"""Lay out the enclave's first pages: the runtime, the compiled manifest and the thread slots."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

from sgxrewrite.image.blobs import Blob
from sgxrewrite.image.measurement import Segment
from sgxrewrite.image.runtime import Runtime
from sgxrewrite.manifest.manifest import Manifest
from sgxrewrite.manifest.policy_compiler import compile_policy
from sgxrewrite.manifest.working_directory import with_start_settled
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError

MIB = 1 << 20
SGX1_DEFAULT_HEAP_SIZE = 256 * MIB
SGX1_DEFAULT_THREADS = 16
SGX1_HEAP_LIMIT = abi.RUNTIME_BASE - MIB

_READ_ONLY = abi.SECINFO_REG | abi.SECINFO_R
_READ_WRITE = _READ_ONLY | abi.SECINFO_W


@dataclass(frozen=True)
class EnclaveSettings:
    """Everything but the files that an image's identity depends on."""

    program_path: str
    manifest: Manifest
    policy: bytes
    thread_limit: int
    built_threads: int
    sgx1_heap_size: int  # 0 for SGX2
    debug: bool
    is_solitary: bool = False  # see MANIFEST_SOLITARY in abi/manifest.h

    @classmethod
    def create(
        cls,
        program_path: str,
        manifest: Manifest,
        links: Mapping[str, str],
        *,
        sgx1: bool = False,
        debug: bool = False,
        is_solitary: bool = False,
    ) -> EnclaveSettings:
        """`links` maps each symbolic link in the image to its target."""
        manifest = with_start_settled(manifest)
        pool = manifest.sgx1_threads or SGX1_DEFAULT_THREADS
        heap_size = abi.round_up(manifest.sgx1_heap_size or SGX1_DEFAULT_HEAP_SIZE, abi.PAGE_SIZE)
        if sgx1 and heap_size > SGX1_HEAP_LIMIT:
            cause = f"an SGX1 heap holds at most {SGX1_HEAP_LIMIT // MIB} MiB"
            raise SgxRewriteError("sgx1.heap", cause, "lower it, or drop --sgx1")
        slots = pool if sgx1 else abi.THREAD_SLOT_LIMIT
        return cls(
            program_path=program_path,
            manifest=manifest,
            policy=compile_policy(manifest, program_path, links),
            thread_limit=min(manifest.thread_limit or slots, slots),
            built_threads=pool if sgx1 else 1,
            sgx1_heap_size=heap_size if sgx1 else 0,
            debug=debug,
            is_solitary=is_solitary,
        )

    @property
    def sgx1(self) -> bool:
        return self.sgx1_heap_size != 0

    @property
    def enclave_size(self) -> int:
        if self.sgx1:
            return abi.SGX1_ENCLAVE_SIZE
        return self.manifest.address_space or abi.SGX2_ENCLAVE_SIZE

    @property
    def sgx1_arena_size(self) -> int:
        """The runtime's own heap, which grows with the number of mappings and open files."""
        return abi.round_up(16 * MIB + self.sgx1_heap_size // 64, MIB) if self.sgx1 else 0

    @property
    def sgx1_page_map_size(self) -> int:
        size = abi.round_up(256 * 1024 + self.sgx1_heap_size // 2048, abi.PAGE_SIZE)
        return size if self.sgx1 else 0


def lay_out(runtime: Runtime, settings: EnclaveSettings, catalog: Blob) -> list[Segment]:
    """Every page that the loader adds, in rising order."""
    manifest = _compile_manifest(settings, catalog)
    segments = [
        Segment(
            abi.LOWEST_PAGE, settings.sgx1_heap_size, _READ_WRITE | abi.SECINFO_X, measured=False
        ),
        *runtime.segments,
        Segment(abi.MANIFEST_BASE, len(manifest), _READ_ONLY, data=manifest),
        Segment(abi.PAGE_MAP_BASE, settings.sgx1_page_map_size, _READ_WRITE, measured=False),
        Segment(abi.ARENA_BASE, settings.sgx1_arena_size, _READ_WRITE, measured=False),
    ]
    for index in range(settings.built_threads):
        slot = abi.THREAD_SLOTS_BASE + index * abi.THREAD_SLOT_SIZE
        segments += _thread_slot(slot, runtime.entry)
    return [segment for segment in segments if segment.size]


def _compile_manifest(settings: EnclaveSettings, catalog: Blob) -> bytes:
    path = abi.pad(os.fsencode(settings.program_path) + b"\0", 8)
    record = abi.ManifestRecord(
        version=abi.MANIFEST_VERSION,
        flags=abi.MANIFEST_SGX1 * settings.sgx1 | abi.MANIFEST_SOLITARY * settings.is_solitary,
        enclave_size=settings.enclave_size,
        memory_limit=settings.manifest.memory_limit or 0,
        sgx1_heap_size=settings.sgx1_heap_size,
        sgx1_arena_size=settings.sgx1_arena_size,
        sgx1_page_map_size=settings.sgx1_page_map_size,
        built_threads=settings.built_threads,
        thread_limit=settings.thread_limit,
        program_path=abi.MANIFEST.size,
        policy=abi.MANIFEST.size + len(path),
        catalog=abi.BLOB.pack(*abi.BlobRecord(*catalog, table_index=0)),
    )
    return abi.pad(abi.MANIFEST.pack(*record) + path + settings.policy, abi.PAGE_SIZE)


def _thread_slot(slot: int, entry: int) -> list[Segment]:
    block, ssa = slot + abi.SLOT_THREAD_BLOCK, slot + abi.SLOT_SSA
    tcs = abi.TcsRecord(
        ossa=ssa,
        nssa=abi.SSA_FRAME_COUNT,
        oentry=entry,
        ofsbase=block,
        ogsbase=block,
        fslimit=abi.PAGE_SIZE - 1,
        gslimit=abi.PAGE_SIZE - 1,
    )
    stack_size = abi.SLOT_STACK_TOP - abi.SLOT_STACK
    return [
        Segment(slot + abi.SLOT_STACK, stack_size, _READ_WRITE, measured=False),
        Segment(block, abi.PAGE_SIZE, _READ_WRITE),
        Segment(slot + abi.SLOT_VECTOR_STATE, abi.PAGE_SIZE, _READ_WRITE, measured=False),
        Segment(ssa, abi.SSA_FRAME_COUNT * abi.SSA_FRAME_PAGES * abi.PAGE_SIZE, _READ_WRITE),
        Segment(slot + abi.SLOT_TCS, abi.PAGE_SIZE, abi.SECINFO_TCS, data=abi.TCS.pack(*tcs)),
    ]
