"""Fuzz target for the ELF reader and the passes behind it.

    python tests/fuzz/fuzz_elf.py CORPUS_FOLDER -max_total_time=600

An empty folder is given seeds first. It needs the `fuzz` extra.
"""

import subprocess
import sys
from pathlib import Path

SEED_SOURCE = r"""
int table(int n) { switch (n) { case 0: return 7; case 1: asm("cpuid"); case 2: n *= 3;
                                case 3: asm("rdtsc"); case 4: n--; case 5: n ^= 9; } return n; }
asm(".globl _start; _start: mov $60, %eax; syscall; hlt; wrgsbase %rax; ret");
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
    common = ["gcc", "-O2", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro", "-xc", "-"]
    for name, flags in SEED_FLAGS.items():
        command = [*common, *flags, "-o", Path(folder, name)]
        subprocess.run(command, input=SEED_SOURCE.encode(), check=True)


def check_file(data):
    """Any bytes are either refused with ElfError or rewritten soundly."""
    from sgxrewrite.elf.reader import Elf, ElfError
    from sgxrewrite.passes.rewrite import rewrite_elf
    from support.rewrite_rules import check_blob

    try:
        elf = Elf(data, "input")
    except ElfError:
        return
    check_blob(elf, rewrite_elf(elf))


def main():
    import atheris

    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    with atheris.instrument_imports(include=["sgxrewrite"]):
        import sgxrewrite.passes.rewrite  # noqa: F401

    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):
        write_seeds(corpus)
    atheris.Setup(sys.argv, check_file)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
