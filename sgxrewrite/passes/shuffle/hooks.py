"""What an image that shuffles needs of each of its objects, whether that one moves or not."""

from __future__ import annotations

from typing import NamedTuple

from sgxrewrite.elf.reader import Elf
from sgxrewrite.elf.relocations import Relocations
from sgxrewrite.passes.shuffle.hook_places import Subject, WantedHook
from sgxrewrite.passes.shuffle.hook_search import CodeSearch
from sgxrewrite.passes.shuffle.stack_switches import find_stack_switch
from sgxrewrite.passes.shuffle.unwinders import find_unwinders

# Not getcontext, which OpenSSL calls only to see that it exists.
GLIBC_HOOKS = {
    "dlopen": Subject.CALLER,
    "dlmopen": Subject.CALLER,
    "dlsym": Subject.CALLER,
    "dlvsym": Subject.CALLER,
    "dl_iterate_phdr": Subject.CALLER,
    "dladdr": Subject.ARGUMENT,
    "setcontext": Subject.STACKS,
    "swapcontext": Subject.STACKS,
}
MUSL_HOOKS = {"dlsym": Subject.CALLER, "dladdr": Subject.ARGUMENT}
# Before glibc 2.34, the second had the functions for loading.
GLIBC_NAMES = ("libc.so.6", "libdl.so.2")


class Needs(NamedTuple):
    hooks: tuple[WantedHook, ...] = ()
    stack_switch: int | None = None  # the address of code that switches stacks by itself


def find_needs(elf: Elf) -> Needs:
    """Raises SgxRewriteError if the object could not work beside shuffled code.

    A static C library needs no hooks: its contexts count as code that switches stacks, and its
    `dlopen` takes an unknown caller for the program.
    """
    relocations, search = Relocations(elf), CodeSearch(elf)
    unwinders = find_unwinders(elf, relocations, search)
    subjects = _c_library_hooks(elf, relocations)
    if not subjects:
        return Needs(unwinders, find_stack_switch(search))
    exports = [(name, at) for name in subjects for at in relocations.exported_at(name.encode())]
    return Needs((*unwinders, *(WantedHook(name, at, subjects[name]) for name, at in exports)))


def _c_library_hooks(elf: Elf, relocations: Relocations) -> dict[str, Subject]:
    if elf.linkage.soname in GLIBC_NAMES:
        return GLIBC_HOOKS
    is_musl = not elf.linkage.needed and relocations.exported_at(b"__libc_start_main")
    return MUSL_HOOKS if is_musl and elf.linkage.interpreter is None else {}
