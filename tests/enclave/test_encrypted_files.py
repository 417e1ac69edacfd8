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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import PROGRAMS, ROOT, build_image, compile_program, run, run_image, scratch_folder

PYTHON, BUSYBOX, SQLITE = "/usr/bin/python3", "/bin/busybox", "/usr/bin/sqlite3"
PAGE = 4096
KEY = b"sixteen byte key"
PROVIDE_KEY = f"printf '{KEY.decode()}' > /dev/attestation/keys/mine"
SECRET = b"".join(b"secret line %d\n" % number for number in range(50_000))


def manifest_for(folder, key="signer", settings=""):
    return f'{settings}\n[files]\nencrypted = [{{ path = "{folder}/", key = "{key}" }}]\n'


@pytest.fixture(scope="module")
def vault():
    return scratch_folder()


@pytest.fixture
def folder(vault, request):
    """An empty folder under the encrypted one."""
    (folder := vault / str(len(list(vault.iterdir())))).mkdir()
    return folder


@pytest.fixture
def shell(vault, folder):
    def shell(script, key="signer", settings="", build=(), **options):
        image = build_image(BUSYBOX, *build, manifest=manifest_for(vault, key, settings))
        return run_image(image, "sh", "-c", script, cwd=folder, **options)

    return shell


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
    image = build_image(PYTHON, manifest=manifest_for(vault))
    inside = run_image(image, script, folder, scenario, backend=backend).succeeded()
    assert inside.stdout.splitlines() == native.stdout.splitlines()
    assert all(
        path.read_bytes().startswith(b"SGXRWENC") for path in folder.rglob("*") if path.is_file()
    )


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
    ],
)
def test_no_data_is_lost_silently(scenario, vault, folder):
    image = build_image(compile_program("encrypted_hazards.c"), manifest=manifest_for(vault))
    assert run_image(image, scenario, scratch_folder(), cwd=folder).succeeded().stdout == b""
    assert not any(b"SECRET" in path.read_bytes() for path in folder.iterdir())


def test_the_hosts_links_are_hidden_and_ancestors_stay_in_place():
    top = scratch_folder()
    (top / "app/vault").mkdir(parents=True)
    image = build_image(BUSYBOX, manifest=manifest_for(top / "app/vault"))
    script = "echo kept > app/vault/a; mv app other; cat other/vault/a"
    assert run_image(image, "sh", "-c", script, cwd=top).stdout == b"kept\n"  # mv has copied

    (top / "app").symlink_to("other")
    (top / "plain").touch()
    (top / "other/vault/link").symlink_to(top / "plain")
    (top / "other/vault/dangling").symlink_to(top / "missing")
    script = """for name in app app/vault/link app/vault/dangling; do
        readlink $name; test -L $name && echo link; done; realpath app/vault/link"""
    outcome = run_image(image, "sh", "-c", script, cwd=top)
    assert outcome.stdout.decode() == f"{top}/app/vault/link\n"


def test_an_open_file_does_not_go_back_to_an_older_versions_key(shell, vault, folder):
    shell("echo old > a", settings="application.version = 1").succeeded()
    shutil.copy(folder / "a", older := scratch_folder() / "older")
    os.mkfifo(pipe := older.with_name("pipe"))
    image = build_image(BUSYBOX, manifest=manifest_for(vault, settings="application.version = 2"))
    script = f"exec 3> a; echo > {pipe}; read line < {pipe}; echo new >&3"
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(run_image, image, "sh", "-c", script, cwd=folder)
        run("cat", pipe).succeeded()
        shutil.copy(older, folder / "a")
        run("tee", pipe, stdin=b"\n").succeeded()
    assert b"Input/output error" in writer.result().stderr
    assert (folder / "a").read_bytes() == older.read_bytes()


def test_a_second_process_cannot_share_a_mapping(vault, folder):
    script = """if True:
        import mmap, os
        fd = os.open("a", os.O_RDWR | os.O_CREAT)
        os.ftruncate(fd, 10)
        held = mmap.mmap(fd, 10)
        os.wait() if os.fork() else mmap.mmap(fd, 10)"""
    outcome = run_image(build_image(PYTHON, manifest=manifest_for(vault)), "-c", script, cwd=folder)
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
    assert SECRET.startswith(outcome.stdout)
    assert shell("echo new > a; cat a").succeeded().stdout == b"new\n"


def test_the_key_survives_a_rebuild_but_not_another_name_signer_or_older_version(shell):
    shell("echo kept > a", settings="application.version = 2").succeeded()
    assert (
        shell("cat a", settings="application.version = 3", build=("--include", SQLITE)).stdout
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
        b"does not decrypt" in shell("cat a", key="mrenclave", build=("--include", SQLITE)).stderr
    )


def test_a_named_key_must_be_written_first(shell):
    shell(f"{PROVIDE_KEY}; echo kept > a", key="mine").succeeded()
    assert b"/dev/attestation/keys/mine" in shell("cat a", key="mine").stderr
    assert shell(f"{PROVIDE_KEY}; cat a | cat", key="mine").stdout == b"kept\n"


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
    image, database = build_image(SQLITE, manifest=manifest_for(vault)), folder / "db"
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

    image, database = build_image(SQLITE, manifest=manifest_for(vault)), folder / "db"
    run_image(image, database, SCHEMA).succeeded()
    script = TRANSACTION.encode() * 300
    outcome = run_image(image, "-bail", database, stdin=script, preexec_fn=limit_file_size)
    assert b"disk" in outcome.stderr
    total = check_database(image, database, outcome.stdout)
    assert int(run_image(image, database, TRANSACTION).succeeded().stdout) == total + 1


@pytest.mark.corpus
def test_sqlite_survives_a_disk_that_is_full_from_any_write_on(vault, folder):
    image, database = build_image(SQLITE, manifest=manifest_for(vault)), folder / "db"
    run_image(image, database, SCHEMA).succeeded()
    for first_failure in range(1, 300):
        injection = f"--inject=pwrite64:error=ENOSPC:when={first_failure}+"
        command = ("strace", "-o", os.devnull, injection, image, "-bail", database)
        outcome = run(*command, stdin=TRANSACTION.encode() * 50, env={"SGXREWRITE_BACKEND": "sim"})
        assert b"disk" in outcome.stderr
        total = check_database(image, database, outcome.stdout)
    assert total > 0
