"""Encrypted directories, as programs and the host see them."""

import fcntl
import gzip
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import PROGRAMS, ROOT, build_image, compile_program, run, run_image, scratch_folder
from support.vault import BUSYBOX, PROVIDE_KEY, Vault, manifest_for

PYTHON, SQLITE = "/usr/bin/python3", "/usr/bin/sqlite3"
PAGE = 4096
SECRET = b"".join(b"secret line %d\n" % number for number in range(50_000))


@pytest.fixture(scope="module")
def vault():
    return Vault()


@pytest.fixture
def folder(vault):
    return vault.enter_new_folder()


@pytest.fixture
def shell(vault, folder):
    return vault.shell


def block_offset(block):
    """In a copy of SECRET that was written twice in whole blocks, and so lies in lane 1."""

    def unit(block):
        return block + (3 if block < 128 else 9)

    return PAGE * (1 + unit(len(SECRET) // PAGE) + 1 + unit(block))


@pytest.mark.parametrize(
    "scenario",
    [
        "random_access",
        "names_and_modes",
        "locks",
        "concurrent_appends",
        "mappings",
        "spawned_programs",
        "as_another_user",
        "database",
    ],
)
def test_programs_see_ordinary_files(scenario, vault, folder, backend):
    script = PROGRAMS / "encrypted_operations.py"
    native = run(PYTHON, script, scratch_folder(), scenario).succeeded()
    image = vault.image(PYTHON)
    inside = run_image(image, script, folder, scenario, backend=backend).succeeded()
    assert inside.stdout.splitlines() == native.stdout.splitlines()
    assert all(
        path.read_bytes().startswith(b"SGXRWENC") for path in folder.rglob("*") if path.is_file()
    )


@pytest.mark.parametrize(
    "scenario",
    [
        "directories",
        "exchanges",
        "moved_under_our_feet",
        "hard_links",
        "symbolic_links",
        "nameless_files",
        "holes",
        "times_and_modes",
        "files_opened_to_read",
        "locks_outlast_our_own_use",
        "growing_mappings",
        "mappings_without_descriptors",
        "racing_names",
        "another_users_files",
        "after_a_chroot",
    ],
)
def test_names_and_mappings_behave_as_in_a_plain_directory(scenario, vault, folder, backend):
    script = PROGRAMS / "encrypted_names.py"
    native = run(PYTHON, script, scratch_folder(), scenario).succeeded()
    inside = run_image(vault.image(PYTHON), script, folder, scenario, backend=backend).succeeded()
    assert inside.stdout.splitlines() == native.stdout.splitlines()
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert not any(b"SECRET" in head_of(path) for path in folder.rglob("*") if path.is_file())


def head_of(path):
    with path.open("rb") as file:
        return file.read(1 << 24)


@pytest.mark.parametrize(
    "scenario",
    [
        "rotation",
        "blocked_threads",
        "closing",
        "truncated_mapping",
        "two_mappings",
        "moved_mapping",
        "recreated_file",
        "mapping_guard",
        "stale_name",
        "splice_from_pipe",
        "mapping_threads",
        "synced_stores",
        "file_size_limits",
    ],
)
def test_no_data_is_lost_silently(scenario, vault, folder):
    image = vault.image(compile_program("encrypted_hazards.c"))
    assert run_image(image, scenario, scratch_folder(), cwd=folder).succeeded().stdout == b""
    assert not any(b"SECRET" in path.read_bytes() for path in folder.iterdir())


def test_a_write_on_a_full_disk_changes_only_what_it_reports(vault, folder):
    script = 'mount -t tmpfs -o size=3m none "$1" && cd "$1" && exec "$0" full_disk'
    image = vault.image(compile_program("encrypted_hazards.c"))
    command = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, image, folder)
    assert run(*command, env={"SGXREWRITE_BACKEND": "sim"}).succeeded().stdout == b""


def test_msync_costs_what_has_changed(vault, folder):
    script = """if True:
        import mmap, os
        fd = os.open("a", os.O_RDWR | os.O_CREAT)
        os.write(fd, b"x" * (16 << 20))
        shared = mmap.mmap(fd, 0)
        def moved():
            return sum(int(line.split()[1]) for line in open("/proc/self/io").readlines()[:2])
        for value in range(3):
            before = moved()
            shared[5 << 20] = value
            shared.flush()
            print(moved() - before)"""
    moved = run_image(vault.image(PYTHON), "-c", script, cwd=folder).succeeded().stdout.split()
    assert all(PAGE < int(count) < 16 * PAGE for count in moved[1:]), moved


def test_copies_of_a_hard_link_are_files_of_their_own(shell, folder):
    shell("echo both > a; ln a b").succeeded()
    shutil.copy(folder / "a", folder / "copy")
    (folder / "copy").replace(folder / "b")
    outcome = shell("exec 3>> a 4>> b; echo 1 >&3; echo 2 >&4; echo 3 >&3; cat a b").succeeded()
    assert outcome.stdout.split() == b"both 1 3 both 2".split()


def test_the_formats_own_names_and_pipes_are_refused(shell, folder):
    outcome = shell("echo a > a; ls -A; rm .sgxrwenc; mkfifo pipe; echo SECRET > pipe")
    assert outcome.stdout == b"a\n"
    assert b"are the format's own" in outcome.stderr
    assert b"pipe: Permission denied" in outcome.stderr
    assert (folder / ".sgxrwenc").exists()


def test_the_hosts_links_are_hidden():
    top = scratch_folder()
    (top / "app/vault").mkdir(parents=True)
    image = build_image(BUSYBOX, manifest=manifest_for(top / "app/vault"))
    (top / "app").rename(top / "other")
    (top / "app").symlink_to("other")
    (top / "plain").touch()
    (top / "other/vault/link").symlink_to(top / "plain")
    (top / "other/vault/dangling").symlink_to(top / "missing")
    script = """for name in app app/vault/link app/vault/dangling; do
        readlink $name; test -L $name && echo link; done; realpath app/vault/link"""
    outcome = run_image(image, "sh", "-c", script, cwd=top)
    assert outcome.stdout.decode() == f"{top}/app/vault/link\n"


def test_a_second_process_cannot_share_a_mapping(vault, folder):
    script = """if True:
        import mmap, os
        fd = os.open("a", os.O_RDWR | os.O_CREAT)
        os.ftruncate(fd, 10)
        held = mmap.mmap(fd, 10)
        os.wait() if os.fork() else mmap.mmap(fd, 10)"""
    outcome = run_image(vault.image(PYTHON), "-c", script, cwd=folder)
    assert b"another process has mapped it" in outcome.stderr
    assert b"Device or resource busy" in outcome.stderr


def test_a_locked_sgx1_image_has_encrypted_files_too(shell, folder):
    options = {"settings": 'profile = "locked"\narguments.allowed = true', "build": ("--sgx1",)}
    assert shell(f"echo kept > {folder}/a; cat {folder}/a", **options).stdout == b"kept\n"
    assert b"kept" not in (folder / "a").read_bytes()


def test_the_host_sees_no_plaintext(shell, folder, backend):
    script = "cat > a; mkdir d; cp a d/b; mv d e; (head -n 1 a; tail -n 1 e/b) > c; cat c e/b"
    outcome = shell(script, stdin=SECRET, backend=backend).succeeded()
    assert outcome.stdout == b"secret line 0\nsecret line 49999\n" + SECRET
    for name in ("a", "c", "e/b"):
        assert b"secret" not in (folder / name).read_bytes()


def swap_blocks(stored, _):
    first, second = block_offset(3), block_offset(4)
    stored[first : second + PAGE] = stored[second : second + PAGE] + stored[first:second]


def splice_block(stored, other):
    start = block_offset(3)
    stored[start : start + PAGE] = other[start : start + PAGE]


def flip_bit(stored, _):
    stored[block_offset(130)] ^= 1


def cut_last_block(stored, _):
    del stored[-PAGE:]


def replace_whole(stored, other):
    stored[:] = other


@pytest.mark.parametrize(
    ("damage", "other"),
    [
        (swap_blocks, "b"),
        (flip_bit, "b"),
        (cut_last_block, "b"),
        (splice_block, "b"),
        (splice_block, "older"),
        (replace_whole, "b"),
    ],
)
def test_a_changed_file_gives_eio_and_can_be_written_anew(shell, folder, damage, other):
    write = "for name in a b; do dd if=source of=$name conv=notrunc bs=1M; done"
    shell(f"cat > source; {write}; {write}", stdin=SECRET).succeeded()
    shutil.copy(folder / "a", folder / "older")
    shell(f"{write}; {write}").succeeded()
    assert (folder / "a").stat().st_size == block_offset(len(SECRET) // PAGE) + PAGE
    stored = bytearray((folder / "a").read_bytes())
    damage(stored, (folder / other).read_bytes())
    (folder / "a").write_bytes(stored)

    outcome = shell("cat a")
    assert outcome.status == 1
    assert b"Input/output error" in outcome.stderr
    assert (b"not written under this" if damage is replace_whole else b"damaged") in outcome.stderr
    assert SECRET.startswith(outcome.stdout)
    assert shell("echo new > a; cat a").succeeded().stdout == b"new\n"


def test_a_file_of_format_1_stays_readable():
    # A file is bound to its path, so this test cannot choose its folder.
    (folder := Path("/tmp/sgxrewrite-format-sample")).mkdir(exist_ok=True)
    image = build_image(BUSYBOX, manifest=manifest_for(folder, "mine"))
    with (folder / "sample").open("a+b", buffering=0) as sample:
        fcntl.flock(sample, fcntl.LOCK_EX)
        sample.truncate(0)
        sample.write(gzip.decompress((ROOT / "tests/support/samples/encrypted-1.gz").read_bytes()))
        outcome = run_image(image, "sh", "-c", f"{PROVIDE_KEY}; cat {sample.name}").succeeded()
    assert outcome.stdout == b"first\n".ljust(130 * PAGE, b"\0") + b"last\n"


SCHEMA = """create table log(n integer primary key, data);
create table total(n); insert into total values (0);"""
TRANSACTION = """begin; insert into log(data) values (randomblob(abs(random()) % 30000));
update log set data = randomblob(abs(random()) % 9000) where n % 97 = (select n % 97 from total);
update total set n = n + 1; commit; select n from total;
"""


def check_database(image, database, reported):
    """Every transaction that was reported as committed must be there."""
    query = "pragma integrity_check; select count(*) from log; select n from total"
    verdict, rows, total = run_image(image, database, query).succeeded().stdout.split()
    assert (verdict, rows) == (b"ok", total)
    assert int(total) >= max(map(int, reported.split()), default=0)
    return int(total)


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize("kills", [8, pytest.param(200, marks=pytest.mark.corpus)])
def test_sqlite_survives_kills(vault, folder, kills, journal):
    image, database = vault.image(SQLITE), folder / "db"
    run_image(image, database, f"pragma journal_mode = {journal}; {SCHEMA}").succeeded()
    (script := scratch_folder() / "script").write_text(
        "pragma synchronous = 1;" + TRANSACTION * 9999
    )
    choose = random.Random(kills)
    for done in range(kills):
        with (
            script.open() as source,
            subprocess.Popen(
                [image, "-bail", database],
                stdin=source,
                stdout=subprocess.PIPE,
                env={**os.environ, "SGXREWRITE_BACKEND": "sim"},
            ) as process,
        ):
            reported = process.stdout.readline()
            time.sleep(choose.uniform(0, 0.03))
            process.kill()
            reported += process.stdout.read()
        assert process.returncode == -signal.SIGKILL
        assert check_database(image, database, reported) > done


@pytest.mark.parametrize("limit", [100_000, 600_000])
def test_sqlite_survives_running_out_of_space(vault, folder, limit):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    image, database = vault.image(SQLITE), folder / "db"
    run_image(image, database, SCHEMA).succeeded()
    script = TRANSACTION.encode() * 300
    outcome = run_image(image, "-bail", database, stdin=script, preexec_fn=limit_file_size)
    assert b"disk" in outcome.stderr
    total = check_database(image, database, outcome.stdout)
    assert int(run_image(image, database, TRANSACTION).succeeded().stdout) == total + 1


@pytest.mark.corpus
def test_sqlite_survives_a_disk_that_is_full_from_any_write_on(vault, folder):
    image, database = vault.image(SQLITE), folder / "db"
    run_image(image, database, SCHEMA).succeeded()
    for first_failure in range(1, 300):
        injection = f"--inject=pwrite64:error=ENOSPC:when={first_failure}+"
        command = ("strace", "-o", os.devnull, injection, image, "-bail", database)
        outcome = run(*command, stdin=TRANSACTION.encode() * 50, env={"SGXREWRITE_BACKEND": "sim"})
        assert b"disk" in outcome.stderr
        total = check_database(image, database, outcome.stdout)
    assert total > 0
