"""Compile runtime, loader and companions: `python -m buildsupport.native [TARGET]...`."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import ziglang

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path("build")
GENERATED = BUILD / "generated"
OUTPUT = Path("sgxrewrite/native")
# Objects are named by their inputs, so every checkout can share them.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
OBJECTS = Path(os.environ.get("SGXREWRITE_OBJECTS") or USER_CACHE / "sgxrewrite-build")
TABLE = Path("syscall-table")
ZIG_HOME = Path(ziglang.__file__).parent
ZIG = str(ZIG_HOME / "zig")
ZIG_VERSION = version("ziglang")
TARGET = ("-target", "x86_64-freestanding-none")

COMMON_FLAGS = (
    *("-std=gnu23", "-O2", "-g", "-Wall", "-Wextra", "-Werror"),
    *("-fPIE", "-fvisibility=hidden", "-ffreestanding", "-fbuiltin", "-fno-strict-aliasing"),
    *("-fno-stack-protector", "-fno-sanitize=all", "-fno-asynchronous-unwind-tables"),
    *("-mgeneral-regs-only", "-mno-red-zone", "-ffunction-sections", "-fdata-sections"),
    *("-fdebug-compilation-dir=.", "-I.", f"-I{GENERATED}"),
    *("-isystem", str(ZIG_HOME / "lib/libc/include/x86-linux-any")),
    *("-isystem", str(ZIG_HOME / "lib/libc/include/any-linux-any")),
)
# The runtime's code that a forwarded call does not run, or that mostly waits for exits, page
# changes and cryptography.
COLD_FOLDERS = {
    *("files", "filesystems", "image", "interpreter", "memory", "policy", "process", "threads")
}

# Zig sources are built once for each processor level. Older SGX processors lack SHA-NI,
# and Zig's AES-NI code needs AVX.
ZIG_PROCESSORS = {"plain": "baseline", "avx": "baseline+aes+pclmul+avx", "sha": "baseline+sha+avx2"}
ZIG_FLAGS = ("-OReleaseFast", "-fPIC", "-fstrip", "-mno-red-zone", "-ffunction-sections")
# Zig ignores -mgeneral-regs-only; only taking the features away keeps C out of vector registers.
FREESTANDING = (ZIG, "cc", *TARGET, "-mcpu=baseline-sse-sse2-mmx-x87")
LINK = (ZIG, "cc", *TARGET, "-nostdlib", "-Wl,--gc-sections")
INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)

Command = tuple[str | Path, ...]


def find(*patterns: str) -> list[Path]:
    found = {path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()}
    return sorted(path.relative_to(ROOT) for path in found)


@dataclass(frozen=True)
class Program:
    """One executable, made of every C, assembly and Zig file under a folder, and some others."""

    name: str
    folder: str
    link: Command
    other_sources: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ("loader/**/intel/*", "loader/audit/**/*")
    is_hosted: bool = False

    @property
    def flags(self) -> tuple[str, ...]:
        return HOSTED_FLAGS if self.is_hosted else (*COMMON_FLAGS, f"-I{self.folder}")

    def sources(self) -> list[Path]:
        found = find(f"{self.folder}/**/*.[cS]", f"{self.folder}/**/*.zig", *self.other_sources)
        return sorted({*found} - {*find(*self.left_out)})


SHUFFLER = Path("runtime-stub/shuffle")
SHUFFLE_HOOKS = Path("runtime-stub/state/shuffle_hooks.h")
RUNTIME = Program(
    "runtime",
    "runtime-stub",
    (*LINK, "-static", "-no-pie", "-T", Path("runtime-stub/runtime.ld")),
    (f"{GENERATED}/*.c",),
    left_out=(f"{SHUFFLER}/*",),
)
# For images with [shuffle]. It shares every object that does not include the shuffler's hooks.
SHUFFLING_RUNTIME = replace(RUNTIME, name="runtime-shuffling", left_out=())
LOADER = Program(
    "loader",
    "loader",
    (*LINK, "-static", "-pie", "-Wl,-z,noexecstack"),
    (f"{GENERATED}/loader/*.c",),
)
# The same loader, linked dynamically so that it can use Intel's libraries.
INTEL_LOADER = Program(
    "loader-intel",
    "loader",
    (
        *(ZIG, "cc", "-target", "x86_64-linux-gnu.2.28", "-pie", "-rdynamic", "-ldl"),
        *("-Wl,--gc-sections", "-Wl,-z,noexecstack"),
    ),
    LOADER.other_sources,
    left_out=("loader/main/static_start.c", "loader/audit/**/*"),
)
# The same loader, with the recorder and the replayer of `audit`.
AUDIT_LOADER = replace(LOADER, name="loader-audit", left_out=("loader/**/intel/*",))
PROGRAMS = (RUNTIME, LOADER, *([INTEL_LOADER] if find("loader/**/intel/*.c") else []))

# These two use the C library, and run with any glibc from this one on.
HOSTED = (ZIG, "cc", "-target", "x86_64-linux-gnu.2.28", "-mcpu=baseline")
HOSTED_FLAGS = (
    *("-std=gnu23", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-fPIC"),
    *("-fvisibility=hidden", "-fno-strict-aliasing", "-fno-sanitize=all", "-ffunction-sections"),
    *("-fstack-clash-protection", "-fdebug-compilation-dir=.", "-I.", "-Icompanions"),
)
HOSTED_LINK = (*HOSTED, "-ldl", "-lpthread", "-Wl,--gc-sections", "-Wl,-z,noexecstack")
LIBRARY_SHARED = "companions/library_shared"
LIBRARY_SERVER = Program(
    "library-server",
    "companions/library_server",
    (*HOSTED_LINK, "-pie"),
    (f"{LIBRARY_SHARED}/*.c",),
    is_hosted=True,
)
# The same server, for the observer's image, with streams in place of the queue.
PROCEDURE_SERVER = Program(
    "procedure-server",
    "companions/procedure_server",
    LIBRARY_SERVER.link,
    (f"{LIBRARY_SHARED}/*.c", f"{LIBRARY_SERVER.folder}/*.[cS]"),
    left_out=tuple(f"{LIBRARY_SERVER.folder}/{name}.c" for name in ("gates", "link", "main")),
    is_hosted=True,
)
# `split` needs the name, the version and the note as places to put its own, and this kind of hash.
LIBRARY_PROXY = Program(
    "library-proxy",
    "companions/library_proxy",
    (
        *(*HOSTED_LINK, "-shared", "-Wl,-soname,placeholder", "-Wl,--build-id=sha1"),
        *("-Wl,--hash-style=sysv", "-Wl,--version-script"),
        "-Wl,companions/library_proxy/exports.map",
    ),
    (*LIBRARY_SERVER.other_sources, f"{PROCEDURE_SERVER.folder}/stream.c"),
    is_hosted=True,
)
LIBRARY_PROGRAMS = (LIBRARY_SERVER, PROCEDURE_SERVER, LIBRARY_PROXY)

# Linked statically with the system's OpenSSL and C library, so that its image takes nothing from
# the machine that builds that. A package that is built without them has no observer.
OBSERVER = Program("observer", "companions/observer", ("gcc", "-static"), is_hosted=True)
OBSERVER_ARCHIVES = ("libssl.a", "libcrypto.a", "libc.a")
OBSERVER_LICENCES = ("/usr/share/doc/libssl-dev/copyright", "/usr/share/doc/libc6-dev/copyright")
OPENSSL_HEADERS = ("-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu")

STARTER = Path("companions/starter")
# Checks of bounds stay in, since the host writes much of what the starter parses. A stack size
# above the host's limit would make Zig's start-up code raise the limit, for the program too.
STARTER_FLAGS = (
    *("-target", "x86_64-linux-none", "-mcpu=baseline", "-OReleaseSafe", "-fstrip"),
    *("-fsingle-threaded", "--stack", "4096"),
)
# The starter gets a copy of this file of Zig's library, with these changes.
TLS_CLIENT = ZIG_HOME / "lib/std/crypto/tls/Client.zig"
TLS_CLIENT_CHANGES = {
    '@import("../../std.zig")': '@import("std")',
    # It lets any certificate issue others, and has no hook to prevent that.
    "try prev_cert.verify(subject, now_sec);": """
        try prev_cert.verify(subject, now_sec);
        try @import("issuer").require(subject, cert_index - 1);""",
    # It lets a chain go on in a second message, whose bytes can replace those of the first.
    "cert_buf_index += 1;": "cert_buf_index += 1; return error.TlsCertificateNotVerified;",
    # It offers Ed25519, and then refuses a server that takes the offer.
    "=> .rsassa_pss,": "=> .rsassa_pss, .ed25519 => .curveEd25519,",
}


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def fingerprint(command: Command, inputs: Iterable[Path]) -> str:
    """Names a step by what it reads, whichever folders the checkout and the compiler are in."""
    words = repr(command).replace(str(ZIG_HOME), ZIG_VERSION)
    digest = hashlib.sha256(words.encode())
    for path in inputs:
        digest.update(hashlib.sha256((ROOT / path).read_bytes()).digest())
    return digest.hexdigest()[:32]


@contextmanager
def step(name: str, key: str) -> Iterator[bool]:
    """Yield whether the step is out of date, and remember when it has succeeded."""
    stamp = ROOT / BUILD / f"{name}.stamp"
    is_stale = not stamp.exists() or stamp.read_text() != key
    stamp.unlink(missing_ok=True)
    yield is_stale
    stamp.write_text(key)


@functools.cache
def included_names(source: Path) -> list[str]:
    return [name.decode() for name in INCLUDE.findall((ROOT / source).read_bytes())]


def inputs_of(source: Path, flags: Iterable[str]) -> list[Path]:
    """The source, and every file of ours that it may include."""
    if source.suffix == ".zig":
        return find(f"{source.parent}/*.zig")
    folders = [Path(flag[2:]) for flag in flags if flag.startswith("-I")]
    inputs = [source]
    for path in inputs:
        for name in included_names(path):
            candidates = (Path(os.path.normpath(each / name)) for each in (path.parent, *folders))
            inputs += [each for each in candidates if each not in inputs and (ROOT / each).exists()]
    return inputs


def size_flags(source: Path) -> tuple[str, ...]:
    """Every process adds and hashes each page of the runtime."""
    tree, folder, *_ = source.parts
    if tree != RUNTIME.folder:
        return ()
    frames = ("-fomit-frame-pointer", "-fforce-dwarf-frame")
    return (*frames, "-Os") if folder in COLD_FOLDERS else frames


def hook_flags(program: Program, source: Path) -> tuple[str, ...]:
    has_hooks = program is SHUFFLING_RUNTIME and SHUFFLE_HOOKS in inputs_of(source, program.flags)
    return ("-DSHUFFLING",) if has_hooks else ()


def compile_commands(program: Program, source: Path) -> list[Command]:
    if program.is_hosted:
        return [(*HOSTED, *program.flags, "-c", source)]
    if source.suffix != ".zig":
        flags = (*program.flags, *size_flags(source), *hook_flags(program, source))
        return [(*FREESTANDING, *flags, "-c", source)]
    return [
        (ZIG, "build-obj", *TARGET, f"-mcpu={cpu}", *ZIG_FLAGS, source)
        for cpu in ZIG_PROCESSORS.values()
    ]


def compile_object(command: Command) -> Path:
    """Run one compiler command, whose last word is the source, unless its result is at hand."""
    source = Path(command[-1])
    key = fingerprint(command, inputs_of(source, map(str, command)))
    # runtime.ld picks objects by the end of their paths, which no folder's name can match.
    output = OBJECTS / f"{key}-{source.stem}.o"
    if not output.exists():
        partial = output.with_suffix(f".{os.getpid()}.o")
        run(*command, *([f"-femit-bin={partial}"] if source.suffix == ".zig" else ["-o", partial]))
        partial.replace(output)
    return output


def compile_objects(program: Program) -> list[Path]:
    commands = [each for source in program.sources() for each in compile_commands(program, source)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_object, commands))


def generate_table() -> None:
    """Turn the syscall and processor tables into C, and into data for the Python package."""
    inputs = find(*(f"{TABLE}/**/*.{suffix}" for suffix in ("py", "toml", "json")))
    inputs += find("processor-table/*.toml", "buildsupport/processor_tables.py")
    for folder in (GENERATED, OUTPUT):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
    with step("table", fingerprint((), inputs)) as is_stale:
        if is_stale:
            shutil.rmtree(ROOT / GENERATED, ignore_errors=True)
            (ROOT / GENERATED).mkdir()
            run(sys.executable, TABLE / "generate.py", GENERATED)
            run(sys.executable, "buildsupport/processor_tables.py", GENERATED)
    for path in find(f"{GENERATED}/package/*"):
        shutil.copyfile(ROOT / path, ROOT / OUTPUT / path.name)


def build(program: Program) -> None:
    """Write the stripped executable, and under build/ one with symbols for debugging."""
    link = (*program.link, *compile_objects(program))
    output = ROOT / OUTPUT / program.name
    scripts = [word for word in program.link if isinstance(word, Path)]
    scripts += find(f"{program.folder}/*.map")
    with step(program.name, fingerprint(link, scripts)) as is_stale:
        if is_stale or not output.exists():
            run(*link, "-o", BUILD / f"{program.name}.debug")
            run(*link, "-s", "-o", BUILD / program.name)
            (ROOT / BUILD / program.name).replace(output)


def starter_command(*flags: str) -> Command:
    source, changed = TLS_CLIENT.read_text(), BUILD / "tls_client.zig"
    for old, new in TLS_CLIENT_CHANGES.items():
        if source.count(old) != 1:
            sys.exit(f"Zig's TLS client has changed, and no longer holds this once: {old}")
        source = source.replace(old, new)
    (ROOT / changed).write_text(source)
    return (
        *(ZIG, "build-exe", *flags, "--dep", "tls_client", f"-Mroot={STARTER}/main.zig"),
        *("--dep", "issuer", f"-Mtls_client={changed}", f"-Missuer={STARTER}/issuer.zig"),
    )


def build_starter() -> None:
    command = starter_command(*STARTER_FLAGS)
    key = fingerprint(command, [*find(f"{STARTER}/*.zig"), BUILD / "tls_client.zig"])
    kept, output = OBJECTS / f"starter-{key}", ROOT / OUTPUT / "starter"
    with step("starter", key) as is_stale:
        if is_stale or not output.exists():
            if not kept.exists():
                partial = kept.with_suffix(f".{os.getpid()}")
                run(*command, f"-femit-bin={partial}")
                partial.replace(kept)
            shutil.copy(kept, ROOT / BUILD / "starter")
            (ROOT / BUILD / "starter").replace(output)


def observer_archives() -> list[Path]:
    """None unless the system has them all."""
    if not shutil.which("gcc"):
        return []
    found = [
        Path(subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip())
        for name in OBSERVER_ARCHIVES
    ]
    return found if all(each.is_absolute() for each in found) else []


def build_observer() -> None:
    output, archives = ROOT / OUTPUT / OBSERVER.name, observer_archives()
    if not archives:
        print("there will be no `audit record`, which needs gcc and libssl-dev", file=sys.stderr)
        output.unlink(missing_ok=True)
        return
    # The archives stand for their headers, which no object's name covers.
    flags = (*OBSERVER.flags, *OPENSSL_HEADERS, f"-DARCHIVES_{fingerprint((), archives)}")
    objects = [compile_object((*HOSTED, *flags, "-c", source)) for source in OBSERVER.sources()]
    link = (*OBSERVER.link, *objects, *archives, "-Wl,--gc-sections", "-Wl,--build-id=none")
    with step(OBSERVER.name, fingerprint(link, ())) as is_stale:
        if is_stale or not output.exists():
            # The C library warns of dlopen and name look-ups, which the observer never reaches.
            for more in (("-o", BUILD / "observer.debug"), ("-s", "-o", BUILD / "observer")):
                linker = subprocess.run([*link, *more], cwd=ROOT, stderr=subprocess.PIPE, text=True)
                sys.stderr.write(linker.stderr if linker.returncode else "")
                linker.check_returncode()
            (ROOT / BUILD / "observer").replace(output)
            notices = (Path(it).read_bytes() for it in OBSERVER_LICENCES if os.path.exists(it))
            output.with_name("observer-licences.txt").write_bytes(b"\n".join(notices))


def main(names: Sequence[str] = ()) -> bool:
    """Build the named programs, or all. One that fails is removed, so that no stale one is used."""
    for folder in (OBJECTS, BUILD):
        (ROOT / folder).mkdir(parents=True, exist_ok=True)
    builders: dict[str, Callable[[], None]] = {
        **{each.name: functools.partial(build, each) for each in (*PROGRAMS, *LIBRARY_PROGRAMS)},
        SHUFFLING_RUNTIME.name: functools.partial(build, SHUFFLING_RUNTIME),
        AUDIT_LOADER.name: functools.partial(build, AUDIT_LOADER),
        "starter": build_starter,
        "observer": build_observer,
    }
    succeeded = True
    with (ROOT / BUILD / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, builder in builders.items():
            if names and name not in names:
                continue
            try:
                generate_table()
                builder()
            except (subprocess.CalledProcessError, FileNotFoundError):
                print(f"the {name} did not build", file=sys.stderr)
                (ROOT / OUTPUT / name).unlink(missing_ok=True)
                succeeded = False
    return succeeded


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
