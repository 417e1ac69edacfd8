"""`build`: its summary, its reproducibility, and what it does with bad input and outputs."""

import json
import os
import resource
import shutil
import signal
import struct
import sys
from pathlib import Path

import pytest

import sgxrewrite
from support import ROOT, build_image, cli, compile_text, error_line, invoke, run, run_image

TRUE = Path("/bin/true").read_bytes()
ODD_NAME = os.fsdecode(b"a b\n\x1b[31m\xff")


def changed(offset, layout, value):
    data = bytearray(TRUE)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


def test_summary(tmp_path):
    text = invoke("build", "/bin/true", "-o", tmp_path / "x").succeeded().stdout.decode()
    info = sgxrewrite.inspect(tmp_path / "x")
    assert info.sites.patched > 100
    assert f"{info.sites.patched} patched, {info.sites.trapped} left to trap" in text
    assert info.mrenclave in text
    assert info.unprotected
    assert all(line in text for line in info.unprotected)
    assert "\x1b" not in text


def test_json_is_what_inspect_says(tmp_path):
    built = invoke("build", "/bin/true", "-o", tmp_path / "x", "--json").succeeded()
    assert built.stdout == invoke("inspect", tmp_path / "x", "--json").stdout
    info = json.loads(built.stdout)
    [libc] = [file for file in info["files"] if file["path"].endswith("/libc.so.6")]
    assert libc["code"]
    assert {"syscall"} <= {site["kind"] for site in libc["sites"]}


def test_the_same_inputs_give_the_same_bytes_anywhere(tmp_path):
    def build(place, order, umask, **variables):
        folder = tmp_path / place
        (folder / "data").mkdir(parents=True)
        shutil.copy("/bin/true", folder / "program")
        for name in order:
            (folder / "data" / name).write_text(name)
            (folder / "data" / name).chmod(0o666 & ~umask)
            os.utime(folder / "data" / name, (umask, umask))
        variables |= {"SOURCE_DATE_EPOCH": "1700000000"}
        command = ("build", "./program", "--include", "data", "-o", "out.sgx")
        cli(*command, cwd=folder, umask=umask, env=variables).succeeded()
        return (folder / "out.sgx").read_bytes()

    names = ["a", "B", "\u00e9", "z"]
    first = build("one", names, 0o022, LC_ALL="C.UTF-8", TZ="UTC", PYTHONHASHSEED="1")
    elsewhere = {"LC_ALL": "C", "TZ": "XXX-14", "XDG_CACHE_HOME": str(tmp_path / "cold")}
    ascii_only = {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONHASHSEED": "2"}
    second = build("quite/another", names[::-1], 0o077, **elsewhere, **ascii_only)
    assert first == second
    assert os.fsencode(tmp_path) not in first


def test_the_date_is_signed_but_not_measured(tmp_path):
    command = ("build", "/bin/true", "-o", tmp_path / "x")
    invoke(*command, env={"SOURCE_DATE_EPOCH": "86400"}).succeeded()
    dated, plain = sgxrewrite.inspect(tmp_path / "x"), sgxrewrite.inspect(build_image("/bin/true"))
    assert (dated.date, plain.date) == ("1970-01-02", "1970-01-01")
    assert dated.mrenclave == plain.mrenclave
    assert "not a date" in error_line(invoke(*command, env={"SOURCE_DATE_EPOCH": "yesterday"}))


def test_equal_files_are_stored_once(tmp_path):
    for name in "abc":
        (tmp_path / name).write_bytes(bytes(1 << 20))
    image = build_image("/bin/true", "--include", tmp_path)
    assert 1 << 20 < image.stat().st_size - build_image("/bin/true").stat().st_size < 2 << 20
    sgxrewrite.verify(image)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"plain text\n" * 20, id="not-elf"),
        pytest.param(TRUE[:40], id="cut-in-the-header"),
        pytest.param(TRUE[:5000], id="cut-in-the-code"),
        pytest.param(changed(4, "B", 1), id="32-bit"),
        pytest.param(changed(18, "<H", 183), id="aarch64"),
        pytest.param(changed(56, "<H", 0xFFF0), id="absurd-header-count"),
        pytest.param(TRUE.replace(b"libc.so.6", b"libq.so.6"), id="missing-library"),
    ],
)
def test_a_bad_program_gets_one_line_and_the_output_stays(content, tmp_path):
    (tmp_path / "program").write_bytes(content)
    (tmp_path / "program").chmod(0o755)
    (tmp_path / "out").write_text("old")
    line = error_line(invoke("build", tmp_path / "program", "-o", tmp_path / "out"))
    assert str(tmp_path / "program") in line
    assert "; " in line
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["out", "program"]


@pytest.mark.parametrize("output", ["missing/out", "program/out", ".", "pipe", "program", "link"])
def test_a_bad_output_gets_one_line(output, tmp_path):
    shutil.copy("/bin/true", tmp_path / "program")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("program")
    line = error_line(invoke("build", tmp_path / "program", "-o", tmp_path / output))
    assert line.startswith(f"sgxrewrite: {tmp_path / output}: ")
    assert (tmp_path / "program").read_bytes() == TRUE
    assert sorted(os.listdir(tmp_path)) == ["link", "pipe", "program"]


def test_running_out_of_room_loses_nothing(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    build_image("/bin/true")
    (tmp_path / "out").write_text("old")
    outcome = cli("build", "/bin/true", "-o", tmp_path / "out", preexec_fn=limit_files)
    assert "cannot write it (File too large)" in error_line(outcome)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_kill_in_mid_write_loses_nothing(tmp_path):
    script = (
        "import os, sys, sgxrewrite, sgxrewrite.image.writer as module\n"
        "module.ImageWriter.finish = lambda *_: os.kill(os.getpid(), 9)\n"
        "sgxrewrite.build('/bin/true', sys.argv[1])"
    )
    (tmp_path / "out").write_text("old")
    outcome = run(sys.executable, "-c", script, tmp_path / "out", cwd=ROOT)
    assert outcome.status == -signal.SIGKILL
    assert (tmp_path / "out").read_text() == "old"


def test_odd_file_names_stay_text(tmp_path):
    program, image = tmp_path / ODD_NAME, tmp_path / f"{ODD_NAME}.sgx"
    shutil.copy(compile_text("int main(void) {}"), program)
    for command in (
        ("build", program, "-o", image),
        ("inspect", image),
        ("inspect", image, "--json"),
        ("verify", image),
        ("diff", image, build_image("/bin/true")),
        ("export", image, "--elf", tmp_path / "code", "--json"),
        ("inspect", program),
    ):
        outcome = invoke(*command)
        text = (outcome.stdout + outcome.stderr).decode()
        assert r"a b\n\x1b[31m\xff" in text.replace("\\\\", "\\")
        assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_the_depfile_rebuilds_when_an_input_changes(tool, tmp_path):
    library = tmp_path / "plug $in #1.so"
    shutil.copy(compile_text("int f(void) { return 1; }", "-shared", "-fPIC"), library)
    (tmp_path / "manifest.toml").write_text(f'code.include = ["{library}"]')
    build = f"{sys.executable} -m sgxrewrite build /bin/true -o app.sgx --depfile app.d"
    build += " --manifest manifest.toml"
    (tmp_path / "Makefile").write_text(f"app.sgx:\n\t{build}\n-include app.d\n")
    rule = f"rule sgx\n  command = {build}\n  depfile = app.d\n  deps = gcc\n"
    (tmp_path / "build.ninja").write_text(f"{rule}build app.sgx: sgx\n")

    def rebuilds():
        outcome = run(tool, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
        return b"MRENCLAVE" in outcome.succeeded().stdout

    assert rebuilds()
    assert not rebuilds()
    later = (tmp_path / "app.sgx").stat().st_mtime + 5
    os.utime(library, (later, later))
    assert rebuilds()


def test_file_times_are_measured_only_on_request(tmp_path):
    (tmp_path / "data").touch()
    os.utime(tmp_path / "data", (5, 1234567))
    for keep, expected in ((False, b"0\n"), (True, b"1234567\n")):
        manifest = sgxrewrite.Manifest(trusted_files=(f"{tmp_path}/data",), keep_file_times=keep)
        info = sgxrewrite.build("/usr/bin/stat", tmp_path / "out", manifest=manifest)
        assert run_image(info.image, "-c", "%Y", tmp_path / "data").stdout == expected


@pytest.mark.parametrize("depfile", ["app.sgx", "./app.sgx", "link", "sgxrewrite/key.pem"])
def test_the_depfile_replaces_neither_the_image_nor_the_key(depfile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("app.sgx")
    command = ("build", "/bin/true", "-o", "app.sgx", "--depfile", depfile)
    assert "it is also" in error_line(invoke(*command, env={"XDG_CONFIG_HOME": str(tmp_path)}))
    assert not (tmp_path / "app.sgx").exists()


def test_an_image_in_an_included_folder_is_not_older_than_that_folder(tmp_path):
    for _ in range(2):
        image, depfile = tmp_path / "app.sgx", tmp_path / "app.d"
        sgxrewrite.build("/bin/true", image, include=[tmp_path], depfile=depfile)
        assert depfile.read_text().count(str(image)) == 1
        assert image.stat().st_mtime_ns >= tmp_path.stat().st_mtime_ns
