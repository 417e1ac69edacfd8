"""What `build` finds in archives, and what it says of programs that it knows."""

import io
import posixpath
import struct
import zipfile
import zlib

import pytest

from sgxrewrite import build
from sgxrewrite.resolve import archives, pyinstaller
from sgxrewrite.resolve.collector import Resolver
from sgxrewrite.resolve.packed import PACKED_FOLDER
from sgxrewrite.resolve.root import Root
from support import compile_text

NEEDS_LIBC = "#include <unistd.h>\nint answer(void) { return getpid() + %d; }"
MAIN = "int main(void) {}"


def library(number=0, *flags, compiler=None):
    text = NEEDS_LIBC % number
    return compile_text(text, "-shared", "-fPIC", *flags, compiler=compiler).read_bytes()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def frozen(members):
    """A program with an archive as PyInstaller writes it. The corpus has a real one."""
    body = table = b""
    for name, content in members.items():
        stored, text = zlib.compress(content), name.encode() + b"\0"
        sizes = len(body), len(stored), len(content)
        table += struct.pack("!IIIIBc", 18 + len(text), *sizes, 1, b"b") + text
        body += stored
    sizes = len(body + table) + 88, len(body), len(table)
    footer = struct.pack("!8sIIII64s", pyinstaller.MAGIC, *sizes, 311, b"libpython3.11.so")
    return compile_text(MAIN).read_bytes() + body + table + footer


def files_with(folder, content, compiler=None):
    (folder / "archive").write_bytes(content)
    return Resolver(Root(), [folder / "archive"]).files_of(compile_text(MAIN, compiler=compiler))


def unpacked(files):
    inside = {path: it for path, it in files.entries.items() if path.startswith(PACKED_FOLDER)}
    return {path: it.content for path, it in inside.items() if it.content}


def with_byte(content, offset, value):
    return content[:offset] + bytes([value]) + content[offset + 1 :]


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_only_the_variant_for_the_programs_system_is_taken(compiler, tmp_path):
    variants = {name: library(compiler=name) for name in ("gcc", "musl-gcc")}
    members = {f"{name}/lib.so": content for name, content in variants.items()}
    members["arm/lib.so"] = with_byte(variants[compiler], 18, 183)
    members["freebsd/lib.so"] = with_byte(variants[compiler], 7, 9)
    members["solaris/lib.so"] = variants["gcc"].replace(b"libc.so.6", b"libc.so.1")
    members["android/lib.so"] = variants[compiler].replace(bytes(16), b"\0Android".ljust(16, b"\0"))
    files = files_with(tmp_path, zipped(members), compiler)
    assert (list(unpacked(files).values()), files.warnings) == ([variants[compiler]], [])


@pytest.mark.parametrize("start", [b"", b"#!/bin/sh\nexec java -jar $0\n"])
def test_nested_archives_are_read_and_no_name_leads_out(start, tmp_path):
    inner = zipped({"../../lib.so": library(1), "again/lib.so": library(1), "..": library(2)})
    files = files_with(tmp_path, start + zipped({"lib/inner.jar": inner, "/lib.so": library(3)}))
    assert unpacked(files) == {
        f"{PACKED_FOLDER}/1/lib.so": library(1),
        f"{PACKED_FOLDER}/1/unnamed": library(2),
        f"{PACKED_FOLDER}/2/lib.so": library(3),
    }
    assert all(posixpath.dirname(path) in files.entries for path in files.entries)


def test_what_a_member_needs_comes_from_the_archive_or_else_the_system(tmp_path):
    needy = library(0, "-Wl,--no-as-needed", "-l:libz.so.1", "-lm")
    files = files_with(tmp_path, zipped({"needy.so": needy, "libm.so.6": library(1)}))
    system = {posixpath.basename(it) for it in files.entries.keys() - unpacked(files).keys()}
    assert system & {"libz.so.1", "libm.so.6"} == {"libz.so.1"}
    lost = needy.replace(b"libz.so.1", b"libZ.so.1")
    [warning] = files_with(tmp_path, zipped({"needy.so": lost})).warnings
    assert "needy.so in" in warning
    assert "libZ.so.1" in warning


def test_a_trusted_archive_brings_no_code(tmp_path):
    (tmp_path / "archive").write_bytes(zipped({"lib.so": library()}))
    assert not unpacked(Resolver(Root(), trusted=[tmp_path]).files_of(compile_text(MAIN)))


def test_a_pyinstaller_program_brings_its_libraries_reproducibly(tmp_path):
    members = {"libpython3.11.so": library(1), "base.zip": zipped({"_x.so": library(2)})}
    infos = []
    for name in ("one", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "program").write_bytes(frozen(members))
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path / name)
            infos.append(build("program", "image.sgx"))
    assert (infos[0].mrenclave, infos[0].warnings) == (infos[1].mrenclave, ())
    reasons = {it.reason for it in infos[0].files if it.code and PACKED_FOLDER in it.path}
    assert reasons == {"libpython3.11.so in /app/program", "base.zip/_x.so in /app/program"}


def test_a_pyinstaller_program_without_its_libraries_is_warned_of(tmp_path):
    [warning] = files_with(tmp_path, frozen({})).warnings
    assert "libpython3.11.so is not in it; include the folder" in warning
    (tmp_path / "libpython3.11.so").write_bytes(library())
    assert Resolver(Root(), [tmp_path]).files_of(tmp_path / "archive").warnings == []


def nested(depth):
    return zipped({"inner.zip": nested(depth - 1)}) if depth else library()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: nested(5), "nested more than 4 deep"),
        (lambda: zipped({"lib.so": library() + bytes(4 << 20)}), "unpacks to more than 1 MiB"),
        (lambda: frozen({"lib.so": library() + bytes(4 << 20)}), "unpacks to more than 1 MiB"),
        (lambda: zipped({str(it): bytes(20) for it in range(101)}), "more than 100 members"),
        (lambda: zipped({"lib.so": library()})[:-30], "it is a damaged zip file"),
        (lambda: with_byte(zipped({"lib.so": library()}, 0), 999, 7), "lib.so is damaged"),
        (lambda: zipped({"lib.so": library()}, zipfile.ZIP_BZIP2), "not packed by deflate"),
    ],
)
def test_an_archive_that_cannot_be_read_gets_one_warning(content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "GROWTH_ALLOWANCE", 1 << 20)
    monkeypatch.setattr(archives, "MEMBER_LIMIT", 100)
    files = files_with(tmp_path, content())
    [warning] = files.warnings
    assert cause in warning
    assert not unpacked(files)


def test_no_damage_to_an_archive_stops_the_reader(tmp_path):
    members = {"lib.so": library()}
    for content in (frozen(members), zipped(members)):
        for offset in range(len(content) - 120, len(content)):
            for value in (1, 0xFF):
                (tmp_path / "archive").write_bytes(with_byte(content, offset, value))
                found = archives.packed_in(str(tmp_path / "archive")).objects
                assert [it.content for it in found] in ([], [library()])


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-fsanitize=address"),
        ("gcc", "-fsanitize=address -static-libasan -s"),
        ("gcc", "-fsanitize=address -shared"),
        ("gcc", "-fsanitize=thread"),
        ("gcc", "-fsanitize=leak"),
        ("clang", "-fsanitize=address"),
        ("clang", "-fsanitize=thread"),
        ("clang", "-fsanitize=memory"),
    ],
)
def test_a_sanitizer_gets_one_line(compiler, flags):
    built = compile_text(MAIN, *flags.split(), compiler=compiler)
    [warning] = Resolver(Root(), [built]).files_of("/usr/bin/true").warnings
    assert warning.startswith(f"{built}: it is built with")
    assert warning.endswith(f"build it without {flags.split()[0]}")


def test_a_sanitizer_that_needs_no_fixed_addresses_gets_none():
    for compiler in ("gcc", "clang"):
        built = compile_text(MAIN, "-fsanitize=undefined", compiler=compiler)
        assert Resolver(Root()).files_of(built).warnings == []


def test_a_packed_program_is_warned_of(tmp_path):
    program = compile_text(MAIN).read_bytes()
    [warning] = files_with(tmp_path, program[:8] + b"AI\2" + program[11:]).warnings
    assert "packed by AppImage" in warning
    [warning] = files_with(tmp_path, library() + b"UPX!" + bytes(32)).warnings
    assert "packed by UPX" in warning


def test_each_c_library_of_an_image_gets_its_variant(tmp_path):
    variants = {f"{it}/lib.so": library(compiler=it) for it in ("gcc", "musl-gcc")}
    (tmp_path / "archive").write_bytes(zipped(variants))
    for first, second in (("gcc", "musl-gcc"), ("musl-gcc", "gcc")):
        resolver = Resolver(Root(), [tmp_path / "archive", compile_text(MAIN, compiler=second)])
        files = resolver.files_of(compile_text(MAIN, compiler=first))
        assert (set(unpacked(files).values()), files.warnings) == (set(variants.values()), [])
    files = resolver.files_of(compile_text(MAIN, "-static", compiler="musl-gcc"))
    assert list(unpacked(files).values()) == [variants["gcc/lib.so"]]


def test_members_that_share_their_bytes_count_as_damage(tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("lib.so", library())
        archive.filelist *= 3
    [warning] = files_with(tmp_path, file.getvalue()).warnings
    assert "it is a damaged zip file" in warning
