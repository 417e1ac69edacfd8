"""Whatever users stored with release a6f6579 still verifies, opens and runs."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

import sgxrewrite
from support import cli, compile_program, error_line, invoke, run_image
from support.released import HOST, KEY, MANIFEST, SAMPLES, released_host, unpack

IMAGES = ["ledger", "unsigned", "sgx1-debug", "batch/ledger"]
CONFIGURATION = b"currency = cowries\n"
RATES = b"".join(b"%d\n" % number for number in range(1, 2001))
WRITTEN = b"first\n".ljust(130 * 4096, b"\0") + b"last\n"
PROVIDE_KEY = ("key", "/dev/attestation/keys/team")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Each test works in a fresh copy of the samples, with the date that they were signed on."""
    monkeypatch.chdir(unpack(tmp_path))
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")


@pytest.fixture
def host(stored):
    with released_host("host"):
        yield


def released_answer(name):
    return json.loads(Path("answers", f"{name.replace('/', '-')}.json").read_text())


def answer(*command):
    return json.loads(invoke(*command, "--json").succeeded().stdout)


def without_new_fields(today, released):
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: without_new_fields(today[key], released[key]) for key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_new_fields, today, released))
    return today


def assert_as_released(today, released):
    assert without_new_fields(today, released) == released


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def ledger(image, *steps, **options):
    """What the steps print, after the line that the manifest's fixed arguments ask for."""
    outcome = run_image(Path(image).absolute(), *steps, **options).succeeded()
    assert outcome.stdout.startswith(b"fixed\n")
    return outcome.stdout.removeprefix(b"fixed\n")


def build_today(*options, manifest=MANIFEST):
    source = ("/bin/ledger", "--root", "root", "--manifest", manifest)
    return answer("build", *source, "-o", "today.sgx", *options)


@pytest.mark.parametrize("name", IMAGES)
def test_inspect_says_what_the_release_said(name):
    today, released = answer("inspect", f"{name}.sgx"), released_answer(f"inspect-{name}")
    # The release did not list all that it left to the host.
    assert set(released.pop("unprotected")) < set(today["unprotected"])
    assert any("queues, semaphores, keyrings" in line for line in today["unprotected"])
    assert any(line.startswith("memfds") for line in today["unprotected"])
    assert_as_released(today, released)


@pytest.mark.parametrize("name", IMAGES)
def test_an_image_verifies_with_its_released_identity(name):
    released = released_answer(f"inspect-{name}")
    identity = {key: released[key] for key in ("mrenclave", "mrsigner", "loader_sha256")}
    allowed = {"allow_unsigned": name == "unsigned", "allow_debug": released["debug"]}
    assert sgxrewrite.verify(f"{name}.sgx", **identity, **allowed).program == "/bin/ledger"
    assert sgxrewrite.verify(f"{name}.sgx", **allowed).mrenclave == released["mrenclave"]


def test_damage_to_a_released_store_is_noticed():
    files = released_answer("inspect-batch/ledger")["files"]
    [root] = [each["hash_root"] for each in files if each["path"] == "/bin/clerk"]
    blob = Path("batch/store", root)
    blob.write_bytes(blob.read_bytes().replace(b"clerk", b"thief"))
    assert "/bin/clerk" in error_line(invoke("verify", "batch/ledger.sgx"))


@pytest.mark.parametrize("name", ["sgx1-debug", "batch/ledger"])
def test_diff_says_what_the_release_said(name):
    assert_as_released(answer("diff", "ledger.sgx", f"{name}.sgx"), released_answer(f"diff-{name}"))


def test_export_writes_what_the_release_wrote():
    Path("export").mkdir()
    parts = {part: Path("export", part) for part in ("sgxs", "sigstruct", "elf")}
    sgxrewrite.export("ledger.sgx", **parts, sbom="sbom.json")
    assert contents("export") == contents("answers/export")
    released = released_answer("sbom")
    del released["metadata"]["tools"]  # the release that exports
    assert_as_released(json.loads(Path("sbom.json").read_text()), released)


def test_a_released_quote_matches_its_image():
    today = answer("verify-quote", "quote.bin", "--image", "ledger.sgx", "--allow-simulated")
    assert_as_released(today, released_answer("verify-quote"))


@pytest.mark.parametrize(
    "means",
    [("--key", KEY), ("--signature", "signature.bin", "--public-key", "public.pem")],
    ids=["key", "signature"],
)
def test_signing_an_unsigned_image_gives_the_released_bytes(means):
    invoke("sign", "unsigned.sgx", *means).succeeded()
    assert Path("unsigned.sgx").read_bytes() == Path("ledger.sgx").read_bytes()


def test_the_signing_material_is_the_released_one():
    invoke("sign", "unsigned.sgx", "--gendata", "today.bin").succeeded()
    assert Path("today.bin").read_bytes() == Path("signing-material.bin").read_bytes()


@pytest.mark.parametrize("name", ["ledger", "batch/ledger"])
def test_an_image_signed_anew_keeps_its_measurement_and_runs(name, host):
    released = released_answer(f"inspect-{name}")
    invoke("sign", f"{name}.sgx").succeeded()
    verified = answer("verify", f"{name}.sgx", "--mrenclave", released["mrenclave"])
    assert verified["mrsigner"] != released["mrsigner"]
    assert run_image(f"./{name}.sgx", "say", "note").succeeded().stdout.endswith(b"note\n")


@pytest.mark.parametrize("name", ["ledger", "sgx1-debug"])
def test_an_image_runs(name, host, backend):
    command = ("run", "--backend", backend, f"{name}.sgx", "cat", "/etc/ledger.conf")
    assert cli(*command).succeeded().stdout == b"fixed\n" + CONFIGURATION


def test_an_image_runs_under_todays_loader_for_intels_libraries(host, backend):
    """That loader is not in the image, so it must still speak to the released runtime."""
    library = compile_program("enclave_common_stand_in.c", "-shared", "-fPIC")
    env = {"SGXREWRITE_ENCLAVE_COMMON": str(library), "SGXREWRITE_STAND_IN_LOG": os.devnull}
    steps = ("cat", HOST / "signer/file", "exec", "/bin/clerk", "cat", "/etc/ledger.conf")
    outcome = cli("run", "--loader", "intel", "--backend", backend, "ledger.sgx", *steps, env=env)
    assert outcome.succeeded().stdout == b"fixed\n" + WRITTEN + CONFIGURATION


def test_the_manifest_builds_the_same_policy_and_files_today():
    today, released = build_today("--key", KEY), released_answer("inspect-ledger")
    same = ("policy", "mrsigner", "product_id", "version", "date")
    assert_as_released(today, {key: released[key] for key in same})
    differences = answer("diff", "ledger.sgx", "today.sgx")["differences"]
    changed = [each for each in differences if each["kind"] in {"setting", "file", "signature"}]
    subjects = [each["subject"] for each in changed if each["aspect"] != "patches_hash_root"]
    assert subjects == ["syscalls.allowed", "memory.address_space"]  # a closed hole, and more room


@pytest.mark.parametrize("image", ["ledger.sgx", "today.sgx"])
def test_the_manifests_rules_hold(image, host):
    build_today("--key", KEY)
    assert ledger(image, "cat", "/usr/share/ledger/latest") == RATES
    assert ledger(image, "bind", "2", "connect", "1", "put", "note", "cat", "note") == WRITTEN
    assert (HOST / "plain/note").read_bytes() == WRITTEN
    variables = ledger(image, "env", "1", env={"TZ": "CET", "LEDGER_A": "1", "OTHER": "2"})
    assert sorted(variables.split()) == [b"LEDGER_A=1", b"TZ=UTC"]
    (HOST / "unnamed").touch()
    refusals = {
        ("cat", "/etc/passwd"): errno.ENOENT,
        ("cat", HOST / "unnamed"): errno.EACCES,
        ("put", "/etc/ledger.conf"): errno.EROFS,
        ("mkdir", "notes"): errno.EPERM,
        ("bind", "3"): errno.EACCES,
        ("connect", "2"): errno.EACCES,
        ("say", "unlisted"): 125,
    }
    assert {step: run_image(f"./{image}", *step).status for step in refusals} == refusals


def test_a_learned_manifest_still_allows_its_run(host):
    root = shutil.copytree("root", HOST / "root", symlinks=True)
    sgxrewrite.build(root / "bin/ledger", "learned.sgx", manifest=SAMPLES / "learned.toml")
    steps = ("cat", root / "etc/ledger.conf", "put", "note", "bind", "1")
    outcome = run_image("./learned.sgx", *steps, "exec", root / "bin/clerk", "say", "done")
    assert (outcome.succeeded().stdout, outcome.stderr) == (CONFIGURATION + b"done\n", b"")
    assert (HOST / "plain/note").read_bytes() == WRITTEN


@pytest.mark.parametrize("folder", ["signer", "named"])
def test_todays_image_reads_and_extends_a_released_encrypted_file(folder, host, backend):
    build_today("--key", KEY)
    file = HOST / folder / "file"
    assert b"first" not in file.read_bytes()
    assert ledger("today.sgx", *PROVIDE_KEY, "cat", file, backend=backend) == WRITTEN
    ledger("today.sgx", *PROVIDE_KEY, "append", file, backend=backend)
    assert ledger("today.sgx", *PROVIDE_KEY, "cat", file, backend=backend) == WRITTEN + b"more\n"


def test_a_later_version_reads_what_is_sealed_to_the_signer(host):
    Path("later.toml").write_text(MANIFEST.read_text().replace("version = 3", "version = 4"))
    assert build_today("--key", KEY, manifest="later.toml")["version"] == 4
    assert ledger("today.sgx", "cat", HOST / "signer/file") == WRITTEN


def test_another_signer_cannot_read_it(host):
    build_today()
    assert run_image("./today.sgx", "cat", HOST / "signer/file").status == errno.EIO


def test_a_file_sealed_to_the_measurement_outlives_a_new_signature(host):
    invoke("sign", "ledger.sgx").succeeded()
    assert ledger("ledger.sgx", "cat", HOST / "mrenclave/file") == WRITTEN


def test_batch_updates_a_released_folder_and_its_old_images_still_work(backend):
    store = contents("batch/store")
    shutil.copy("batch/ledger.sgx", "batch/kept.sgx")
    Path("root/bin/clerk").rename("root/bin/auditor")
    with open("root/bin/ledger", "ab") as program:
        program.write(b"a new build")
    report = answer("batch", "/bin", "--root", "root", "-o", "batch", "--key", KEY)
    assert (report["built"], report["failed"]) == (3, 0)
    assert store.items() < contents("batch/store").items()

    released = released_answer("inspect-batch/ledger")["mrenclave"]
    assert sgxrewrite.verify("batch/kept.sgx").mrenclave == released
    assert sgxrewrite.verify("batch/ledger.sgx").mrenclave != released
    for name, other in (("kept", "clerk"), ("clerk", "books"), ("ledger", "auditor")):
        sgxrewrite.verify(f"batch/{name}.sgx")
        steps = ("exec", f"/bin/{other}", "say", name)
        outcome = run_image(f"batch/{name}.sgx", *steps, backend=backend)
        assert outcome.succeeded().stdout == f"{name}\n".encode()
