"""What goes wrong for honest users of an audit: each gets its remedy, and none spoils the audit."""

import os
import re
import shutil
import signal
import subprocess
import sys
import types

import pytest

import sgxrewrite
from support import ROOT, TIME_LIMIT, build_image, error_line, invoke, run, scratch_folder
from support.auditing import NOTES_MANIFEST, Audit, Client, ask, notes_image
from support.server_example import await_truth, started
from support.witness import Witness

SLIP = b"before you blame the host"


@pytest.fixture
def audit():
    with Audit(*notes_image()) as it:
        yield it


def recorder(audit, messages, *launcher):
    where = ("--log", audit.evidence.log, "--witness", audit.witness.url, "--ca", audit.witness.ca)
    command = ("audit", "record", audit.evidence.image, "--listen", "127.0.0.1:0", *where)
    variables = {"SGXREWRITE_BACKEND": "sim", "PYTHONPATH": str(ROOT)}
    words = (*launcher, sys.executable, "-m", "sgxrewrite", *command)
    return started(*words, log=messages, ready=b"ready on", env=variables, cwd="/")


def announced(messages):
    return types.SimpleNamespace(address=re.findall(r"ready on (\S+)", messages.read_text())[0])


def test_an_image_that_cannot_be_audited_gets_no_witness_and_no_observer(tmp_path):
    witness, image = Witness(), build_image("/bin/true")
    owner = ("--witness", "https://127.0.0.1:1", "--ca", witness.ca, "-o", tmp_path / "observer")
    for command in ((*witness.arguments(), "--image", image), ("audit", "observer", image, *owner)):
        assert "it cannot be audited: it is not locked" in error_line(invoke(*command))


@pytest.mark.corpus
def test_a_start_with_the_wrong_log_leaves_no_gap(audit):
    right = audit.evidence.log
    (old := scratch_folder() / "000001").mkdir()
    for log, complaint in ((audit.data / "log", "keep the log elsewhere"), (old.parent, "new log")):
        audit.evidence.log = log
        with pytest.raises(sgxrewrite.SgxRewriteError, match=complaint):
            audit.record()
    audit.evidence.log = right
    with audit.record() as recording:
        ask(recording, "set a 1")
    assert recording.folder.stat().st_mode & 0o077 == 0
    assert audit.evidence.verify().alarm is None


@pytest.mark.corpus
def test_an_alarm_that_the_owner_may_have_caused_says_what_to_check(audit):
    (audit.data / "journal").write_text("a apple\n")
    with audit.record() as recording:
        ask(recording, "get a")
    other = ("audit", "verify", notes_image('-DGOT="was"')[0], *audit.evidence.arguments()[3:])
    for words, subject in (
        (audit.evidence.arguments(), b"--state"),
        ((*audit.evidence.arguments(), "--log", recording.folder), b"--log"),
        (other, b"IMAGE"),
    ):
        outcome = invoke(*words)
        assert outcome.status == 1
        assert SLIP + b", check that " + subject in outcome.stderr


@pytest.mark.corpus
def test_a_run_outlasts_a_restart_of_the_witness(audit):
    with audit.record() as recording, Client(recording) as client:
        client.ask("set a 1")
        audit.close()
        client.link.sendall(b"set a 2\n")
        with audit.witness.running("--image", audit.evidence.image, "--allow-simulated"):
            assert client.lines.readline() == b"change 2\n"
            recording.stop()
    assert [(it.ended, it.requests) for it in audit.evidence.verify().runs] == [(True, 2)]


@pytest.mark.corpus
def test_a_second_ctrl_c_does_not_wait_for_a_lost_witness(audit, tmp_path):
    messages = tmp_path / "messages"
    with recorder(audit, messages) as process:
        ask(announced(messages), "set a 1")
        audit.close()
        process.send_signal(signal.SIGINT)
        await_truth(lambda: "Ctrl-C again" in messages.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(TIME_LIMIT) == 1
    assert messages.read_text().splitlines()[-1].startswith("sgxrewrite: run 1: it was cut off")
    assert [(it.ended, it.requests) for it in audit.evidence.verify().runs] == [(False, 1)]


@pytest.mark.corpus
def test_a_full_disk_ends_the_run_and_its_log_verifies(audit, tmp_path):
    """The small disk exists only for the recorder, whose shell then copies the log out."""
    log, messages = audit.evidence.log, tmp_path / "messages"
    script = (
        'mount -t tmpfs -o size=4400k none "$0" && { "$@"; s=$?; cp -a "$0" "$0.copy"; exit $s; }'
    )
    with recorder(audit, messages, "unshare", "-rm", "sh", "-c", script, log) as process:
        answered = 0
        with Client(announced(messages)) as client, pytest.raises(OSError):
            while client.ask(f"set a {answered:040}"):
                answered += 1
        assert process.wait(TIME_LIMIT) == 1
    assert "No space left on device); give the log a disk with room" in messages.read_text()
    audit.evidence.log = log.with_suffix(".copy")
    assert audit.evidence.verify().runs[0].requests >= answered > 100


@pytest.mark.corpus
def test_a_server_from_a_container(tmp_path):
    root, data = tmp_path / "the root", tmp_path / "the data"
    (root / "bin").mkdir(parents=True)
    data.mkdir()
    source = ROOT / "tests/support/programs/notes_server.c"
    run("gcc", "-std=gnu2x", "-pthread", source, "-o", root / "bin/notes").succeeded()
    for library in re.findall(rb"/\S+", subprocess.check_output(["ldd", root / "bin/notes"])):
        copy = root / os.fsdecode(library).lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    archive = shutil.make_archive(tmp_path / "root", "tar", root)
    (tmp_path / "notes.toml").write_text(NOTES_MANIFEST.format(data=data))
    image = tmp_path / "the image.sgx"
    sgxrewrite.build("/bin/notes", image, root=archive, manifest=tmp_path / "notes.toml")
    with Audit(image, data) as audit, audit.record() as recording:
        assert ask(recording, "set a 1", "get a")[1] == "is 1"
    assert audit.evidence.verify().runs[0].requests == 2
