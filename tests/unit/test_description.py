"""No tool shows, or signs, a description that is not what the image measures."""

import dataclasses
import json

import pytest

import sgxrewrite
from sgxrewrite.image.sigstruct import Sigstruct
from sgxrewrite.manifest.policy_versions import current_version
from support import build_image, error_line, invoke
from support.forged_images import Forgery

MANIFEST = """
profile = "locked"
files = { allowed = ["/"], encrypted = ["/data/"] }
code = { insecure_unmeasured = true }
arguments = { fixed = ["a", "b"] }
environment = { fixed = { A = "b=c" } }
"""
READERS = ("inspect", "verify", "diff {}", "export --sbom {}.json", "sign --gendata {}.bin")


def with_stated(folder, **fields):
    forgery = Forgery(build_image("/bin/true", manifest=MANIFEST))
    forgery.describe(lambda description: description["policy"].update(fields))
    return forgery.write(folder / "forged.sgx")


def assert_refused_by_all(image, cause):
    for command, *options in map(str.split, READERS):
        assert cause in error_line(invoke(command, image, *(it.format(image) for it in options)))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"insecure_unmeasured_code": "false"}, "wrong type"),
        ({"insecure_unmeasured_code": [False]}, "wrong type"),
        ({"insecure_exec_outside": 0}, "wrong type"),
        ({"fixed_arguments": "ab"}, "wrong type"),
        ({"allowed_arguments": False}, "wrong type"),
        ({"encrypted_directories": [{"path": "/data/"}]}, "wrong type"),
        ({"fixed_arguments": ["a\0", "b"]}, "NUL"),
        ({"fixed_environment": {"A=b": "c"}}, "="),
        ({"insecure_unmeasured_code": False}, "not the measured one"),
    ],
)
def test_a_statement_that_only_compiles_alike_is_refused(fields, cause, tmp_path):
    assert_refused_by_all(with_stated(tmp_path, **fields), cause)


@pytest.mark.parametrize("field", sorted(current_version().fields))
def test_every_field_has_a_type(field, tmp_path):
    assert "wrong type" in error_line(invoke("inspect", with_stated(tmp_path, **{field: 0.5})))


def test_a_path_is_shown_as_it_is_measured(tmp_path):
    forged = with_stated(tmp_path, allowed_files=["/var/log/../../"])
    assert sgxrewrite.inspect(forged).settings()["files.allowed"] == ["/"]


def test_a_policy_is_read_whole_from_a_split_segment(tmp_path):
    image = build_image("/bin/true", manifest=f'[arguments]\nfixed = ["{"a" * 9000}"]')
    forgery = Forgery(image)
    forgery.split_every_segment()
    assert sgxrewrite.diff(image, forgery.write(tmp_path / "split.sgx")).differences == ()


def test_diff_reports_no_order_that_is_not_measured():
    one, other = (
        build_image("/bin/true", manifest=f"files.allowed = {paths}\narguments.fixed = {paths}")
        for paths in (["/a", "/b"], ["/b", "/a"])
    )
    assert [it.subject for it in sgxrewrite.diff(one, other).differences] == ["arguments.fixed"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: it.update(sgxrewrite=1), "wrong type"),
        (lambda it: it.update(sgxrewrite="0.1.0, audited"), "names no release"),
        (lambda it: it.update(more=""), "wrong type"),
        (lambda it: it["details"].update(size=str(it["details"]["size"])), "wrong type"),
    ],
)
def test_the_rest_of_the_description_has_one_form(change, cause, tmp_path):
    forgery = Forgery(build_image("/bin/true"))
    forgery.describe(change)
    assert_refused_by_all(forgery.write(tmp_path / "forged.sgx"), cause)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(b'"program"', b"123456789", "wrong type"), (b"/true", b"/trux", "not about the measured")],
)
def test_the_notes_are_about_the_measured_files(old, new, cause, tmp_path):
    forgery = Forgery(build_image("/bin/true"))
    forgery.edit_notes(lambda notes: notes.replace(old, new))
    assert cause in error_line(invoke("inspect", forgery.write(tmp_path / "forged.sgx")))


@pytest.mark.parametrize(
    ("options", "claim", "cause"),
    [
        (("--debug",), {"debug": False}, "signature is wrong"),
        ((), {"version": 9}, "signature is wrong"),
        (("--unsigned",), {"locked": True}, "says that it is locked"),
    ],
)
def test_a_sigstruct_cannot_claim_more_than_is_so(options, claim, cause, tmp_path):
    forgery = Forgery(build_image("/bin/true", *options))
    sigstruct = Sigstruct.decode(forgery.tables["sigstruct"])
    identity = dataclasses.replace(sigstruct.identity, **claim)
    forgery.tables["sigstruct"] = dataclasses.replace(sigstruct, identity=identity).encode()
    assert_refused_by_all(forgery.write(tmp_path / "forged.sgx"), cause)


def test_an_insecure_key_is_not_shown_as_locked(tmp_path):
    image = build_image("/bin/true", manifest=MANIFEST)
    assert b"profile locked but insecure" in invoke("inspect", image).succeeded().stdout
    [bill] = sgxrewrite.export(image, sbom=tmp_path / "bill")
    properties = json.loads(bill.read_text())["metadata"]["properties"]
    assert {"name": "sgxrewrite:profile", "value": "open"} in properties
