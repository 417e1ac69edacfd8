"""Count the code that runs inside the enclave: `python -m buildsupport.trusted_lines`."""

from __future__ import annotations

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from buildsupport import native
from buildsupport.native import GENERATED, ROOT, RUNTIME, STARTER

LIMIT = 18_000
STRING_OR_COMMENT = re.compile(
    r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/""", re.S
)


def count_lines(text: str) -> Counter[str]:
    """All lines, and those that hold more than blanks and comments."""
    bare = STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    return Counter(all=text.count("\n"), code=sum(bool(line.strip()) for line in bare.split("\n")))


def count_by_folder(files: Iterable[Path]) -> dict[Path, Counter[str]]:
    counts: dict[Path, Counter[str]] = {}
    for path in sorted(files):
        counts.setdefault(path.parent, Counter()).update(count_lines((ROOT / path).read_text()))
    return counts


def trusted_files() -> set[Path]:
    """The runtime's folder but for the shuffler, and whatever it includes from elsewhere."""
    reached = {
        each for source in RUNTIME.sources() for each in native.inputs_of(source, RUNTIME.flags)
    }
    return (reached | set(native.find(f"{RUNTIME.folder}/**/*"))) - shuffler_files()


def shuffler_files() -> set[Path]:
    return set(native.find(f"{native.SHUFFLER}/*", "abi/shuffle.h"))


def starter_lines() -> Counter[str]:
    """Our own. It also has Zig's TLS, HTTP, DNS and JSON."""
    return count_by_folder(native.find(f"{STARTER}/*.zig"))[STARTER]


def observer_lines() -> Counter[str]:
    """Our own. It also has OpenSSL and the C library."""
    folders = (native.OBSERVER.folder, native.PROCEDURE_SERVER.folder)
    files = native.find(*(f"{folder}/*" for folder in folders), "abi/trace.h")
    return sum(count_by_folder(files).values(), Counter[str]())


def library_server_lines() -> Counter[str]:
    """It also uses the C library that is measured with it."""
    files = native.find(f"{native.LIBRARY_SERVER.folder}/*", f"{native.LIBRARY_SHARED}/*")
    return sum(count_by_folder(files).values(), Counter[str]())


def crypto_library_lines() -> int:
    """The source lines of Zig's library that its debug information gives machine code to."""
    used: set[tuple[bytes, bytes]] = set()
    output = ROOT / native.BUILD / "crypto-with-lines.o"
    for source in native.find(f"{RUNTIME.folder}/**/*.zig"):
        for command in native.compile_commands(RUNTIME, source):
            native.run(*(word for word in command if word != "-fstrip"), f"-femit-bin={output}")
            table = subprocess.check_output(["readelf", "--debug-dump=decodedline", "-W", output])
            used.update(re.findall(rb"^(\S+\.zig) +(\d+) ", table, re.M))
    return len(used)


def print_row(name: object, counts: Counter[str]) -> None:
    print(f"{name!s:34}{counts['code']:8,}{counts['all']:8,}")


def main() -> bool:
    native.generate_table()
    counts = count_by_folder(trusted_files())
    generated = counts.pop(GENERATED)
    total = sum(counts.values(), Counter[str]())
    print(f"{'':34}{'code':>8}{'all':>8}")
    for folder, each in counts.items():
        print_row(folder, each)
    print_row(f"not generated (limit {LIMIT:,})", total)
    print_row("generated tables", generated)
    print(f"{'crypto library, lines compiled in':34}{crypto_library_lines():8,}")
    shuffler = sum(count_by_folder(shuffler_files()).values(), Counter[str]())
    print_row("shuffler, where an image has it", shuffler)
    print_row("starter, where an image has it", starter_lines())
    print_row("server, in a split library", library_server_lines())
    print_row("observer, of an audited server", observer_lines())
    return total["code"] < LIMIT


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
