"""`--root`: trees and container archives, none of which can reach the builder's own files."""

import bz2
import gzip
import hashlib
import json
import lzma
import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from sgxrewrite import SgxRewriteError, build
from sgxrewrite.resolve.collector import Resolver
from sgxrewrite.resolve.root import open_root
from support import error_line, invoke, run_image, scratch_folder
from support.containers import docker_archive, oci_members, saved, tar_of, tar_of_tree, zstd_of
from support.small_objects import LIBRARIES, make_library, make_program

PROGRAM = "/opt/only-in-root/program"
MAIN = '#include <stdio.h>\nint answer(void); int main(void) { printf("%d\\n", answer()); }'


@pytest.fixture(scope="module")
def tree():
    """A system whose libraries are in folders that the host does not have."""
    root = scratch_folder()
    library = make_library(
        root / "vendor/libanswer.so.1.0",
        "int answer(void) { return 42; }",
        "-Wl,-soname,libanswer.so.1",
    )
    make_program(root / PROGRAM[1:], MAIN, library, "-Wl,--dynamic-linker=/boot-lib/ld.so")
    for folder in ("etc/ld.so.conf.d", "system", "boot-lib"):
        (root / folder).mkdir(parents=True)
    for name in ("libc.so.6", "ld-linux-x86-64.so.2"):
        shutil.copy(LIBRARIES / name, root / "system")
    (root / "boot-lib/ld.so").symlink_to("/system/ld-linux-x86-64.so.2")
    (root / "vendor/libanswer.so.1").symlink_to("../../../vendor/libanswer.so.1.0")
    (root / "etc/ld.so.conf").write_text("include ld.so.conf.d/*.conf\ninclude ld.so.conf\n")
    (root / "etc/ld.so.conf.d/a.conf").write_text("/vendor # ours\n/system\n")
    return root


def oci_layout(layer):
    folder = scratch_folder()
    for name, content in oci_members(layer).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


FORMS = {
    "plain tar": saved,
    "docker save": lambda layer: saved(docker_archive(layer)),
    "compressed docker save": lambda layer: saved(gzip.compress(docker_archive(layer), 1)),
    "OCI archive": lambda layer: saved(tar_of(oci_members(layer))),
    "zstd layers": lambda layer: saved(tar_of(oci_members(layer, compress=zstd_of))),
    "OCI layout": oci_layout,
}


def test_the_image_runs_on_a_host_without_the_roots_libraries(tree, backend, tmp_path):
    build(PROGRAM, tmp_path / "app.sgx", root=tree)
    assert run_image(tmp_path / "app.sgx", backend=backend).succeeded().stdout == b"42\n"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_root_gives_the_same_image(form, tree, tmp_path):
    build(PROGRAM, tmp_path / "tree.sgx", root=tree)
    build(PROGRAM, tmp_path / "archive.sgx", root=FORMS[form](tar_of_tree(tree)))
    assert (tmp_path / "tree.sgx").read_bytes() == (tmp_path / "archive.sgx").read_bytes()


@pytest.mark.parametrize("target", ["/usr/bin/true", "../" * 20 + "usr/bin/true", "link"])
def test_a_link_cannot_leave_a_tree(target, tmp_path):
    (tmp_path / "link").symlink_to(target)
    with open_root(tmp_path) as root, pytest.raises(SgxRewriteError, match="no such file in"):
        Resolver(root).files_of("/link")


def test_the_hosts_libraries_do_not_stand_in_for_the_roots(tree, tmp_path):
    shutil.copytree(tree, tmp_path / "root", symlinks=True)
    (tmp_path / "root/system/libc.so.6").unlink()
    outcome = invoke("build", PROGRAM, "--root", tmp_path / "root", "-o", tmp_path / "app.sgx")
    assert "libc.so.6, which was not found" in error_line(outcome)


def unpacked(archive):
    with open_root(saved(archive)) as root:
        paths = [Path(at, name) for at, _, names in os.walk(root.folder) for name in names]
        files = {
            str(it.relative_to(root.folder)): it.read_bytes() for it in paths if not it.is_symlink()
        }
    assert not os.path.exists(root.folder)
    return files


def test_later_layers_replace_and_hide():
    lower = tar_of({"a": b"1", "b": b"1", "c/old": b"1", "d/e": b"1", "f/g": b"1"})
    upper = {"a": b"2", ".wh.b": b"", "c/new": b"2", "c/.wh..wh..opq": b"", ".wh.d": b"", "f": b"2"}
    upper["h"] = (tarfile.LNKTYPE, "a")
    files = unpacked(docker_archive(lower, tar_of(upper)))
    assert files == dict.fromkeys(["a", "c/new", "f", "h"], b"2")


def test_no_member_touches_a_file_outside(tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("kept")
    climb = "../" * 20 + str(tmp_path)[1:]
    links = {"absolute": str(tmp_path), "relative": climb, "file": str(kept)}
    lower = tar_of({name: (tarfile.SYMTYPE, target) for name, target in links.items()})
    names = ["absolute/1", "relative/2", f"{climb}/3", f"{tmp_path}/4", "file"]
    whiteouts = ["absolute/.wh.kept", "relative/.wh..wh..opq", ".wh...", ".wh.."]
    files = unpacked(docker_archive(lower, tar_of(dict.fromkeys(names + whiteouts, b"new"))))
    assert set(files) == {"file", *(f"{str(tmp_path)[1:]}/{number}" for number in "1234")}
    with pytest.raises(SgxRewriteError, match="hard link to no file"):
        unpacked(docker_archive(lower, tar_of({"copy": (tarfile.LNKTYPE, "absolute/kept")})))
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("kept", "kept")]


def with_changed_layer():
    members = oci_members(tar_of({"a": b"1"}))
    layer = next(name for name, content in members.items() if content.startswith(b"\x1f\x8b"))
    return tar_of(members | {layer: gzip.compress(tar_of({"a": b"2"}))})


BAD_ARCHIVES = {
    "not a tar archive": lambda: b"text" * 500,
    "a damaged one": lambda: docker_archive(tar_of({"a": bytes(50_000)}))[:20_000],
    "is damaged": lambda: docker_archive(b"\x28\xb5\x2f\xfd" + bytes(100)),
    "does not match its digest": with_changed_layer,
    "is missing": lambda: tar_of({"manifest.json": b'[{"Layers": ["gone"]}]'}),
    "2 images": lambda: tar_of({"manifest.json": b'[{"Layers": []}, {"Layers": []}]'}),
    "malformed": lambda: tar_of({"oci-layout": b"", "index.json": b"[1]"}),
    "loop of links": lambda: tar_of([("a", (tarfile.SYMTYPE, "a")), ("a/b", b"")]),
}


@pytest.mark.parametrize("cause", BAD_ARCHIVES)
def test_a_bad_archive_gets_one_message(cause, tmp_path):
    archive = saved(BAD_ARCHIVES[cause]())
    line = error_line(invoke("build", PROGRAM, "--root", archive, "-o", tmp_path / "app.sgx"))
    assert line.startswith(f"sgxrewrite: {archive}: ") and cause in line


FILES = {"a": random.Random(0).randbytes(3000), "b": b"b", "c": b"c"}
END_OF_FILES = 512 * 11


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def docker_with_config(layers, digests=None, damage=lambda config: config):
    """As Docker before version 25 saves: only the config is named after its digest."""
    digests = digests or [f"sha256:{hashlib.sha256(it).hexdigest()}" for it in layers]
    config = json.dumps({"rootfs": {"diff_ids": digests}, "os": "linux"}).encode()
    name = f"{hashlib.sha256(config).hexdigest()}.json"
    members = {f"{index}/layer.tar": layer for index, layer in enumerate(layers)}
    manifest = json.dumps([{"Config": name, "Layers": list(members)}]).encode()
    return tar_of({"manifest.json": manifest, name: damage(config), **members})


def oci_with_changed_config():
    members = oci_members(tar_of(FILES))
    config = next(name for name, content in members.items() if b"diff_ids" in content)
    return tar_of(members | {config: members[config] + b" "})


LAYER = tar_of(FILES)
DAMAGED = {
    "a bad header": (flipped(LAYER, 512 * 7 + 5), "damaged header after a"),
    "a header of zeros": (LAYER[: 512 * 7] + bytes(512) + LAYER[512 * 8 :], "damaged header"),
    "a cut between members": (LAYER[: 512 * 7], "cut short after a"),
    "a cut in a header": (LAYER[: 512 * 7 + 99], "damaged header after a"),
    "a cut in a file": (LAYER[:2000], "damaged"),
    "two archives in a row": (LAYER + LAYER, "damaged header after c"),
    "a cut before compressing": (gzip.compress(LAYER[: 512 * 7]), "cut short"),
    "a cut in zstd": (zstd_of(LAYER)[:-2], "is damaged"),
    "a bit flipped in zstd": (flipped(zstd_of(LAYER), 1500), "is damaged"),
    "no checksum": (gzip.compress(LAYER)[:-8], "is damaged"),
    **{
        f"a bit flipped in {module.__name__}": (flipped(module.compress(LAYER), 1500), "is damaged")
        for module in (gzip, bz2, lzma)
    },
}


@pytest.mark.parametrize("as_layer", [False, True])
@pytest.mark.parametrize("damage", DAMAGED)
def test_an_archive_is_checked_to_its_end(damage, as_layer):
    archive, cause = DAMAGED[damage]
    with pytest.raises(SgxRewriteError, match=cause):
        unpacked(docker_archive(archive) if as_layer else archive)


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (
            flipped(whole := docker_with_config([LAYER]), whole.index(FILES["a"])),
            "0/layer.tar does",
        ),
        (docker_with_config([LAYER], damage=lambda it: it.replace(b"x", b"X")), "json does not"),
        (docker_with_config([LAYER], ["sha256:00"] * 2), "names 2 layers"),
        (docker_with_config([LAYER], ["md5:00"]), "neither SHA-256"),
        (oci_with_changed_config(), "does not match its digest"),
    ],
    ids=["layer", "config", "count", "algorithm", "OCI config"],
)
def test_layers_and_configs_must_match_their_digests(archive, cause):
    with pytest.raises(SgxRewriteError, match=cause):
        unpacked(archive)


def test_sound_archives_of_other_tools_still_open():
    in_two_streams = bz2.compress(LAYER[:1000]) + bz2.compress(LAYER[1000:])
    without_end_mark = docker_with_config([LAYER[:END_OF_FILES]])
    padded_as_by_bsdtar = [it.compress(LAYER).ljust(10240, b"\0") for it in (gzip, bz2, lzma)]
    skippable = b"\x50\x2a\x4d\x18\4\0\0\0note"  # as pzstd and zstd:chunked write them
    in_frames = skippable + zstd_of(LAYER[:1000]) + zstd_of(LAYER[1000:]) + skippable
    for archive in (in_two_streams, in_frames, without_end_mark, *padded_as_by_bsdtar):
        assert unpacked(archive) == FILES


def test_a_pipe_is_no_root(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SgxRewriteError, match="not a regular file; save"):
        build(PROGRAM, tmp_path / "app.sgx", root=tmp_path / "pipe")


def test_a_compressed_archive_is_read_once_however_many_layers_it_has():
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    generator = random.Random(0)
    layers = [tar_of({str(index): generator.randbytes(1 << 17)}) for index in range(30)]
    archive = gzip.compress(docker_with_config(layers), 1)
    before = bytes_read()
    assert len(unpacked(archive)) == len(layers)
    assert bytes_read() - before < 8 * len(archive)
