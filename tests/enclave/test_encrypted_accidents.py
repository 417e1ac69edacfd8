"""What an honest host or owner may do by mistake must lose no data, and store none in plain."""

import os

import pytest

from support import build_image, run, run_image, scratch_folder
from support.vault import BUSYBOX, PROVIDE_KEY, Vault, manifest_for

PYTHON = "/usr/bin/python3"


@pytest.fixture(scope="module")
def vault():
    return Vault()


@pytest.fixture
def folder(vault):
    return vault.enter_new_folder()


def python(vault, script, cwd=None):
    return run_image(vault.image(PYTHON), "-c", script, cwd=cwd or vault.folder, timeout=30)


def holds_plain_text(top):
    return any(b"SECRET" in path.read_bytes() for path in top.rglob("*") if path.is_file())


@pytest.mark.parametrize("step", ["echo SECRET > $0/a", "echo SECRET > p; mv p $0/a"])
def test_a_link_of_the_hosts_lets_no_plain_text_in(vault, folder, step):
    (outside := scratch_folder()).joinpath("link").symlink_to(folder)
    outcome = run_image(vault.image(), "sh", "-c", step, "link", cwd=outside)
    assert outcome.status != 0
    assert f"name it as {folder}/a".encode() in outcome.stderr
    assert not holds_plain_text(folder)


def test_nor_do_links_to_a_file_that_is_not_there_yet(vault, folder):
    outside = scratch_folder()
    (outside / "last").symlink_to(folder / "a")
    (outside / "first").symlink_to("last")
    outcome = run_image(vault.image(), "sh", "-c", "echo SECRET > first", cwd=outside)
    assert f"name it as {folder}/a".encode() in outcome.stderr
    assert not holds_plain_text(folder)


def test_nor_does_the_real_path_of_a_directory_that_the_manifest_names_through_a_link():
    top = scratch_folder()
    (top / "real/vault/out").mkdir(parents=True)
    (top / "link").symlink_to("real")
    manifest = manifest_for(top / "link/vault") + f'allowed = ["{top}/link/vault/out/"]'
    script = f"echo SECRET > vault/a; echo SECRET > {top}/link/vault/b; echo plain > vault/out/c"
    image = build_image(BUSYBOX, manifest=manifest)
    outcome = run_image(image, "sh", "-c", script, cwd=top / "link")
    assert outcome.stderr.count(b"would be stored in plain") == 1
    assert (top / "real/vault/b").exists()
    assert (top / "real/vault/out/c").read_text() == "plain\n"
    assert not holds_plain_text(top)


@pytest.mark.parametrize("moved", ["app", "app/vault"])
def test_mv_does_not_decrypt_a_whole_directory(moved):
    top = scratch_folder()
    (top / "app/vault").mkdir(parents=True)
    image = build_image(BUSYBOX, manifest=manifest_for(top / "app/vault"))
    script = f"echo SECRET > app/vault/a; mv {moved} other; cat app/vault/a"
    outcome = run_image(image, "sh", "-c", script, cwd=top)
    assert outcome.stdout == b"SECRET\n"
    assert b"busy" in outcome.stderr
    assert not holds_plain_text(top)


def test_a_file_does_not_seem_empty_before_its_key_is_given(vault, folder):
    vault.shell(f"{PROVIDE_KEY}; echo kept > a", key="mine").succeeded()
    outcome = vault.shell("stat -c %s a", key="mine")
    assert (outcome.status, outcome.stdout) == (1, b"")
    assert b"has no key yet" in outcome.stderr


def test_nor_is_it_emptied_by_an_open_that_fails_for_want_of_the_key():
    vault = Vault()  # the file lies at its top, whose record needs no key
    vault.shell(f"{PROVIDE_KEY}; echo kept > a", key="mine").succeeded()
    assert b"has no key yet" in vault.shell("echo new > a", key="mine").stderr
    assert vault.shell(f"{PROVIDE_KEY}; cat a", key="mine").stdout == b"kept\n"


def test_nor_to_a_user_who_may_not_read_it(vault, folder):
    script = """if True:
        import os
        os.write(os.open("a", os.O_WRONLY | os.O_CREAT, 0), b"kept")
        os.closerange(3, 10)
        if os.getuid() == 0:
            os.setuid(1000)
        print(os.stat("a").st_size)"""
    assert int(python(vault, script).succeeded().stdout) >= len("kept")


def test_a_damaged_record_is_not_blamed_on_a_file(vault, folder):
    vault.shell("mkdir d; echo kept > d/a").succeeded()
    record = folder / "d/.sgxrwenc"
    record.write_bytes(
        bytes(byte ^ (at % 512 == 100) for at, byte in enumerate(record.read_bytes()))
    )
    message = vault.shell("cat d/a").stderr
    assert b".sgxrwenc file above it is missing or damaged" in message
    assert b"backup" not in message


def test_a_failed_sync_leaves_the_last_good_one_whole(vault, folder):
    vault.shell("echo synced > a").succeeded()
    before = (folder / "a").read_bytes()
    injection = ("strace", "-f", "-o", os.devnull, "--inject=fsync:error=EIO:when=1")
    script = "echo later | dd of=a conv=notrunc,fsync"
    outcome = run(
        *(*injection, vault.image(), "sh", "-c", script),
        cwd=folder,
        env={"SGXREWRITE_BACKEND": "sim"},
    )
    assert b"Input/output error" in outcome.stderr
    # The pages never reached the disk, but the headers did.
    (folder / "a").write_bytes((folder / "a").read_bytes()[:1024] + before[1024:])
    assert vault.shell("cat a").stdout == b"synced\n"


def test_a_file_that_was_made_without_a_name_cannot_be_rolled_back_while_open(vault, folder):
    outside = scratch_folder()
    script = """if True:
        import os
        fd = os.open(".", os.O_TMPFILE | os.O_RDWR)
        os.write(fd, b"old")
        os.link(f"/proc/self/fd/{fd}", "a", src_dir_fd=os.open(".", 0), follow_symlinks=True)
        os.fsync(fd)
        old = open(os.environ["OUTSIDE"] + "/link/a", "rb").read()
        os.pwrite(fd, b"new", 0)
        open(os.environ["OUTSIDE"] + "/old", "wb").write(old)
        print(flush=True)
        input()
        print(open("a").read())"""
    (outside / "link").symlink_to(folder)
    host = f"{{ read _; mv {outside}/old a; echo > {outside}/go; cat; }}"
    os.mkfifo(outside / "go")
    outcome = run(
        *("sh", "-c", f'"$0" -c "$1" 0<> {outside}/go | {host}', vault.image(PYTHON), script),
        cwd=folder,
        env={"SGXREWRITE_BACKEND": "sim", "OUTSIDE": str(outside)},
    )
    assert outcome.stdout == b""
    assert b"Input/output error" in outcome.stderr


@pytest.mark.parametrize(
    "steps",
    [
        "open('a', 'w'); fd = os.open('a', os.O_PATH); os.unlink('a'); os.symlink('x', 'a'); "
        "os.fstat(fd)",
        "os.symlink('x', 'a'); open('/proc/self/fd/%d' % os.open('a', os.O_PATH | os.O_NOFOLLOW))",
    ],
)
def test_a_descriptor_that_leads_to_a_link_gives_an_error_and_does_not_spin(vault, folder, steps):
    assert b"Errno" in python(vault, f"import os; {steps}").stderr


def test_a_slash_at_the_end_of_a_new_name_is_refused_as_natively(vault, folder):
    script = """if True:
        import os
        os.mkdir("d"); open("f", "w").close()
        for step in ("os.symlink('x', 'no/')", "os.open('no/', os.O_CREAT)", "os.open('d/', 64)",
                     "os.truncate('f/', 0)", "os.truncate('d', 0)", "os.truncate('no', 0)"):
            try:
                eval(step)
            except OSError as error:
                print(step, error.errno)"""
    assert python(vault, script).stdout == run(PYTHON, "-c", script, cwd=scratch_folder()).stdout
