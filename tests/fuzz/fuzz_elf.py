"""Fuzz target for the ELF reader and the passes behind it.

    python tests/fuzz/fuzz_elf.py CORPUS_FOLDER -max_total_time=600

An empty folder is given seeds first. It needs the `fuzz` extra.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

SEED_SOURCE = r"""
int table(int n) { switch (n) { case 0: return 7; case 1: asm("cpuid"); case 2: n *= 3;
                                case 3: asm("rdtsc"); case 4: n--; case 5: n ^= 9; } return n; }
asm(".globl _start; _start: mov $60, %eax; syscall; hlt; wrgsbase %rax; ret");
int pick(int n) { static void *const to[] = {&&a, &&b}; goto *to[n & 1];
                  a: return table(n) + 1; b: return pick(n / 2); }
static void tidy(int *n) { pick(*n); }
int cases(int n, int (*f)(int)) {
    int kept __attribute__((cleanup(tidy))) = n;
    switch (n) { case 0: return f(7); case 1: n = f(n); case 2: n *= 3; case 3: n = pick(n);
                 case 4: n--; case 5: n ^= 9; } return n; }
int __gcc_personality_v0(void) { return (long)__builtin_return_address(0); }
void _Unwind_Resume(void) { for (;;); }
void loops(void) {
    asm(".fill 130, 1, 0x50;"
        "mov $39, %edi; 1: mov %edi, %eax; syscall; js 1b; rdtsc; jz 2f; add $999, %esi; jc 1b;"
        "call *%rbx; 2: dec %esi; jnz 1b; .fill 130, 1, 0x50; jo 1b; .fill 130, 1, 0x58");
}
"""
SEED_FLAGS = {
    "static": ["-static", "-no-pie"],
    "shared": ["-shared", "-fPIC", "-Wl,-soname,seed,-rpath,$ORIGIN,--no-as-needed", "-lc"],
    "stripped": ["-pie", "-s"],
}


def write_seeds(folder):
    common = [
        "gcc",
        "-O2",
        "-fexceptions",
        "-nostdlib",
        "-Wl,-z,noseparate-code,-z,norelro",
        "-xc",
        "-",
    ]
    for name, flags in SEED_FLAGS.items():
        command = [*common, *flags, "-o", Path(folder, name)]
        subprocess.run(command, input=SEED_SOURCE.encode(), check=True)


def check_file(data):
    """Any bytes are either refused with a reason, or rewritten and planned soundly."""
    from sgxrewrite.elf.reader import Elf, ElfError
    from sgxrewrite.passes.rewrite import rewrite_elf
    from sgxrewrite.passes.shuffle.rewrite import NotShuffled, shuffled_rewrite
    from support.plan_rules import check_plan
    from support.rewrite_rules import check_blob

    try:
        elf = Elf(data, "input")
    except ElfError:
        return
    check_blob(elf, ordinary := rewrite_elf(elf))
    with suppress(NotShuffled):
        check_plan(elf, ordinary, shuffled_rewrite(elf, ordinary))


def main():
    import atheris

    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    with atheris.instrument_imports(include=["sgxrewrite"]):
        import sgxrewrite.passes.rewrite
        import sgxrewrite.passes.shuffle.rewrite  # noqa: F401

    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        write_seeds(corpus)
    atheris.Setup(sys.argv, check_file)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
