"""A disk that keeps what was synced, and any part of the rest."""

import itertools
import os
import shutil
import stat
from dataclasses import dataclass, field, replace

from support.power_cut.names import Names, paths

SECTOR = 512
ZEROS = bytes(SECTOR)


@dataclass
class Inode:
    mode: int
    target: str | None
    size: int = 0
    sectors: dict = field(default_factory=dict)  # none is all zeros

    def copy(self):
        return replace(self, sectors=dict(self.sectors))

    def put(self, number, data):
        if data == ZEROS:
            self.sectors.pop(number, None)
        else:
            self.sectors[number] = data

    def grow(self, size):
        self.size = max(self.size, size)

    def shrink(self, size, last_sector):
        self.size, (last, used) = size, divmod(size, SECTOR)
        self.sectors = {number: data for number, data in self.sectors.items() if number <= last}
        self.put(last, last_sector[:used].ljust(SECTOR, b"\0"))


@dataclass(eq=False)
class Piece:
    """The least that a disk keeps or drops: a sector as a call left it, or a size."""

    action: object
    arguments: tuple
    durable: bool = False


class Disk:
    """Has a method for each of the recorder's events."""

    def __init__(self, events, names_in_order=False):
        self.top, self.names = events[0][1], Names(names_in_order)
        self.live, self.synced, self.pending = {}, {}, {}
        self.replay(events)

    def replay(self, events):
        for kind, *details in events:
            getattr(self, f"on_{kind}")(*details)

    def on_said(self, line):
        pass

    def on_unknown(self, call):
        raise AssertionError(f"the model of the disk does not know {call}")

    def on_new(self, inode, mode, target):
        self.live[inode] = Inode(mode, target)
        self.on_sync(inode)
        if stat.S_ISDIR(mode):
            self.names.directories.add(inode)

    def on_mode(self, inode, mode):
        self.live[inode].mode = self.synced[inode].mode = mode

    def on_names(self, entries):
        self.names.change(entries)

    def add(self, inode, pieces):
        for piece in pieces:
            piece.action(self.live[inode], *piece.arguments)
        if pieces:
            self.pending[inode].append(pieces)

    def overlay(self, inode, number, start, data):
        old = self.live[inode].sectors.get(number, ZEROS)
        return Piece(Inode.put, (number, old[:start] + data + old[start + len(data) :]))

    def on_write(self, inode, offset, data):
        pieces, end = [], offset + len(data)
        for at in range(offset - offset % SECTOR, end, SECTOR):
            part = data[max(at - offset, 0) : at + SECTOR - offset]
            pieces.append(self.overlay(inode, at // SECTOR, max(offset - at, 0), part))
        if data and end > self.live[inode].size:
            pieces.append(Piece(Inode.grow, (end,)))
        self.add(inode, pieces)

    def on_punch(self, inode, offset, size):
        pieces = []
        for number in sorted(self.live[inode].sectors):
            start, end = max(offset - number * SECTOR, 0), offset + size - number * SECTOR
            if start < min(end, SECTOR):
                pieces.append(self.overlay(inode, number, start, ZEROS[start:end]))
        self.add(inode, pieces)

    def on_resize(self, inode, size):
        if size > self.live[inode].size:
            self.add(inode, [Piece(Inode.grow, (size,))])
        elif size < self.live[inode].size:
            last = self.live[inode].sectors.get(size // SECTOR, ZEROS)
            self.add(inode, [Piece(Inode.shrink, (size, last))])

    def on_sync(self, inode):
        self.synced[inode], self.pending[inode] = self.live[inode].copy(), []
        if inode in self.names.directories:
            self.names.sync(inode)

    def on_sync_last_write(self, inode):
        pieces = self.pending[inode][-1]
        last_sector = max(piece.arguments[0] for piece in pieces if piece.action is Inode.put)
        pieces.append(Piece(Inode.grow, (min(self.live[inode].size, (last_sector + 1) * SECTOR),)))
        for piece in pieces:
            piece.durable = True

    def on_sync_all(self):
        for inode in self.live:
            self.on_sync(inode)

    def unsynced(self):
        """For each call, the parts of it that a cut may drop."""
        calls = itertools.chain.from_iterable(self.pending.values())
        return [call for call in calls if not call[0].durable] + [[c] for c in self.names.pending]

    def after_cut(self, kept):
        """{path: Inode}. A later piece may be kept without an earlier one, which reorders them."""
        found, inodes = {"": self.top, **paths(self.names.after_cut(kept), self.top)}, {}
        for number in set(found.values()):
            inodes[number] = inode = self.synced[number].copy()
            for piece in itertools.chain.from_iterable(self.pending[number]):
                if piece.durable or piece in kept:
                    piece.action(inode, *piece.arguments)
            inode.shrink(inode.size, inode.sectors.get(inode.size // SECTOR, ZEROS))
        return {path: inodes[number] for path, number in found.items()}

    def without_cut(self):
        return self.after_cut(everything(self.unsynced(), None))


def first_names(tree):
    """For each path, the first one that is a link to the same inode."""
    first = {}
    return {path: first.setdefault(id(inode), path) for path, inode in tree.items()}


def restore(tree, folder):
    """Replace a real folder with what `after_cut` gave."""
    shutil.rmtree(folder)
    for path, first in first_names(tree).items():
        inode, place = tree[path], folder / path
        if first != path:
            os.link(folder / first, place, follow_symlinks=False)
        elif inode.target:
            place.symlink_to(inode.target)
        elif stat.S_ISDIR(inode.mode):
            place.mkdir()
        else:
            with place.open("wb") as file:
                for number in sorted(inode.sectors):
                    if number - 1 not in inode.sectors:
                        file.seek(number * SECTOR)
                    file.write(inode.sectors[number])
                file.truncate(inode.size)
        if not inode.target:
            place.chmod(stat.S_IMODE(inode.mode))


def nothing(calls, random):
    return set()


def everything(calls, random):
    return set(itertools.chain.from_iterable(calls))


def some_calls(calls, random):
    share = random.choice((0.2, 0.5, 0.8))
    return everything([call for call in calls if random.random() < share], random)


def some_sectors(calls, random):
    share = random.choice((0.1, 0.5, 0.9, 0.99))
    return {piece for call in calls for piece in call if random.random() < share}


def one_call(calls, random):
    return set(random.choice(calls or [[]]))


def all_but_one_call(calls, random):
    return everything(calls, random) - one_call(calls, random)


def all_but_one_sector(calls, random):
    return everything(calls, random) - {random.choice(random.choice(calls or [[None]]))}


SHARES = (
    nothing,
    everything,
    some_calls,
    some_sectors,
    one_call,
    all_but_one_call,
    all_but_one_sector,
)


def shares_that_differ(calls):
    """Where hardly anything is unsynced, the first shares are all that there can be."""
    pieces = sum(map(len, calls))
    return SHARES if pieces > 1 else SHARES[: pieces + 1]
