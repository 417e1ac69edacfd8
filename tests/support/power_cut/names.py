"""The entries of directories, and which of them a power cut may leave."""

from dataclasses import dataclass


@dataclass(eq=False)
class Change:
    """Reaches the disk whole or not at all, and only with the changes that it needs."""

    entries: dict  # (directory, name): inode or None
    moves_directory: bool
    needs: list


class Names:
    def __init__(self, in_order=False):
        """With `in_order` each change needs all before it, as under a journal."""
        self.in_order = in_order
        self.directories, self.live, self.synced, self.pending = set(), {}, {}, []

    def change(self, entries):
        displaced = {self.live.get(entry) for entry in entries} - set(entries.values())
        moves_directory = len(entries) > 1 and not self.directories.isdisjoint(entries.values())
        needs = [
            earlier
            for earlier in self.pending
            if self.in_order
            or earlier.entries.keys() & entries.keys()
            # Only an empty directory goes, and none comes to lie inside itself.
            or any(directory in displaced for directory, _ in earlier.entries)
            or (moves_directory and earlier.moves_directory)
        ]
        self.pending.append(Change(entries, moves_directory, needs))
        self.live.update(entries)

    def undo_last_change(self):
        self.pending.pop()
        self.live = self.after_cut(self.pending)

    def sync(self, directory=None):
        """One directory, or all."""
        durable = set()
        for change in reversed(self.pending):
            if change in durable or directory in {None, *(each for each, _ in change.entries)}:
                durable.update([change], change.needs)
        self.synced = self.after_cut(durable)
        self.pending = [change for change in self.pending if change not in durable]

    def after_cut(self, kept):
        entries, dropped = dict(self.synced), set()
        for change in self.pending:
            if change in kept and dropped.isdisjoint(change.needs):
                entries.update(change.entries)
            else:
                dropped.add(change)
        return entries

    def all_outcomes(self):
        choices = [frozenset()]
        for change in self.pending:
            needs = set(change.needs).intersection(self.pending)
            choices += [kept | {change} for kept in choices if needs <= kept]
        return map(self.after_cut, choices)


def paths(entries, directory, prefix=""):
    """{path: inode} for all below a directory, parents first."""
    found = {}
    children = ((name, inode) for (at, name), inode in entries.items() if at == directory and inode)
    for name, inode in sorted(children):
        found[prefix + name] = inode
        found.update(paths(entries, inode, f"{prefix}{name}/"))
    return found
