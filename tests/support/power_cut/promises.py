"""What the steps of programs/power_cut_steps.c may leave after a cut, by POSIX alone."""

import itertools
import posixpath
from dataclasses import dataclass, field

from support.power_cut.names import Names, paths

BLOCK = 4096
ZEROS = bytes(BLOCK)
TOP = 1


@dataclass(frozen=True)
class Content:
    size: int = 0
    blocks: dict = field(default_factory=dict)

    @classmethod
    def parse(cls, size, *words):
        numbers, blocks = map(int, words[::2]), map(bytes.fromhex, words[1::2])
        return cls(int(size), dict(zip(numbers, blocks, strict=True)))

    def read(self, offset, size):
        """Within one block, with zeros past the end."""
        return self.blocks.get(offset // BLOCK, ZEROS)[offset % BLOCK :][:size]

    def written(self, offset, data):
        blocks, end = dict(self.blocks), offset + len(data)
        for at in range(offset - offset % BLOCK, end, BLOCK):
            old, start = blocks.get(at // BLOCK, ZEROS), max(offset - at, 0)
            part = data[max(at - offset, 0) : at + BLOCK - offset]
            blocks[at // BLOCK] = old[:start] + part + old[start + len(part) :]
        return Content(max(self.size, end), blocks)

    def resized(self, size):
        blocks = {number: data for number, data in self.blocks.items() if number * BLOCK < size}
        return Content(size, Content(size, blocks).written(size, bytes(-size % BLOCK)).blocks)


def pattern(seed, size):
    return bytes(1 + (seed + index) % 251 for index in range(251)) * (size // 251 + 1)


def mismatch(found, versions, plain):
    """Why `found` is no mix of the versions' blocks, or None.

    A plain file is torn at sectors, and may keep a size without its data, which leaves zeros.
    """
    sizes, grain = [version.size for version in versions], 512 if plain else BLOCK
    if found.size not in sizes and (found.size % grain or not min(sizes) < found.size < max(sizes)):
        return f"its size is {found.size}, not one of {sizes}"
    for number in sorted(set(found.blocks).union(*(version.blocks for version in versions))):
        for at in range(number * BLOCK, min((number + 1) * BLOCK, found.size), grain):
            size = min(grain, found.size - at)
            long_enough = (each for each in versions if plain or each.size >= at + size)
            if all(each.read(at, size) != found.read(at, size) for each in long_enough):
                return f"the bytes at {at} are neither old nor new"
    return None


def parse_tree(output):
    """What `show` printed, as {path: (inode, a Content or a link's target or None)}."""
    tree = {}
    for kind, path, inode, *rest in map(str.split, output.splitlines()):
        found = Content.parse(*rest) if kind == "file" else rest[0] if rest else None
        tree[path.removeprefix("./")] = (int(inode) + TOP, found)
    return tree


class Promises:
    """Each step has a method `begin_*` for what it may do, or `end_*` for what it has made sure."""

    def __init__(self, tree, plain=False):
        self.plain, self.names, self.new_inodes = plain, Names(), itertools.count(-1, -1)
        self.versions = {}  # of each file, from its last sync on
        self.targets, self.descriptors, self.step, self.half_done = {}, {}, None, False
        self.names.directories.add(TOP)
        for path in sorted(tree):
            self.create(path, *tree[path])
        self.names.sync()

    def hear(self, line):
        """Take a line of the program's output."""
        words = [int(word) if word.isdigit() else word for word in line.split()]
        if words[0] == "content":
            self.settle(Content.parse(*line.split()[1:]))
        elif words[0] in {"present", "absent"}:
            if words[0] == "absent":  # a `find` says that a killed process did not get so far
                self.names.undo_last_change()
        elif words[0] == "done":
            self.act("end")
            self.step = None
        else:
            if self.step:  # its process was killed
                self.half_done = self.step[1] in {"write", "truncate"}
            self.step = words
            self.act("begin")

    def act(self, phase):
        self.process, verb, *operands = self.step
        if method := getattr(self, f"{phase}_{verb}", None):
            method(*operands)

    def check(self, tree):
        """The names must be one outcome of the unsynced changes, and the files must fit them."""
        reasons = set()
        for entries in self.names.all_outcomes():
            expected = paths(entries, TOP)
            if expected.keys() == tree.keys():
                reason = self.misfit(expected, tree)
                if not reason:
                    return
                reasons.add(reason)
        raise AssertionError("; ".join(sorted(reasons)) or f"no outcome has just {sorted(tree)}")

    def misfit(self, expected, tree):
        pairs = {(inode, tree[path][0]) for path, inode in expected.items()}
        if not len(pairs) == len(dict(pairs)) == len({found for _, found in pairs}):
            return "other names are links to one file"
        for path, inode in expected.items():
            found = tree[path][1]
            if inode in self.versions and isinstance(found, Content):
                if reason := mismatch(found, self.versions[inode], self.plain):
                    return f"{path}: {reason}"
            elif inode in self.versions or found != self.targets.get(inode):
                return f"{path} is of another kind, or has another target"
        return None

    def live(self):
        return {".": TOP, **paths(self.names.live, TOP)}

    def entry(self, path):
        parent, name = posixpath.split(path)
        return self.live()[parent or "."], name

    def create(self, path, inode, content):
        if isinstance(content, Content):
            self.versions[inode] = [content]
        elif content is None:
            self.names.directories.add(inode)
        else:
            self.targets[inode] = content
        self.names.change({self.entry(path): inode})

    def file(self, slot):
        return self.descriptors[self.process, slot][0]

    def latest(self, slot):
        return self.versions[self.file(slot)][-1]

    def revise(self, slot, content):
        self.versions[self.file(slot)].append(content)

    def settle(self, found):
        """A killed writer's last step may be half done. A `read` says how far it got."""
        slot = self.step[2]
        versions = self.versions[self.file(slot)][-2 if self.half_done else -1 :]
        reason = mismatch(found, versions, self.plain)
        assert not reason, f"after a writer was killed, {reason}"
        self.revise(slot, found)

    def begin_open(self, slot, path, flags=""):
        if "nameless" in flags:
            inode = next(self.new_inodes)
            self.versions[inode] = [Content()]
        elif not (inode := self.live().get(path)):
            self.create(path, inode := next(self.new_inodes), Content())
        self.descriptors[self.process, slot] = inode, flags
        if "truncate" in flags:
            self.revise(slot, Content())

    def begin_write(self, slot, offset, size, seed):
        self.revise(slot, self.latest(slot).written(offset, pattern(seed, size)[:size]))

    def begin_append(self, slot, size, seed):
        self.begin_write(slot, self.latest(slot).size, size, seed)

    def end_write(self, slot, *_):
        """O_DSYNC vouches for its own write only, so scripts use it on a file that is synced."""
        if "dsync" in self.descriptors[self.process, slot][1]:
            self.end_fsync(slot)

    def begin_truncate(self, slot, size):
        self.revise(slot, self.latest(slot).resized(size))

    def begin_punch(self, slot, offset, size):
        old = self.latest(slot)
        self.revise(slot, old.written(offset, bytes(size)).resized(old.size))

    def end_fsync(self, slot):
        del self.versions[self.file(slot)][:-1]

    begin_store, end_append = begin_write, end_write
    end_fdatasync = end_msync = end_fsync

    def end_syncdir(self, path):
        self.names.sync(self.live()[path])

    def end_syncfs(self):
        self.names.sync()
        for versions in self.versions.values():
            del versions[:-1]

    def begin_mkdir(self, path):
        self.create(path, next(self.new_inodes), None)

    def begin_symlink(self, target, path):
        self.create(path, next(self.new_inodes), target)

    def begin_link(self, old, new):
        self.names.change({self.entry(new): self.live()[old]})

    def begin_name(self, slot, path):
        self.names.change({self.entry(path): self.file(slot)})

    def begin_unlink(self, path):
        self.names.change({self.entry(path): None})

    begin_rmdir = begin_unlink

    def begin_rename(self, old, new):
        self.names.change({self.entry(old): None, self.entry(new): self.live()[old]})

    def begin_exchange(self, one, other):
        live = self.live()
        self.names.change({self.entry(one): live[other], self.entry(other): live[one]})
