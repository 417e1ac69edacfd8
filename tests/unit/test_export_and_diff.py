import hashlib
import json
import os
from pathlib import Path

import pytest

import sgxrewrite
from support import build_image, compile_text, invoke, run
from support.image_sample import SAMPLE


def differences(first, second):
    report = json.loads(invoke("diff", first, second, "--json").succeeded().stdout)
    return [(each["kind"], each["subject"], each["measured"]) for each in report["differences"]]


def test_exported_code_shows_the_patches(tmp_path):
    program = compile_text("int main(void) {}", "-static")
    image = build_image(program)
    invoke("export", image, "--elf", tmp_path).succeeded()

    def count(word, *command):
        before, after = (
            run(*command, each) for each in (program, tmp_path / program.relative_to("/"))
        )
        return after.succeeded().stdout.count(word) - before.stdout.count(word)

    assert count(b" LOAD ", "readelf", "-l") == 1
    assert count(b"\tjmp ", "objdump", "-d") >= sgxrewrite.inspect(image).sites.patched > 50


def test_export_needs_a_part():
    assert invoke("export", SAMPLE).status == 2


def test_export_writes_into_a_pipe_and_leaves_it_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        sgxrewrite.export(SAMPLE, sigstruct=tmp_path / "pipe")
        assert len(reader.read()) == 1808
    assert (tmp_path / "pipe").is_fifo()


def test_the_sbom_names_each_file_by_its_plain_hash(tmp_path):
    image = build_image("/bin/true")
    invoke("export", image, "--sbom", tmp_path / "sbom").succeeded()
    bill = json.loads((tmp_path / "sbom").read_text())
    assert (bill["bomFormat"], bill["specVersion"]) == ("CycloneDX", "1.6")
    hashes = {each["name"]: each["hashes"][0]["content"] for each in bill["components"]}
    code = [file.path for file in sgxrewrite.inspect(image).files if file.code]
    assert len(code) >= 3
    for path in code:
        assert hashes[path] == hashlib.sha256(Path(path).read_bytes()).hexdigest()
    application = bill["metadata"]["component"]
    assert application["hashes"][0]["content"] == hashlib.sha256(image.read_bytes()).hexdigest()


@pytest.mark.parametrize("options", [(), ("--debug",)])
def test_the_sbom_of_a_locked_image_says_if_it_is_a_debug_enclave(options, tmp_path):
    image = build_image("/bin/true", *options, manifest='profile = "locked"')
    [path] = sgxrewrite.export(image, sbom=tmp_path / "sbom")
    names = {each["name"] for each in json.loads(path.read_text())["metadata"]["properties"]}
    assert ("sgxrewrite:debug" in names) == bool(options)


def test_diff_of_equal_images():
    image = build_image("/bin/true")
    assert differences(image, image) == []
    assert b"same MRENCLAVE" in invoke("diff", image, image, "--exit-code").succeeded().stdout


def test_diff_names_the_file(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for name, files in (("a", {"changed": "1", "same": "1"}), ("b", {"changed": "2", "new": "1"})):
        for file, text in files.items():
            (data / file).write_text(text)
        sgxrewrite.build("/bin/true", tmp_path / name, include=[data])
    outcome = invoke("diff", tmp_path / "a", tmp_path / "b", "--exit-code")
    assert outcome.status == 3
    assert outcome.stdout.decode().splitlines()[1:] == [
        f"  file {data}/changed: the content differs",
        f"  file {data}/new: only in {tmp_path}/b",
    ]


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        ("memory.shared = false", ("setting", "memory.shared", True)),
        ("threads.limit = 9", ("setting", "threads.limit", True)),
        ("application.version = 9", ("signature", "version", False)),
    ],
)
def test_diff_names_the_setting(manifest, expected):
    other = build_image("/bin/true", manifest=manifest)
    assert differences(build_image("/bin/true"), other) == [expected]


def test_diff_names_the_runtime():
    assert differences(build_image("/bin/true"), SAMPLE)[0] == ("runtime", "version", True)
