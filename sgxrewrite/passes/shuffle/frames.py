"""Each function's unwind entry: its bounds, its exception table, and where its frame starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from sgxrewrite.elf.reader import Elf
from sgxrewrite.passes.shuffle.cursor import INDIRECT, OMITTED, Cursor, UnreadableTable

UDATA4 = 0x3
RETURN_COLUMN, DATA_ALIGNMENT = 16, -8
BY_EXPRESSION = -1
ADVANCE, OFFSET, RESTORE = 0x40, 0x80, 0xC0
ADVANCE_SIZES = {0x02: 1, 0x03: 2, 0x04: 4}
REMEMBER_STATE, RESTORE_STATE = 0x0A, 0x0B
DEF_CFA, DEF_CFA_REGISTER, DEF_CFA_OFFSET, DEF_CFA_EXPRESSION = 0x0C, 0x0D, 0x0E, 0x0F
DEF_CFA_SF, DEF_CFA_OFFSET_SF = 0x12, 0x13
REGISTER_EXPRESSIONS = (0x10, 0x16)
# How many numbers follow each of the operations that leave the frame's start alone.
OTHER_OPERATIONS = {0: 0, 5: 2, 6: 1, 7: 1, 8: 1, 9: 2, 0x11: 2, 0x14: 2, 0x15: 2, 0x2E: 1, 0x2F: 2}
COMMON_ENTRY_LIMIT = 256


class Frame(NamedTuple):
    start: int
    end: int
    exception_table: int  # 0 if it has none
    program: bytes


class Row(NamedTuple):
    """From this address on, the return address lies just below register + offset."""

    address: int
    register: int  # DWARF's number, or BY_EXPRESSION
    offset: int


class CommonEntry(NamedTuple):
    address_encoding: int
    table_encoding: int
    program: bytes


def read_frames(elf: Elf, extent: range) -> Iterator[Frame]:
    """Leaves out signal frames and whatever is unreadable, so that their code is pinned."""
    table = Cursor(elf.read(extent.start, extent.stop - extent.start), extent.start)
    common: dict[int, CommonEntry] = {}
    with suppress(UnreadableTable):
        while size := table.encoded(UDATA4):
            record = table.part(size)
            with suppress(UnreadableTable):
                if (distance := record.encoded(UDATA4)) == 0:
                    common[record.address] = _read_common_entry(record)
                elif entry := common.get(record.address - distance + 4):
                    yield _read_frame(record, entry)


def _read_common_entry(record: Cursor) -> CommonEntry:
    record.byte()
    letters = bytes(iter(record.byte, 0)).decode("latin-1")
    usual = (record.leb(), record.leb(signed=True), record.leb())
    if usual != (1, DATA_ALIGNMENT, RETURN_COLUMN) or len(record.data) > COMMON_ENTRY_LIMIT:
        raise UnreadableTable
    if letters[:1] != "z" or set(letters[1:]) - set("PLR"):
        raise UnreadableTable
    fields, encodings = record.part(record.leb()), {"R": 0, "L": OMITTED}
    for letter in letters[1:]:
        encodings[letter] = fields.byte()
        if letter == "P":
            fields.encoded(encodings[letter] & ~INDIRECT)
    return CommonEntry(encodings["R"], encodings["L"], record.data[record.position :])


def _read_frame(record: Cursor, common: CommonEntry) -> Frame:
    start = record.encoded(common.address_encoding)
    end = start + record.encoded(common.address_encoding & 0xF)
    fields = record.part(record.leb())
    table = 0 if common.table_encoding == OMITTED else fields.encoded(common.table_encoding)
    return Frame(start, end, table, common.program + record.data[record.position :])


def rows_of(frame: Frame) -> list[Row]:
    program, rows = Cursor(frame.program, 0), []
    address, register, offset = frame.start, BY_EXPRESSION, 0
    remembered: list[tuple[int, int]] = []
    while not program.at_end:
        operation = program.byte()
        if operation & 0xC0 == ADVANCE or operation in ADVANCE_SIZES:
            rows.append(Row(address, register, offset))
            size = ADVANCE_SIZES.get(operation)
            address += int.from_bytes(program.take(size), "little") if size else operation - ADVANCE
        elif operation == DEF_CFA_OFFSET:
            offset = program.leb()
        elif operation >= OFFSET:
            if operation < RESTORE:
                program.leb()
        elif operation in OTHER_OPERATIONS:
            for _ in range(OTHER_OPERATIONS[operation]):
                program.leb()
        elif operation == REMEMBER_STATE:
            remembered.append((register, offset))
        elif operation == RESTORE_STATE and remembered:
            register, offset = remembered.pop()
        elif operation == DEF_CFA:
            register, offset = program.leb(), program.leb()
        elif operation == DEF_CFA_REGISTER:
            register = program.leb()
        elif operation == DEF_CFA_SF:
            register, offset = program.leb(), program.leb(signed=True) * DATA_ALIGNMENT
        elif operation == DEF_CFA_OFFSET_SF:
            offset = program.leb(signed=True) * DATA_ALIGNMENT
        elif operation == DEF_CFA_EXPRESSION:
            register = BY_EXPRESSION
            program.take(program.leb())
        elif operation in REGISTER_EXPRESSIONS:
            program.leb()
            program.take(program.leb())
        else:
            raise UnreadableTable
    return [*rows, Row(address, register, offset)]
