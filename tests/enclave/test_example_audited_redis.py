"""The audited Redis holds far more than its observer could, and its replay agrees."""

import json
import os
import re
import shutil

import pytest

import sgxrewrite
from support import run, scratch_folder
from support.manual import follow_example
from support.witness import Witness

pytestmark = pytest.mark.corpus

# AUDITED_REDIS_MIB=4096 needs 6 GiB of memory and 9 of disk. `pytest -s` shows the sizes.
MEBIBYTES = int(os.environ.get("AUDITED_REDIS_MIB", "256"))
VALUE_SIZE = 1 << 16
TIME_LIMIT = 1800


@pytest.fixture(scope="module")
def example():
    folder = scratch_folder()
    follow_example("audited-redis", folder)
    return folder


def test_the_example_refuses_nothing(example):
    said = re.findall(r"sgxrewrite: (.*)", (example / "redis.log").read_text())
    assert [line for line in said if not re.match(r"(recording )?run 3 ", line)] == []


@pytest.mark.timeout(2 * TIME_LIMIT)
def test_a_large_redis_stands_beside_a_small_observer(example, monkeypatch):
    image, data, log, stats = (example / it for it in ("redis.sgx", "data", "large", "stats"))
    shutil.rmtree(data)
    data.mkdir()
    monkeypatch.setenv("SGXREWRITE_STATS", str(stats))
    witness = Witness()
    with witness.running("--image", image, "--allow-simulated"):
        where = {"log": log, "listen": "127.0.0.1:0", "witness": witness.url, "ca": witness.ca}
        with sgxrewrite.audit_record(image, backend="strict", **where) as recording:
            tls = ("--tls", "--insecure", "-p", recording.address.rpartition(":")[2])
            load = ("-t", "set", "-d", VALUE_SIZE, "-n", (MEBIBYTES << 20) // VALUE_SIZE + 50)
            load += ("-r", 2_000_000_000, "-c", 50, "-q")
            run("redis-benchmark", *tls, *map(str, load), timeout=TIME_LIMIT).succeeded()
            info = run("redis-cli", *tls, "info").stdout.decode()
    processes = map(json.loads, stats.read_text().splitlines())
    [observer] = [it for it in processes if it["backend"] == "strict"]
    sizes = {
        "values": int(re.search(r"db0:keys=(\d+)", info)[1]) * VALUE_SIZE,
        "memory": int(re.search(r"used_memory:(\d+)", info)[1]),
        "append-only file": next(data.rglob("*.incr.aof")).stat().st_size,
        **{part.name: part.stat().st_size for part in recording.folder.iterdir()},
        "observer": (observer["added_pages"] + observer["measured_pages"]) * 4096,
    }
    print(", ".join(f"{name}: {size / (1 << 20):,.1f} MiB" for name, size in sizes.items()))
    assert min(sizes["values"], sizes["memory"], sizes["append-only file"]) >= MEBIBYTES << 20
    assert sizes["observer"] < 64 << 20
    shutil.rmtree(data)
    assert sgxrewrite.audit_verify(image, log=log, store=witness.store).faithful
