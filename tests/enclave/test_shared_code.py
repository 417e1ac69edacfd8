"""Code in anonymous shared memory, which runs as long as no other process has that memory."""

import signal

import pytest

from support import assert_same_as_native, build_image, compile_program, compile_text, run_image

JIT = r"""
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    int flags = MAP_SHARED | MAP_ANONYMOUS | (ADDRESS ? MAP_FIXED : 0);
    char *code = mmap((void *)ADDRESS, 4096, PROT_READ | PROT_WRITE | FIRST_RIGHTS, flags, -1, 0);
    memcpy(code, "\xb8\x2a\0\0\0\xc3", 6);
    if (mprotect(code, 4096, PROT_READ | PROT_EXEC))
        return 2;
    printf("%d\n", ((int (*)(void))code)());
#ifdef FORK
    int FORK(void);
    return count > 1 && FORK() < 0 ? 3 : 0;
#endif
}
"""
LATE = ("-DADDRESS=0L", "-DFIRST_RIGHTS=0")
AT_ONCE = ("-DADDRESS=0L", "-DFIRST_RIGHTS=PROT_EXEC", "-DFORK=fork")
FIXED = ("-DADDRESS=0x100000000000L", "-DFIRST_RIGHTS=0", "-DFORK=fork")


@pytest.mark.parametrize("flags", [LATE, AT_ONCE, FIXED], ids=["cannot-fork", "at-once", "fixed"])
def test_it_runs(flags, backend):
    assert assert_same_as_native(compile_text(JIT, *flags), backend=backend).stdout == b"42\n"


@pytest.mark.parametrize("flags", [AT_ONCE, FIXED], ids=["at-once", "fixed"])
def test_a_fork_that_would_share_it_is_refused(flags):
    outcome = run_image(build_image(compile_text(JIT, *flags)), "fork")
    assert (outcome.status, outcome.stdout) == (3, b"42\n")
    assert b"refused a fork" in outcome.stderr and b"shared = true" not in outcome.stderr


def test_a_program_that_might_fork_is_told_the_line_that_works():
    program = compile_text(JIT, *LATE, "-DFORK=fork")
    outcome = run_image(build_image(program))
    assert outcome.status == 2 and b"[memory] shared = false" in outcome.stderr
    assert_same_as_native(program, manifest="memory.shared = false", backend="sim").succeeded()


def test_a_fork_in_a_library_counts(tmp_path):
    (tmp_path / "split.c").write_text("int fork(void); int split(void) { return fork(); }")
    library = compile_program(tmp_path / "split.c", "-shared", "-fPIC", "-Wl,-soname,split")
    link = ("-Wl,--no-as-needed", str(library), f"-Wl,-rpath,{library.parent}")
    assert run_image(build_image(compile_text(JIT, *LATE, "-DFORK=split", *link))).status == 2


def test_it_is_generated_code():
    image = build_image(compile_text(JIT, *LATE), manifest="code.generated = false")
    outcome = run_image(image)
    assert outcome.status == 2 and b"generated = true" in outcome.stderr


TWO_VIEWS = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **words) {
    int fd = words[1][0] == 'm' ? memfd_create("code", 0) : open("code", O_RDWR | O_CREAT, 0700);
    ftruncate(fd, 4096);
    if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0) != MAP_FAILED)
        return 9;
    if (words[2][0] == 'a')
        abort();
    return atoi(words[2]);
}
"""


@pytest.mark.parametrize(("ending", "status"), [("1", 1), ("abort", -signal.SIGABRT), ("0", 0)])
@pytest.mark.parametrize(
    ("file", "manifest"), [("memfd", None), ("file", None), ("memfd", "memory.shared = false")]
)
def test_two_views_are_explained_unless_the_program_copes(file, manifest, ending, status, tmp_path):
    image = build_image(compile_text(TWO_VIEWS, "-w"), manifest=manifest)
    outcome = run_image(image, file, ending, cwd=tmp_path)
    assert outcome.status == status
    assert [b"two views" in line for line in outcome.stderr.splitlines()] == [True] * bool(status)
    assert b"insecure" not in outcome.stderr
