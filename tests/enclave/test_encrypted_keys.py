"""Who can open an encrypted directory, what the host can do to it, and what the user is told."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import build_image, run, run_image, scratch_folder
from support.released import HOST, KEY, released_host, unpack
from support.vault import BUSYBOX, PROVIDE_KEY, Vault, manifest_for

VERSION_1, VERSION_2 = ({"settings": f"application.version = {number}"} for number in (1, 2))


@pytest.fixture(scope="module")
def vault():
    return Vault()


@pytest.fixture
def folder(vault):
    return vault.enter_new_folder()


@pytest.fixture
def shell(vault, folder):
    return vault.shell


def test_the_key_survives_a_rebuild_but_not_another_name_signer_or_older_version(shell):
    shell("echo kept > a", settings="application.version = 2").succeeded()
    assert (
        shell("cat a", settings="application.version = 3", build=("--include", "/bin/true")).stdout
        == b"kept\n"
    )
    other_key = scratch_folder() / "key.pem"
    run("openssl", "genrsa", "-3", "-out", other_key, "3072").succeeded()
    for options in (
        {"settings": 'application.version = 2\napplication.name = "other"'},
        {"settings": "application.version = 1"},
        {"settings": "application.version = 2", "build": ("--key", other_key)},
        {"settings": "application.version = 2", "build": ("--debug",)},
    ):
        assert b"does not decrypt" in shell("cat a", **options).stderr


def test_a_key_bound_to_the_measurement_does_not_survive_a_change(shell):
    assert shell("echo kept > a; cat a", key="mrenclave").stdout == b"kept\n"
    assert shell("cat a", key="mrenclave").stdout == b"kept\n"
    assert (
        b"does not decrypt"
        in shell("cat a", key="mrenclave", build=("--include", "/bin/true")).stderr
    )


def test_a_named_key_must_be_written_first(shell):
    shell(f"{PROVIDE_KEY}; echo kept > a", key="mine").succeeded()
    assert b"/dev/attestation/keys/mine" in shell("cat a", key="mine").stderr
    assert shell(f"{PROVIDE_KEY}; cat a | cat", key="mine").stdout == b"kept\n"


@pytest.mark.parametrize("key", ["signer", "mrenclave"])
def test_the_seal_keys_that_a_program_can_read_do_not_open_its_files(key, shell, folder):
    name = {"signer": "_sgx_mrsigner", "mrenclave": "_sgx_mrenclave"}[key]
    printed = shell(f"echo kept > a; cat /dev/attestation/keys/{name}", key=key).stdout
    assert len(printed) == 16
    escaped = "".join(f"\\{byte:03o}" for byte in printed)
    outcome = shell(f"printf '{escaped}' > /dev/attestation/keys/mine; cat a", key="mine")
    assert b"written under another key" in outcome.stderr


def with_host_step(shell, before, host_step, after, **options):
    """Runs one script, and lets the host act in the middle of it."""
    os.mkfifo(pipe := scratch_folder() / "pipe")
    with ThreadPoolExecutor() as pool:
        script = f"{before}; echo > {pipe}; read line < {pipe}; {after}"
        outcome = pool.submit(shell, script, **options)
        run("cat", pipe).succeeded()
        host_step()
        run("tee", pipe, stdin=b"\n").succeeded()
    return outcome.result()


@pytest.mark.parametrize("after", ["echo next >&3", "read line < a; echo $line"])
@pytest.mark.parametrize("put_back", [shutil.copy, os.replace])
@pytest.mark.parametrize("first", [VERSION_1, VERSION_2], ids=["older-key", "same-key"])
def test_an_open_file_does_not_go_back(first, put_back, after, shell, folder):
    shell("echo old > a", **first).succeeded()
    shutil.copy(folder / "a", older := folder / "older")
    stored = older.read_bytes()
    outcome = with_host_step(
        shell, "exec 3> a; echo new >&3", lambda: put_back(older, folder / "a"), after, **VERSION_2
    )
    if put_back is shutil.copy or "read" in after:  # a descriptor stays with a replaced file
        assert b"Input/output error" in outcome.stderr
    assert b"old" not in outcome.stdout
    assert (folder / "a").read_bytes() == stored


@pytest.mark.parametrize("planted", [": > a", "echo planted > a", "seq 100000 > a"])
@pytest.mark.parametrize("change", ["echo new > a", "echo new >> a", "echo new 1<> a"])
def test_nothing_is_written_under_an_older_versions_key(planted, change, shell, folder):
    native = run(BUSYBOX, "sh", "-c", f"{planted}; {change}; cat a", cwd=scratch_folder()).stdout
    shell(planted, **VERSION_1).succeeded()
    assert shell(f"{change}; cat a", **VERSION_2).succeeded().stdout == native
    assert b"a later application.version wrote it" in shell("cat a", **VERSION_1).stderr
    assert (folder / "a").stat().st_blocks * 512 < len(native) + 40_000


def change_header(path, offset, value):
    with path.open("r+b") as file:
        for slot in 0, 512:
            file.seek(slot + offset)
            file.write(value)


FAULTS = {
    "has a later format": lambda folder: change_header(folder / "d/a", 8, b"\3"),
    "is damaged": lambda folder: change_header(folder / "d/a", 300, b"other bytes"),
    "is not encrypted": lambda folder: (folder / "d/a").write_text("plain text"),
    "was not written under this name": lambda folder: (folder / "e/a").replace(folder / "d/a"),
}


@pytest.mark.parametrize("command", ["cat d/a", "stat d/a", "mv d/a b"])
@pytest.mark.parametrize("words", [*FAULTS, "written under another key", "later application"])
def test_each_fault_has_its_own_message(words, command, shell, folder):
    shell("mkdir d e; echo kept > d/a; echo other > e/a", **VERSION_2).succeeded()
    FAULTS.get(words, lambda _: None)(folder)
    stored = (folder / "d/a").read_bytes()
    options = {"written under another key": {"settings": 'application = {name = "x", version = 2}'}}
    options["later application"] = VERSION_1
    errors = shell(command, **options.get(words, VERSION_2)).stderr.decode()
    lines = {line for line in errors.splitlines() if line.startswith("sgxrewrite:")}
    assert len(lines) == 1
    assert words in errors
    assert "Input/output error" in errors
    assert "remove" not in errors
    assert (folder / "d/a").read_bytes() == stored


@pytest.mark.parametrize("command", ["cat link", "stat -L link", "echo > link"])
@pytest.mark.parametrize("damage", [lambda link: link[:-1], lambda link: link[:-2] + b"??"])
def test_a_damaged_link_is_reported(damage, command, shell, folder):
    shell("echo kept > target; ln -s target link").succeeded()
    (folder / "link").write_bytes(damage((folder / "link").read_bytes()))
    assert b"link is damaged" in shell(command, timeout=60).stderr


def exchange(one, other):
    one.rename(spare := one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda folder: exchange(folder / "d", folder / "e"),
        lambda folder: (folder / "d/.sgxrwenc").unlink(),
        lambda folder: shutil.copytree(folder / "e", folder / "d", dirs_exist_ok=True),
        lambda folder: (folder / "d/link").replace(folder / "d/a"),
        lambda folder: (folder / "d/renamed").replace(folder / "d/a"),
        lambda folder: (folder / "d/linked").replace(folder / "d/a"),
    ],
    ids=["directories", "no record", "other record", "link", "former name", "former link"],
)
def test_the_host_cannot_move_anything(meddle, shell, folder):
    script = """mkdir d e; cd d; echo 1 > a; mv a renamed; echo 2 > a; ln a linked; rm a
        echo 3 > a; echo 4 > ../e/a; ln -s ../e/a link"""
    shell(script).succeeded()
    meddle(folder)
    outcome = shell("cat d/a")
    assert (outcome.status, outcome.stdout) == (1, b"")
    assert b"was not written under this name" in outcome.stderr


def test_one_damaged_header_of_a_closed_file_loses_nothing(shell, folder):
    shell("echo old > a; echo new >> a").succeeded()
    stored = (folder / "a").read_bytes()
    for offset in 0, 14, 40, 300, 512, 526, 812:
        (folder / "a").write_bytes(
            stored[:offset] + bytes([stored[offset] ^ 1]) + stored[offset + 1 :]
        )
        assert shell("cat a; echo last >> a; cat a").stdout == b"old\nnew\nold\nnew\nlast\n"


def test_a_directory_can_be_moved_but_two_cannot_be_mixed():
    one, other, moved = Vault(), Vault(), Vault()
    one.shell("mkdir d; echo one > d/a; ln -s d/a a").succeeded()
    other.shell("echo other > a").succeeded()
    shutil.copytree(one.top, moved.top, dirs_exist_ok=True)
    assert moved.shell("cat a").succeeded().stdout == b"one\n"
    shutil.copy(other.top / "a", moved.top / "a")
    assert b"was not written under this name" in moved.shell("cat a").stderr


def test_files_of_format_1_survive_renames_and_become_format_2(tmp_path):
    settings = 'application = {name = "sample ledger", product_id = 7, version = 3}'
    manifest = manifest_for(top := HOST / "signer", settings=settings)
    image = build_image(BUSYBOX, "--key", KEY, manifest=manifest)
    with released_host(unpack(tmp_path) / "host"):
        (top / "d/e").mkdir(parents=True)
        for name in "abc":
            run_image(tmp_path / "ledger.sgx", "put", top / "d/e" / name).succeeded()
        script = """mv d x; mkdir y; mv x/e y/f; cd y/f; mv a moved; echo more >> b
            cat moved b c | tr -d '\\0'"""
        outcome = run_image(image, "sh", "-c", script, cwd=top).succeeded()
        assert outcome.stdout.split() == b"first last first last more first last".split()
        assert [(top / "y/f" / name).read_bytes()[8] for name in ("moved", "b", "c")] == [2, 2, 1]
        (top / "y/f/c").rename(top / "y/f/a")
        assert run_image(image, "cat", top / "y/f/a").status == 1
