"""Reading a file of version 2: which header counts, and where its pages lie."""

from __future__ import annotations

from dataclasses import replace

from sgxrewrite.encrypted import faults, pages, places
from sgxrewrite.encrypted.header import SLOT_SIZE, Flags, Header
from sgxrewrite.encrypted.pages import Link
from sgxrewrite.encrypted.tree import BLOCK, Tree

ROLLED_BACK = "its last changes did not all reach the disk, so it is as it was when last synced"
ONE_BAD_HEADER = "one of its two headers is damaged, so changes since its last sync may be missing"


class Version2Tree(Tree):
    def __init__(self, descriptor: int, header: Header, warning: str | None = None) -> None:
        super().__init__(descriptor, header.key, header.size, header.roots)
        self.header, self.warning = header, warning

    def exists(self, level: int, start: int, link: Link) -> bool:
        return places.place_of(link) != 0

    def page_number(self, level: int, start: int, link: Link) -> int:
        if level == BLOCK:
            unit, lane = places.unit_of_block(start), places.place_of(link) - 1
        else:
            unit, lane = places.unit_of_node(level, start, places.place_of(link)), 0
        return places.page_of_unit(unit, lane, self.header.base, self.header.width)

    def reached_the_disk(self) -> bool:
        is_synced = Flags.UNSYNCED not in self.header.flags
        return is_synced or all(self._fresh_pages_decrypt(*root) for root in self.roots())

    def _fresh_pages_decrypt(self, level: int, start: int, link: Link) -> bool:
        if places.place_of(link) == places.kept_place_of(link):
            return True
        if (page := self.decrypt(level, start, link)) is None:
            return False
        children = () if level == BLOCK else self.children(level, start, page)
        return all(self._fresh_pages_decrypt(*child) for child in children)


def open_version_2(descriptor: int, secret: bytes, untrusted_slots: bytes) -> Version2Tree:
    headers, failures = [], []
    for untrusted_slot in (untrusted_slots[:SLOT_SIZE], untrusted_slots[SLOT_SIZE:]):
        if untrusted_slot.startswith(pages.MAGIC):
            try:
                headers.append(Header.decrypt(secret, untrusted_slot))
            except faults.Fault as fault:
                if fault.kind == "newer-format":
                    raise  # the other slot would give stale content
                failures.append(fault)
    if not headers:
        # A key check that matches in either slot shows that the key is right.
        raise min(failures, key=lambda fault: fault.kind != "damaged", default=faults.plain())

    newest, *older = sorted(headers, key=lambda header: header.generation, reverse=True)
    is_one_bad = any(fault.kind == "damaged" for fault in failures)
    tree = Version2Tree(descriptor, newest, ONE_BAD_HEADER if is_one_bad else None)
    if tree.reached_the_disk():
        return tree
    if not older and Flags.HAS_BEEN_SYNCED in newest.flags:
        raise faults.damaged("its last changes are incomplete, and its other header is lost")
    return Version2Tree(descriptor, older[0] if older else replace(newest, size=0), ROLLED_BACK)
