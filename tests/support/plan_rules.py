"""What abi/shuffle.h promises the runtime, as checks on one plan."""

import re
from bisect import bisect_right
from itertools import accumulate, pairwise

from sgxrewrite.elf.reader import PF_W, PF_X, page_down, page_up
from sgxrewrite.passes.blob import decode_blob
from sgxrewrite.passes.shuffle.plan import decode_plan, header_of
from sgxrewrite.support.abi import SHUFFLE_NO_UNIT, SHUFFLE_TRAP
from support import run
from support.small_objects import executable_file

OBJDUMP_LINE = re.compile(r"(?m)^ *([0-9a-f]+):\t([0-9a-f ]+?) *\t(.*)$")
PREFIXES = r"(?:(?:bnd|notrack|addr32|data16|rex\.W|cs|ds|repz) )*"
BRANCH = re.compile(PREFIXES + r"(j\w+|call|loop\w*|xbegin)(?:,p[nt])? +(?:0x)?([0-9a-f]+)\b")
ONE_BYTE = b"PQRSTUVWXYZ[\\]^_\x90\x98\x99\xc9"  # push, pop, nop, cwde, cdq and leave
CALL = re.compile(PREFIXES + r"call ")
FORBIDDEN = re.compile(r"(?:syscall|sysenter|cpuid|rdtscp?|int|in|out|wr[fg]sbase|\(bad\))(?: |$)")


class Layout:
    """A plan, by the object's own addresses."""

    def __init__(self, elf, result):
        self.plan, self.base = decode_plan(result.blob), elf.image_start
        plan, base = self.plan, self.base
        self.units = [range(base + it.start, base + it.start + it.size) for it in plan.units]
        homes = dict(enumerate((each.stub_unit for each in plan.shortcuts), len(plan.units)))
        self.fixups = {base + it.address: homes.get(it.unit, it.unit) for it in plan.fixups}
        self.entries = {base + each.address for each in plan.entries if each.address == each.target}
        self._starts = [each.start for each in self.units]

    def unit_at(self, address):
        index = bisect_right(self._starts, address) - 1
        return index if index >= 0 and address in self.units[index] else SHUFFLE_NO_UNIT

    def moves(self, address):
        return self.unit_at(address) != SHUFFLE_NO_UNIT

    def text_at(self, address, size):
        start = address - self.base - self.plan.text_start
        return self.plan.text[start : start + size]


def _signed(data):
    return int.from_bytes(data, "little", signed=True)


def _rises(values):
    return all(first < second for first, second in pairwise(values))


def check_plan(elf, ordinary, result):
    layout, header = Layout(elf, result), header_of(result.blob)
    plan, units, base = layout.plan, layout.units, layout.base
    edits = decode_blob(result.blob).edits
    if ordinary.blob:
        before = decode_blob(ordinary.blob).edits
        assert (edits.patches, edits.address_map) == (before.patches, before.address_map)
        assert edits.trampolines.startswith(before.trampolines)
    assert edits.trampolines[:32] == bytes(32) and edits.trampolines_address == elf.image_end
    assert header.trampolines_size % 4096 == 0 and header.room % 4096 == 0
    assert header.trampolines + header.trampolines_size + header.room < 1 << 31
    assert header.room - page_up(8 * len(plan.entries)) >= 8 * result.shuffle.moved_bytes
    assert result.blob.endswith(plan.text)

    assert all(units) and all(first.stop <= second.start for first, second in pairwise(units))
    segment = elf.load_at(units[0].start)
    assert segment == elf.load_at(units[-1].stop - 1) and segment.flags & (PF_X | PF_W) == PF_X
    assert base + plan.text_start == page_down(units[0].start)
    assert base + plan.text_start + len(plan.text) == page_up(units[-1].stop)
    assert plan.text_file_offset == page_down(elf.file_offset(units[0].start))
    patched = (patch.address + each for patch in edits.patches for each in range(len(patch.code)))
    assert not any(map(layout.moves, patched))
    assert not any(layout.moves(each.address) for each in result.sites)

    assert all(first.address + 4 <= second.address for first, second in pairwise(plan.fixups))
    bounds = [0, *accumulate(each.fixup_count for each in plan.units)]
    assert bounds[-1] == len(plan.fixups)
    for index, (first, last) in enumerate(pairwise(bounds)):
        for address, unit in plan.fixups[first:last]:
            field = base + address
            assert field in units[index] and field + 3 in units[index] and unit != index
            target = field + 4 + _signed(elf.read(field, 4))
            if unit < len(units):
                assert target in units[unit]
            elif unit != SHUFFLE_NO_UNIT:
                assert target == base + plan.shortcuts[unit - len(units)].stub
    for stub, unit, pointer, entry in plan.shortcuts:
        jump = elf.read(base + stub, 17).index(b"\xff\x25") + 2
        assert stub + jump + 4 + _signed(elf.read(base + stub + jump, 4)) == pointer
        assert base + stub in units[unit] and pointer % 8 == 0
        assert 0 < pointer < header.trampolines
        assert plan.entries[entry].address == plan.entries[entry].target
    assert _rises(plan.returns) and all(layout.moves(base + each - 1) for each in plan.returns)
    _check_text(elf, layout, slots=header.trampolines + header.trampolines_size)

    report = result.shuffle
    assert report.code_bytes == report.moved_bytes + sum(each.size for each in report.pinned)
    assert 0 < report.moved_bytes <= sum(map(len, units))
    assert all(
        each.reason and each.size and not layout.moves(each.address) for each in report.pinned
    )
    return layout


def _check_text(elf, layout, slots):
    """Outside the units it is the file's. Inside, it is traps and the entries' jumps."""
    plan, base = layout.plan, layout.base
    size, offset = len(plan.text), plan.text_file_offset
    expected = bytearray(elf.data[offset : offset + size].ljust(size, b"\0"))
    for start, size, _ in plan.units:
        expected[start - plan.text_start : start + size - plan.text_start] = [SHUFFLE_TRAP] * size
    assert _rises([each.address for each in plan.entries])
    assert all(each.start in layout.entries for each in layout.units)
    entries, free_from = {each.address: each for each in plan.entries}, 0
    for index, (address, target, unit) in enumerate(plan.entries):
        assert address >= free_from and layout.unit_at(base + target) == unit != SHUFFLE_NO_UNIT
        code = layout.text_at(base + address, 6)
        if code[:2] == b"\xff\x25":
            assert address + 6 + _signed(code[2:]) == slots + 8 * index
        elif code[0] == 0xEB:
            code = code[:2]
            relay = entries[address + 2 + _signed(code[1:])]
            assert relay.target == target and layout.text_at(base + relay.address, 1) == b"\xff"
        elif (code := code[:1]) != bytes([SHUFFLE_TRAP]):
            assert address == target and code == elf.read(base + address, 1)
            assert code == b"\xc3" or (code in ONE_BYTE and base + address + 1 in layout.entries)
        free_from = address + len(code)
        assert layout.moves(base + address) and layout.moves(base + free_from - 1)
        expected[address - plan.text_start : free_from - plan.text_start] = code
    assert plan.text == expected


def _disassemble(elf, layout):
    """No-ops before each unit that follows other bytes bring objdump back into step after data."""
    data = bytearray(elf.data)
    for before, unit in pairwise([range(0), *layout.units]):
        if unit.start - before.stop > 64 and (offset := elf.file_offset(unit.start - 15)):
            data[offset : offset + 15] = b"\x90" * 15
    path = executable_file("object", data)
    return run("objdump", "-dz", "--insn-width=16", path).succeeded().stdout.decode()


def check_against_objdump(elf, layout, pinned):
    """Binutils' decoder must find the same fields, calls and ways in. Returns how many fields."""
    fields, returns, starts, ways_in = {}, [], set(), set()
    pinned_code = {it for each in pinned for it in range(each.address, each.address + each.size)}
    for match in OBJDUMP_LINE.finditer(_disassemble(elf, layout)):
        address, code, text = int(match[1], 16), bytes.fromhex(match[2]), match[3]
        end, unit, branch = address + len(code), layout.unit_at(address), BRANCH.match(text)
        named = int(re.search(r"# (?:0x)?([0-9a-f]+)", text)[1], 16) if "(%rip)" in text else None
        if named is not None and text.startswith("lea") and layout.moves(named):
            ways_in.add(named)
        if unit == SHUFFLE_NO_UNIT:
            if branch and address in pinned_code:
                ways_in.add(int(branch[2], 16))
            continue
        assert not FORBIDDEN.match(text), match[0]
        starts.add(address)
        returns += [end - layout.base] * bool(CALL.match(text))
        if named is not None:
            [place] = [
                at
                for at in range(2, len(code) - 3)
                if code[at - 1] & 0xC7 == 5 and (end + _signed(code[at : at + 4])) % 2**64 == named
            ]
            fields[address + place] = SHUFFLE_NO_UNIT
        elif branch and (home := layout.unit_at(int(branch[2], 16))) != unit:
            assert len(code) >= 5, match[0]
            fields[end - 4] = home
    assert fields == layout.fixups
    assert returns == layout.plan.returns
    assert ways_in & starts <= layout.entries
    return len(fields)
