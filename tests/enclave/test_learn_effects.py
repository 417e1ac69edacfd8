"""`learn` uses no key of the user's, changes no encrypted data, and leaves no image behind."""

import os
import signal
import subprocess
import sys

import pytest

import sgxrewrite
from support import ROOT, build_image, cli, error_line, run, run_image

SHELL = "/usr/bin/dash"
PROVIDE_KEY = "printf 0123456789abcdef > /dev/attestation/keys/team"
WITHOUT_MOUNT_RIGHTS = ("setpriv", "--bounding-set=-sys_admin") if os.geteuid() == 0 else ()


def state(folder):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


def learn_command(*arguments):
    return (sys.executable, "-m", "sgxrewrite", "learn", *arguments)


@pytest.fixture
def site(tmp_path):
    """Two encrypted directories with a file each, and a manifest that names them."""
    sealed, named = tmp_path / "data/sealed", tmp_path / "data/named"
    (sealed / "folder").mkdir(parents=True)
    named.mkdir()
    files = f'files.encrypted = ["{sealed}/", {{ path = "{named}/", key = "team" }}]'
    (tmp_path / "base.toml").write_text(f'profile = "locked"\n{files}')
    script = f"{PROVIDE_KEY}; echo old > {sealed}/file; echo old > {named}/file"
    run_image(build_image(SHELL, manifest=files), "-c", script).succeeded()
    return tmp_path


def learn_in(site, script, *options, cwd=None, prefix=()):
    files = ("--manifest", site / "base.toml", "-o", site / "out.toml")
    command = learn_command(SHELL, *files, *options, "--", "-c", script)
    return run(*prefix, *command, cwd=cwd or site, env={"PYTHONPATH": str(ROOT)})


@pytest.mark.parametrize("prefix", [(), WITHOUT_MOUNT_RIGHTS], ids=["as is", "user namespace"])
def test_encrypted_data_stays_as_it_was_and_the_manifest_works(site, prefix):
    (site / "plain").write_text("new\n")
    before = state(site / "data")
    script = f"""set -e; {PROVIDE_KEY}; cd {site}/data
        read line < named/file; echo $line; echo more >> named/file
        echo changed > sealed/file; /usr/bin/cp {site}/plain sealed/folder/copy
        /usr/bin/cat sealed/folder/copy; /usr/bin/rm named/file"""
    learning = learn_in(site, script, prefix=prefix).succeeded()
    assert state(site / "data") == before
    assert learning.stdout.endswith(b"old\nnew\n") and b"sealed to another key" in learning.stderr
    sgxrewrite.build(SHELL, site / "app.sgx", manifest=site / "out.toml")
    assert run_image(site / "app.sgx").succeeded().stdout == b"old\nnew\n"
    assert (site / "data/sealed/folder/copy").read_bytes().startswith(b"SGXRWENC")


def test_no_other_way_leads_to_the_real_files(site):
    (site / "alias").symlink_to("data/sealed")
    (site / "data/elsewhere").mkdir()
    (site / "data/sealed/out").symlink_to("../elsewhere")
    before = state(site / "data")
    script = f"set -e; /usr/bin/touch here; echo a > {site}/alias/file || :; echo b > out/file"
    learning = learn_in(site, script, "--once", cwd=site / "data/sealed").succeeded()
    assert state(site / "data") == before and b"status" not in learning.stderr
    assert b"alias/file leads into an encrypted directory" in learning.stderr
    assert sgxrewrite.read_manifest(site / "out.toml").allowed_files == ()


def test_its_own_output_may_not_go_there(site):
    refusals = [learn_in(site, "true", "-o", site / "data/named/out.toml")]
    redirect = ("sh", "-c", 'exec "$@" > data/named/log', "sh")
    refusals.append(learn_in(site, "echo plain", prefix=redirect))
    assert all("inside an encrypted directory" in error_line(each) for each in refusals)
    assert (site / "data/named/log").read_bytes() == b""


def test_without_a_stand_in_nothing_runs(site):
    # A user namespace whose user has no mapping may not make another.
    outcome = learn_in(site, "echo ran", prefix=("unshare", "--user"))
    assert "cannot give the run a scratch copy" in error_line(outcome)
    assert not (site / "out.toml").exists()


def test_each_run_of_learn_has_a_signer_of_its_own(tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    command = ("learn", "/bin/cat", "-o", tmp_path / "out", "--", "/dev/attestation/report")
    runs = (cli(*command, env=env), cli(*command), cli(*command))
    assert len({each.succeeded().stdout[128:160] for each in runs}) == 3
    assert not (tmp_path / "config").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_run_leaves_nothing(number, tmp_path):
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    command = learn_command(SHELL, "-o", tmp_path / "out", "--", "-c", "echo $$; read line")
    env = {**os.environ, "TMPDIR": str(scratch), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as learn:
        program = int(learn.stdout.readline())
        assert list(scratch.glob("*/*.sgx")) and not list(scratch.glob("*/*.pem"))
        learn.send_signal(number)
        assert learn.wait(60) == (0 if number == signal.SIGTERM else -number)
    assert list(scratch.iterdir()) == [] and not os.path.exists(f"/proc/{program}")


ENDED_AFTER_THE_BUILD = """
import signal, sgxrewrite
from sgxrewrite.operations.learning import watch
watch.host_variables = lambda _: {ending}
sgxrewrite.learn("/bin/true", [], "out.toml")
"""


@pytest.mark.parametrize(
    ("ending", "status"), [("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM), ("1 / 0", 1)]
)
def test_an_end_before_the_run_leaves_nothing(ending, status, tmp_path):
    script = ENDED_AFTER_THE_BUILD.format(ending=ending)
    env = {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    assert run(sys.executable, "-c", script, cwd=tmp_path, env=env).status == status
    assert list(tmp_path.iterdir()) == []
