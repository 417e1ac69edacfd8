"""Each version of the compiled policy keeps its bytes, so that released images stay readable."""

import dataclasses
import hashlib
import struct

import pytest

from sgxrewrite import Manifest, inspect, parse_manifest, verify
from sgxrewrite.manifest import policy_compiler
from sgxrewrite.manifest.policy_versions import VERSIONS, current_version
from sgxrewrite.support import abi
from support import error_line, invoke, resealed
from support.image_sample import SAMPLE, write_sample

# The SHA-256 of what release 0.1.0 compiles. Never change one: add a version.
VERSION_1 = {
    "open": "23b2f72daa2e1ba8beaeccf650a312e74ee4377e930f6306fbef08cc4fe5a3f3",
    "locked": "fc2d80f100c5ad933e7e9b747b18704133123b6b115803061bc4dd84c248a0e7",
    "switches": "27d22c759b1519ae4eea9065a48be837e088d6433386f2d5b5ce337bbd6ebf8b",
    "everything": "4546655e3a0f6dc7f3eb64e8aa1533379737dfa63c4abd01bf478cf052837ec4",
    "learning": "cb79812b74de046159cea5ef34c955b8f5c0a09e93aadd717402d0927b126db2",
}
MANIFESTS = {
    "open": "",
    "locked": 'profile = "locked"',
    "switches": """
        code = { generated = false, insecure_unmeasured = true, insecure_exec_outside = true }
        memory = { shared = false }
        network = { connect = false }
        arguments = { allowed = false }
    """,
    "everything": """
        profile = "locked"
        working_directory = "/srv/app"
        application = { name = "caf\u00e9" }
        arguments = { fixed = ["--port", "80", ""], allowed = ["-v", "--log=*"] }
        environment = { fixed = { TZ = "UTC", LANG = "C" }, allowed = ["TERM", "LC_*"] }
        signals = { allowed = ["SIGTERM", "SIGHUP", "SIG64"] }
        syscalls = { denied = ["read", "ptrace", "clone3"] }
        [files]
        allowed = ["/var/log/", "/lib/x", "/", "/usr/lib/same/"]
        absent = ["/etc/absent", "/lib/same/"]
        encrypted = [
            "/data/", { path = "/mine/", key = "mrenclave" }, { path = "/lib/up/", key = "model" }
        ]
        [network]
        connect = ["10.0.0.0/8:*", "[::1]:8000-8099", "unix:/run/app.sock", "netlink"]
        listen = ["*:53", "127.0.0.1:80", "unix:@abstract*"]
    """,
}
LINKS = {"/lib": "usr/lib", "/usr/lib/up": "../share"}


def sample_manifest(name):
    if name == "learning":
        return dataclasses.replace(sample_manifest("locked"), learning_log="/tmp/log")
    return parse_manifest(MANIFESTS[name])


def become_a_later_release(patch):
    """One whose policy has a further member, and a further flag that is always set."""
    current, number, flags = current_version(), abi.MANIFEST_VERSION + 1, policy_compiler._flags
    patch.setattr(abi, "POLICY", struct.Struct(abi.POLICY.format + "8x"))
    patch.setattr(policy_compiler, "_flags", lambda each: flags(each) | 1 << current.flag_count)
    later = current._replace(header_size=abi.POLICY.size, flag_count=current.flag_count + 1)
    patch.setitem(VERSIONS, number, later)
    patch.setattr(abi, "MANIFEST_VERSION", number)


@pytest.mark.parametrize("is_later", [False, True], ids=["today", "later"])
@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_compiles_to_the_released_bytes(name, is_later, monkeypatch):
    if is_later:
        become_a_later_release(monkeypatch)
    policy = policy_compiler.compile_policy(sample_manifest(name), "/a", LINKS, VERSIONS[1])
    assert hashlib.sha256(policy).hexdigest() == VERSION_1[name]


def test_the_current_version_has_every_member_and_flag():
    """If this fails, add a version; see sgxrewrite/manifest/policy_versions.py."""
    flags = [it for name, it in vars(abi).items() if name.startswith("POLICY_") and type(it) is int]
    assert current_version().header_size == abi.POLICY.size
    assert sorted(flags) == [1 << bit for bit in range(current_version().flag_count)]


def test_every_field_of_a_manifest_is_measured_somewhere():
    in_catalog = {"trusted_files", "keep_file_times", "included_code"}
    in_sigstruct = {"product_id", "version"}
    in_manifest = {
        "address_space",
        "memory_limit",
        "thread_limit",
        "sgx1_heap_size",
        "sgx1_threads",
    }
    fields = {field.name for field in dataclasses.fields(Manifest) if field.compare}
    rest = fields - in_catalog - in_sigstruct - in_manifest
    assert rest == current_version().fields


def test_a_later_release_reads_both_versions(tmp_path, monkeypatch):
    become_a_later_release(monkeypatch)
    write_sample(tmp_path / "later.sgx")
    released, later = verify(SAMPLE), verify(tmp_path / "later.sgx")
    assert released.mrenclave != later.mrenclave
    # Version 1 had no way to refuse these, and left the working directory to the host.
    earlier = {"syscalls": {"allowed": True, "denied": []}, "working_directory": None}
    assert released.policy == later.policy | earlier


@pytest.mark.parametrize("command", ["inspect", "verify"])
def test_a_later_version_is_not_called_damage(command, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        become_a_later_release(patch)
        write_sample(tmp_path / "later.sgx")
    line = error_line(invoke(command, tmp_path / "later.sgx"))
    assert "made by a newer release" in line and "upgrade" in line and "damaged" not in line


def test_a_changed_version_number_is_damage(tmp_path):
    data = SAMPLE.read_bytes()
    start = bytes([1, 0, 0, 0, 0, 0, 0, 0]) + abi.WORD.pack(16 << 40)
    assert data.count(start) == 1
    (tmp_path / "image").write_bytes(resealed(data.replace(start, b"\x63" + start[1:])))
    assert "do not match its MRENCLAVE" in error_line(invoke("verify", tmp_path / "image"))


def test_an_image_cannot_state_a_setting_that_its_version_does_not_compile(monkeypatch):
    assert inspect(SAMPLE).settings()["files.allowed"] == ["/var/log/"]
    without = VERSIONS[1]._replace(fields=VERSIONS[1].fields - {"allowed_files"})
    monkeypatch.setitem(VERSIONS, 1, without)
    assert "a setting that is not measured" in error_line(invoke("inspect", SAMPLE))
