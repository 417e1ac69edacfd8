"""`audit record` and `audit observer`: how a recording starts and ends, and what it leaves."""

import contextlib
import json
import os
import re
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest

import sgxrewrite
from sgxrewrite.operations.auditing import observer_image
from support import ROOT, TIME_LIMIT, build_image, cli, compile_program, error_line, invoke
from support.manual import free_port
from support.observer import RUN, Witness, receive
from support.server_example import await_truth, started

CLEAN_ENDINGS = (signal.SIGTERM, signal.SIGINT)
MANIFEST = 'profile = "locked"\nnetwork.listen = ["127.0.0.1:7000"]\narguments.allowed = ["exit"]'


@pytest.fixture(scope="module")
def serving_witness():
    with Witness() as witness:
        yield witness


@pytest.fixture
def witness(serving_witness):
    serving_witness.forget()
    return serving_witness


@pytest.fixture
def image():
    return build_image(compile_program("echo_server.c"), manifest=MANIFEST)


@pytest.fixture
def options(witness, tmp_path):
    where = {"log": tmp_path / "log", "listen": "127.0.0.1:0"}
    return {**where, "witness": witness.url, "ca": witness.ca_file}


def words(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def connect(address, **identity):
    return sgxrewrite.connect_tls(address, allow_simulated=True, **identity)[0]


def processes_with(variable):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [path] * (variable.encode() in path.read_bytes())
    return found


@pytest.mark.corpus
def test_the_observer_is_the_same_from_any_folder_key_or_form_of_the_ca(image, witness, tmp_path):
    def built(server=image, url=witness.url, ca=witness.ca_file):
        output = tmp_path / "observer.sgx"
        return sgxrewrite.audit_observer(server, output, witness=url, ca=ca).mrenclave

    resaved = tmp_path / "ca.txt"
    resaved.write_text(f"Our CA\n{witness.ca_file.read_text() * 2}", "utf-16", newline="\r\n")
    elsewhere = {"TMPDIR": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    options = {"witness": "https://127.0.0.1:1/", "ca": resaved.name, "output": "other.sgx"}
    command = ("audit", "observer", image, "--json", *words(options))
    other = cli(*command, env=elsewhere, cwd=tmp_path, umask=0o077).succeeded()
    assert json.loads(other.stdout)["mrenclave"] == built()
    with Witness() as stranger:
        changes = (
            {},
            {"server": build_image("/bin/true", manifest=MANIFEST)},
            {"url": "https://localhost"},
        )
        assert len({built(**it) for it in (*changes, {"ca": stranger.ca_file})}) == 4


@pytest.mark.parametrize(
    "ending",
    [signal.SIGKILL, *(pytest.param(it, marks=pytest.mark.corpus) for it in CLEAN_ENDINGS)],
    ids=lambda it: it.name,
)
def test_a_signal_leaves_nothing_behind(image, witness, options, tmp_path, ending):
    observer, messages = tmp_path / "observer.sgx", tmp_path / "messages"
    sgxrewrite.audit_observer(image, observer, witness=witness.url, ca=witness.ca_file)
    command = (sys.executable, "-m", "sgxrewrite", "audit", "record", image, *words(options))
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        variables = {"SGXREWRITE_BACKEND": "sim", "PYTHONPATH": str(ROOT), "TMPDIR": temporary}
        with started(*command, log=messages, ready=b"ready on", env=variables, cwd="/") as recorder:
            address = re.findall(r"ready on (\S+)", messages.read_text())[0]
            with connect(address, image=observer) as client:
                client.sendall(b"hello")
                assert receive(client, 5) == b"hello"
                assert len(processes_with(temporary)) >= 3
                os.killpg(recorder.pid, ending)
                status = recorder.wait(TIME_LIMIT)
        await_truth(lambda: not os.listdir(temporary) and not processes_with(temporary))
    is_clean = ending != signal.SIGKILL
    assert status == (0 if is_clean else -ending)
    assert witness.commits[-1][1] or not is_clean  # the observer may be quicker than the kill
    assert ("the witness has its end" in messages.read_text()) == is_clean
    left = sorted(str(it.relative_to(options["log"])) for it in options["log"].rglob("*"))
    assert left == [f"{RUN:06}", f"{RUN:06}/advice", f"{RUN:06}/trace"]


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (b"f", "the server exited with status 9"),
        pytest.param(b"x0", None, marks=pytest.mark.corpus),
        pytest.param(b"x3", "the server exited with status 3", marks=pytest.mark.corpus),
    ],
)
def test_a_server_that_ends_is_reported(image, witness, options, message, complaint, capfd):
    recording = sgxrewrite.audit_record(image, backend="sim", **options)
    with recording, connect(recording.address, mrenclave=recording.observer_mrenclave) as client:
        assert not recording.wait(0)
        with pytest.raises(sgxrewrite.SgxRewriteError, match="another recording is writing it"):
            sgxrewrite.audit_record(image, backend="sim", **options)
        client.sendall(message)
        failure = pytest.raises(sgxrewrite.SgxRewriteError, match=complaint or ".")
        with failure if complaint else contextlib.nullcontext():
            assert recording.wait(TIME_LIMIT)
    assert ("refused" in capfd.readouterr().err) == (message == b"f")
    assert witness.commits[-1][1] == 1


@pytest.mark.corpus
def test_a_refused_commit_stops_the_server(image, witness, options):
    witness.reply = lambda count: (3, 0)
    recording = sgxrewrite.audit_record(image, backend="sim", **options)
    with recording, connect(recording.address, mrenclave=recording.observer_mrenclave) as client:
        client.sendall(b"hello")
        with pytest.raises(sgxrewrite.SgxRewriteError, match="it cannot write its store"):
            recording.wait(TIME_LIMIT)
    assert processes_with(str(recording.folder)) == []


@pytest.mark.corpus
def test_a_start_that_fails_late_says_why_and_loses_no_run(image, witness, options, tmp_path):
    with pytest.raises(sgxrewrite.SgxRewriteError, match="the server was refused"):
        sgxrewrite.audit_record(
            image, backend="sim", arguments=["x"], **options | {"log": tmp_path}
        )
    with pytest.raises(sgxrewrite.SgxRewriteError, match="status 0 before it listened"):
        sgxrewrite.audit_record(image, backend="sim", arguments=["exit"], **options)
    trace = options["log"] / f"{RUN:06}/trace"
    first = trace.read_bytes()
    with pytest.raises(sgxrewrite.SgxRewriteError, match="which the log already has"):
        sgxrewrite.audit_record(image, backend="sim", **options)
    with Witness() as stranger, pytest.raises(sgxrewrite.SgxRewriteError, match="not the CA's"):
        sgxrewrite.audit_record(image, backend="sim", **options | {"ca": stranger.ca_file})
    assert (trace.read_bytes(), os.listdir(options["log"])) == (first, [trace.parent.name])


def test_bad_input_is_refused_before_the_witness_hears_of_a_run(
    image, witness, options, tmp_path, monkeypatch
):
    def complaint(server=image, **changes):
        return error_line(invoke("audit", "record", server, *words(options | changes)))

    witness.key = None
    with Witness() as stranger:
        (tmp_path / "two.pem").write_text(
            witness.ca_file.read_text() + stranger.ca_file.read_text()
        )
    assert 'set profile = "locked"' in complaint(build_image("/bin/true"))
    assert "it holds 2 certificates" in complaint(ca=tmp_path / "two.pem")
    assert "no certificate" in complaint(ca=image)
    assert "only a host and a port" in complaint(witness=f"{witness.url}/path")
    assert "cannot reach the witness" in complaint(witness=f"https://127.0.0.1:{free_port()}")
    assert "cannot write the log" in complaint(log=image)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen there" in complaint(listen=f"127.0.0.1:{taken.getsockname()[1]}")
    monkeypatch.setattr(observer_image, "NATIVE_FOLDER", tmp_path)
    assert "install Debian's gcc and libssl-dev" in complaint()
    assert witness.key is None
