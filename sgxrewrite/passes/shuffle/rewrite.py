"""Adds a plan to an object's ordinary rewrite, by running the steps in order."""

from __future__ import annotations

from sgxrewrite.elf.reader import PF_W, PF_X, Elf, page_down, page_up
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.go_tables import find_go_functions
from sgxrewrite.passes.result import Rewrite
from sgxrewrite.passes.shuffle import pins, reasons
from sgxrewrite.passes.shuffle.arrivals import TooManyTables, find_arrivals
from sgxrewrite.passes.shuffle.callees import Callees
from sgxrewrite.passes.shuffle.frames import read_frames
from sgxrewrite.passes.shuffle.pieces import Code
from sgxrewrite.passes.shuffle.plan import encode_plan, header_of
from sgxrewrite.passes.shuffle.reading import read_function
from sgxrewrite.passes.shuffle.report import make_report
from sgxrewrite.passes.shuffle.stubs import find_own_stubs
from sgxrewrite.passes.shuffle.symbols import Symbols
from sgxrewrite.passes.shuffle.tables import make_plan
from sgxrewrite.passes.shuffle.units import Unit, join_units
from sgxrewrite.passes.unwind_tables import eh_frame_from_header, eh_frame_from_search
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError

MIB = 1 << 20
CODE_LIMIT = 128 * MIB
REACH = (1 << 31) - abi.PAGE_SIZE  # of a 32-bit distance
# The size of each half of the room: what is wanted, and what will do, by the bytes that move.
USUAL_HALF, USUAL_FACTOR, LEAST_FACTOR, LEAST_HALF = 32 * MIB, 16, 4, MIB
LEAVE_OUT = "take it out of `objects` under [shuffle]"
# OCaml's collector looks return addresses up in tables of its own.
OCAML_SYMBOLS = frozenset({"caml_frametable", "caml_program"})


class NotShuffled(SgxRewriteError):
    def __init__(self, elf: Elf, cause: str, remedy: str = LEAVE_OUT) -> None:
        super().__init__(elf.name, f"cannot be shuffled: {cause}", remedy)


def shuffled_rewrite(elf: Elf, ordinary: Rewrite) -> Rewrite:
    """`ordinary` may be empty. Its patches stay, and pin their functions."""
    _refuse_by_headers(elf)
    symbols = Symbols(elf)
    if any(each.name in OCAML_SYMBOLS and each.address for each in symbols.all):
        raise NotShuffled(elf, "it is OCaml code, whose runtime looks up return addresses")
    code = _find_functions(elf, symbols)
    units, entries = _find_units(code, symbols, ordinary)
    report = make_report(code, symbols, units)
    if not units:
        largest = max(report.pinned, key=lambda each: each.size)
        raise NotShuffled(elf, f"none of its code can move (the largest part {largest.reason})")

    blob = ordinary.blob or _empty_blob(elf)
    header = header_of(blob)
    size = page_up(header.trampolines_size)
    room_start = elf.image_start + header.trampolines + size
    _half_size(elf, room_start, report.moved_bytes)  # before any distance can overflow
    plan = make_plan(code, units, entries, find_own_stubs(code, symbols), room_start)
    slots_size = page_up(len(plan.entries) * abi.WORD.size)
    room = slots_size + 2 * _half_size(elf, room_start + slots_size, report.moved_bytes)
    parts = (
        abi.REWRITE_HEADER.pack(*header._replace(trampolines_size=size, room=room)),
        blob[abi.REWRITE_HEADER.size :],
        bytes([abi.SHUFFLE_TRAP]) * (size - header.trampolines_size),
        encode_plan(plan),
    )
    return ordinary._replace(blob=b"".join(parts), shuffle=report)


def _refuse_by_headers(elf: Elf) -> None:
    segments = [each for each in elf.loads if each.flags & PF_X]
    if (size := sum(each.file_size for each in segments)) > CODE_LIMIT:
        cause = f"it has {size // MIB} MiB of code, and the limit is {CODE_LIMIT // MIB} MiB"
        raise NotShuffled(elf, cause)
    if not size:
        raise NotShuffled(elf, "it has no code")
    if elf.linkage.has_text_relocations:
        raise NotShuffled(elf, "it has text relocations", f"compile it with -fPIC, or {LEAVE_OUT}")
    if any(each.flags & PF_W for each in segments):
        raise NotShuffled(elf, "its code is writable")
    if find_go_functions(elf):
        raise NotShuffled(elf, "it is Go code, whose runtime looks up return addresses")


def _find_functions(elf: Elf, symbols: Symbols) -> Code:
    table = (
        eh_frame_from_header(elf) or symbols.section_named(".eh_frame") or eh_frame_from_search(elf)
    )
    segment = max((it for it in elf.loads if it.flags & PF_X), key=lambda it: it.file_size)
    code = Code(elf, segment, read_frames(elf, table) if table else ())
    if not code.functions:
        remedy = f"compile it with -fasynchronous-unwind-tables, or {LEAVE_OUT}"
        raise NotShuffled(elf, "it has no unwind tables to show its functions", remedy)
    return code


def _find_units(code: Code, symbols: Symbols, ordinary: Rewrite) -> tuple[list[Unit], set[int]]:
    """The units, and the addresses that must be entries if they lie in one."""
    for function in code.functions:
        read_function(code, function)
    try:
        arrivals = find_arrivals(code, symbols)
    except TooManyTables:
        raise NotShuffled(code.elf, "too much of its data looks like jump tables") from None
    callees = Callees(code, symbols, arrivals.pointers)
    runners_on = callees.runners_on()
    for function in callees.callers_of_keepers():
        function.pin_for(reasons.RETURN_ADDRESS_KEPT)
    patches = decode_blob(ordinary.blob).edits.patches if ordinary.blob else []
    pins.pin_patched(code, (range(it.address, it.address + len(it.code)) for it in patches))
    pins.pin_computed_targets(code)
    pins.pin_data(code, symbols, arrivals)
    pins.pin_strange_arrivals(code, arrivals)
    return join_units(code, runners_on), arrivals.entries(code)


def _empty_blob(elf: Elf) -> bytes:
    gate_pointers = bytes(abi.WORD.size * abi.SITE_KIND_COUNT)
    if elf.image_end - elf.image_start > REACH:
        raise _too_wide(elf)
    header = abi.RewriteHeaderRecord(
        image_start=elf.image_start,
        image_file_offset=page_down(elf.loads[0].offset),
        trampolines=elf.image_end - elf.image_start,
        trampolines_size=len(gate_pointers),
        patch_count=0,
        map_count=0,
        flags=0,
    )
    return abi.REWRITE_HEADER.pack(*header) + gate_pointers


def _half_size(elf: Elf, start: int, moved: int) -> int:
    available = page_down((elf.image_start + REACH - start) // 2)
    if available < max(LEAST_FACTOR * moved, LEAST_HALF):
        raise _too_wide(elf)
    return min(page_up(max(USUAL_HALF, USUAL_FACTOR * moved)), available)


def _too_wide(elf: Elf) -> NotShuffled:
    return NotShuffled(elf, "it and the room for its copies would span more than 2 GiB")
