"""Real programs reach the runtime by patches alone, though a patch needs evidence."""

import pytest

from support import assert_same_as_native, compile_text, run, scratch_folder

EVERYDAY = r"""
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *work(void *text) { return puts(text), NULL; }

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, "thread");
    pthread_join(thread, NULL);
    FILE *file = fopen("file", "w+");
    fputs("text", file);
    rewind(file);
    printf("%c\n", fgetc(file));
    fclose(file);
    closedir(opendir("."));
    usleep(1);
    fflush(NULL);
    if (fork() == 0) _exit(0);
    return wait(NULL) < 0;
}
"""
GO = """package main
import ("fmt"; "os"; "time")
func main() {
    done := make(chan error)
    go func() { time.Sleep(time.Millisecond); done <- os.WriteFile("file", nil, 0o600) }()
    fmt.Println(<-done)
}
"""


def assert_runs_without_traps(*command):
    outcome = assert_same_as_native(*command, backend="sim").succeeded()
    assert outcome.stdout
    assert outcome.total("traps") == 0


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_a_stripped_c_program(compiler, linking):
    assert_runs_without_traps(compile_text(EVERYDAY, "-s", linking, compiler=compiler))


@pytest.mark.parametrize("flag", ["-fno-asynchronous-unwind-tables", "-fuse-ld=gold"])
def test_musl_is_found_however_a_static_program_is_built(flag):
    assert_runs_without_traps(compile_text(EVERYDAY, "-s", "-static", flag, compiler="musl-gcc"))


def test_musl_is_found_in_a_static_position_independent_program():
    folder = "/usr/lib/x86_64-linux-musl"
    parts = [f"{folder}/{name}" for name in ("rcrt1.o", "crti.o", "libc.a", "crtn.o")]
    main = compile_text(EVERYDAY, "-c", "-fPIE", compiler="musl-gcc")
    program = scratch_folder() / "program"
    command = ("gcc", "-s", "-static-pie", "-nostdlib", "-o", program, *parts[:2], main, *parts[2:])
    run(*command).succeeded()
    assert_runs_without_traps(program)


def test_busybox():
    script = "echo text > file; (read line < file; echo $line); sha1sum file; ls"
    assert_runs_without_traps("/usr/bin/busybox", "sh", "-c", script)


def test_a_stripped_go_program():
    folder = scratch_folder()
    (folder / "main.go").write_text(GO)
    command = ("go", "build", "-ldflags=-s -w", "-o", "main", "main.go")
    run(*command, cwd=folder, env={"CGO_ENABLED": "0"}, timeout=500).succeeded()
    assert_runs_without_traps(folder / "main")
