"""The inference example shows its host neither the model nor a request."""

import contextlib
import http.client
import json
import os
import signal
import struct
import sys
import tomllib

import pytest

import sgxrewrite
from support import ROOT, TIME_LIMIT, scratch_folder
from support.listener import Listener
from support.server_example import ServerExample, started

pytestmark = [pytest.mark.corpus, pytest.mark.timeout(1200)]

MODEL = (b"the owner's trade secret", struct.pack("<3f", 0.5, -1.25, 2.0))
PATIENT = "a-private-patient"
CASE = {"patient": PATIENT, "features": [1, 2, 0.5]}
RISK = 0.269  # 1 / (1 + e)


@pytest.fixture(scope="module")
def example():
    return ServerExample("inference-service", "service", b"Booting worker")


def curl(example, route, *options):
    command = ("curl", "-sS", "--fail", "--cacert", "server.pem", "--capath", "/dev/null", *options)
    return json.loads(example.run(*command, f"https://{example.address}{route}").succeeded().stdout)


def assert_survey_works(example):
    """It imports modules and a codec late, and is large enough that Flask spools it to /tmp."""
    rows = f"{PATIENT} \N{EURO SIGN},1,2,0.5\r\n" * 30_000
    (example.folder / "cases.csv").write_bytes(rows.encode("cp1252"))
    answer = curl(example, "/survey", "--form", "cases=@cases.csv")
    assert answer == {"cases": 30_000, "median": RISK}


def answers_of_two_workers(example):
    """A worker serves one connection at a time, so two that are open at once reach both."""
    with contextlib.ExitStack() as stack:
        clients = [http.client.HTTPConnection(example.address) for _ in range(2)]
        for client in clients:
            stack.callback(client.close)
            client.sock, _ = sgxrewrite.connect_tls(
                example.address, image=example.image, allow_simulated=True, timeout=TIME_LIMIT
            )
        for client in clients:
            client.request(
                "POST", "/predict", json.dumps(CASE), {"Content-Type": "application/json"}
            )
        return [json.load(client.getresponse()) for client in clients]


def test_it_takes_five_commands_and_twenty_lines(example):
    page = (ROOT / "examples/inference-service/README.md").read_text()
    commands = page.partition("## Five commands")[2].partition("\n## ")[0].splitlines()
    assert sum(line.startswith("$ ") and "# wait" not in line for line in commands) == 5
    assert len(example.manifest.read_text().splitlines()) <= 20


def test_both_workers_answer_and_the_host_learns_nothing(example, backend):
    secrets = (*MODEL, example.secret("model/key"), b"PRIVATE KEY-----", PATIENT.encode())
    listener = Listener(example.ready, *secrets)
    model = example.folder / "model"
    with example.serving(listener.copy_of(example.image), backend) as server:
        answers = answers_of_two_workers(example)
        assert [(it["patient"], it["risk"]) for it in answers] == [(PATIENT, RISK)] * 2
        assert {it["worker"] for it in answers} == listener.processes() - {server.pid}
        assert answers[0]["worker"] != answers[1]["worker"]
        os.kill(killed := answers[0]["worker"], signal.SIGKILL)
        answers = answers_of_two_workers(example)  # its successor has the keys, with no broker
        assert [it["risk"] for it in answers if it["worker"] != killed] == [RISK] * 2
        example.verify()
        assert_survey_works(example)
        example.assert_host_heard_only_the_log(listener, model)
        server.terminate()
        assert server.wait(TIME_LIMIT) == 0
    example.assert_host_heard_only_the_log(listener, model)
    assert "sgxrewrite:" not in example.log.read_text()
    assert not list(example.temporary.iterdir())
    assert not [it for it in secrets[:3] if it in example.image.read_bytes()]


def test_a_learned_manifest_covers_requests_that_learning_never_saw(example):
    """As the guide says: learn with a plain stand-in. The listener then hears that model."""
    folder, plain = scratch_folder(), example.folder / "plain"
    start, draft, image = folder / "start.toml", folder / "draft.toml", folder / "draft.sgx"
    settings = example.manifest.read_text().partition("[files]")[0].replace("/model/", "/plain/")
    lines = [
        it for it in settings.splitlines() if not it.startswith(("code", "network", "signals"))
    ]
    start.write_text("\n".join([*lines, f'[files]\nallowed = ["{plain}/"]\ntemporary = ["/tmp/"]']))
    variables = {"PYTHONPATH": str(ROOT), "SGXREWRITE_BACKEND": "sim"}
    options = {"log": example.log, "ready": example.ready, "env": variables, "cwd": example.folder}
    learn = ("learn", "--root", "service.tar", "--manifest", start, "-o", draft)
    with started(sys.executable, "-m", "sgxrewrite", *learn, **options) as learning:
        assert curl(example, "/predict", "--insecure", "--json", json.dumps(CASE))["risk"] == RISK
        learning.terminate()
        assert learning.wait(5 * TIME_LIMIT) == 0, example.log.read_text()
    assert len(draft.read_text().splitlines()) < 40
    assert "connect" not in tomllib.loads(draft.read_text())["network"]

    sgxrewrite.build(None, image, root=example.folder / "service.tar", manifest=draft)
    listener = Listener(*MODEL, PATIENT.encode())
    with started(listener.copy_of(image), **options):
        saved = example.folder / "server.pem"
        sgxrewrite.verify_tls(example.address, image=image, allow_simulated=True, save=saved)
        assert_survey_works(example)
        assert set(listener.places()) == set(MODEL)
    assert "sgxrewrite:" not in example.log.read_text()
