"""The memory map, and the program's buffers as arguments of calls."""

import os
import re

from support import build_image, run_image, scratch_folder
from support.differential import cases_of, check_case, runtime_program

# The runtime does these by itself, so on an older kernel only the native run is left out.
NEWER_CASES = {"guards_fault_and_come_back_as_zeros", "a_sealed_range_stays_as_it_is"}


def kernel_is_at_least(*version):
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= version


@cases_of("memory.c")
def test_anonymous_memory(case, backend):
    check_case(runtime_program("memory.c"), case, backend)


@cases_of("file_mappings.c")
def test_private_file_mappings(case, backend):
    check_case(runtime_program("file_mappings.c"), case, backend)


@cases_of("marks.c")
def test_marked_ranges(case, backend):
    program = runtime_program("marks.c")
    if case[0] in NEWER_CASES and not kernel_is_at_least(6, 13):
        run_image(build_image(program), case[0], backend=backend, cwd=scratch_folder()).succeeded()
    else:
        check_case(program, case, backend)


@cases_of("buffers.c")
def test_buffers(case, backend):
    check_case(runtime_program("buffers.c"), case, backend)
