"""Each command with [shuffle]: it works, or refuses with the remedy."""

import functools
import json
import shutil

import pytest

import sgxrewrite
from sgxrewrite import Manifest, SgxRewriteError
from support import compile_text, error_line, invoke, run, run_image, scratch_folder
from support.containers import docker_archive, tar_of_tree
from support.forged_images import Forgery
from support.small_objects import LIBRARIES, make_library, make_program
from support.split_sample import environment_for, sample_library, split_sample

slow = pytest.mark.corpus
COUNTS = """
#include <stdio.h>
#include <unistd.h>
int main(void) { int i = 0; while (i < 100 && getpid()) i++; printf("%d\\n", i); }
"""


def program():
    return compile_text(COUNTS)


def shuffling(*objects):
    return Manifest(shuffled_objects=tuple(map(str, objects)), shuffle_calls=10)


@functools.cache
def image():
    path = scratch_folder() / "app.sgx"
    sgxrewrite.build(program(), path, manifest=shuffling(program()), debug=True)
    return path


def assert_shuffles(path):
    outcome = run_image(path).succeeded()
    assert outcome.stdout == b"100\n"
    assert outcome.total("shuffles") >= 5


def test_each_path_to_an_object_gives_the_same_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(program(), "app")
    (tmp_path / "alias").symlink_to("app")
    names = ["/app/app", "/app/alias", tmp_path / "app", tmp_path / "alias"]
    built = [sgxrewrite.build("app", "app.sgx", manifest=shuffling(it, it)) for it in names]
    assert len({each.mrenclave for each in built}) == 1
    assert built[-1].policy["shuffle"]["objects"] == ["/app/app"]


@slow
def test_a_library_is_found_through_merged_folders_and_links(tmp_path):
    info = sgxrewrite.build(
        "/bin/sqlite3", tmp_path / "a.sgx", manifest=shuffling("/lib/x86_64-linux-gnu/libz.so")
    )
    assert info.policy["shuffle"]["objects"] == [str((LIBRARIES / "libz.so.1").resolve())]


@slow
def test_a_name_in_a_container_is_the_containers(tmp_path):
    root = tmp_path / "root"
    make_program(root / "opt" / "real", COUNTS, "-static", compiler="musl-gcc")
    (root / "alias").symlink_to("/opt/real")
    (archive := tmp_path / "app.tar").write_bytes(docker_archive(tar_of_tree(root)))
    sgxrewrite.build("/opt/real", tmp_path / "a.sgx", root=archive, manifest=shuffling("/alias"))
    assert_shuffles(tmp_path / "a.sgx")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('shuffle.objects = ["/usr/bin/jq"]', "is not in the image; check the path"),
        ('shuffle.objects = ["/lib/libc.so"]', f'write "{LIBRARIES}/libc.so.6"'),
        ('shuffle.objects = ["/usr/lib/"]', "is a folder"),
        ('shuffle.objects = ["/etc/ld.so.cache"]', "only as data"),
        ('shuffle.objects = ["/bin/zcat"]\ncode.include = ["/bin/zcat"]', "name its interpreter"),
        ("[shuffle]\ninterval_ms = 100", ":2: shuffle.interval_ms: there is nothing to shuffle"),
        ("[shuffle]\nobjects = []\ncalls = 5", ":3: shuffle.calls: there is nothing to shuffle"),
        ('shuffle.objects = ["/a"]\ncode.insecure_unmeasured = true', ":2: code.insecure_unm"),
    ],
)
def test_refusals(text, complaint, tmp_path):
    (manifest := tmp_path / "m.toml").write_text(text)
    outcome = invoke("build", program(), "--manifest", manifest, "-o", tmp_path / "a.sgx")
    assert complaint in error_line(outcome)
    assert not (tmp_path / "a.sgx").exists()


def test_an_image_that_does_not_ask_gets_no_hook_and_the_ordinary_runtime(tmp_path):
    plain = sgxrewrite.build(program(), tmp_path / "plain.sgx", debug=True)
    assert not any(each.shuffle for each in plain.files)
    assert b" shuffle" not in invoke("inspect", plain.image).stdout
    found = {(it.kind, it.subject) for it in sgxrewrite.diff(plain.image, image()).differences}
    expected = {("runtime", "version"), ("setting", "shuffle.objects"), ("file", str(program()))}
    assert found >= expected | {("file", str(LIBRARIES / "libc.so.6"))}


def test_inspect_accounts_for_all_code():
    files = json.loads(invoke("inspect", image(), "--json").stdout)["files"]
    notes = {each["path"]: each["shuffle"] for each in files}
    own = notes[str(program())]
    assert 0 < own["moved_bytes"] == own["code_bytes"] - sum(it["size"] for it in own["pinned"])
    assert "dlsym" in notes[str(LIBRARIES / "libc.so.6")]["hooks"]
    short, long = (invoke("inspect", image(), *more).stdout for more in ((), ("--pinned",)))
    assert b": has no unwind entry" in short
    assert b" _init\n" in long and b" _init\n" not in short


@slow
def test_a_build_is_the_same_without_the_cache(tmp_path, monkeypatch):
    before = image().read_bytes()
    monkeypatch.setenv("SGXREWRITE_CACHE", str(tmp_path / "cache"))
    for _ in ("cold", "warm"):
        sgxrewrite.build(program(), tmp_path / "a.sgx", manifest=shuffling(program()), debug=True)
        assert (tmp_path / "a.sgx").read_bytes() == before


def test_sign_verify_and_export(tmp_path):
    sgxrewrite.sign(image(), signed := tmp_path / "signed.sgx")
    info = sgxrewrite.verify(signed, allow_debug=True)
    assert not any("another release" in each for each in info.warnings)
    assert_shuffles(signed)
    sgxrewrite.export(signed, elf=tmp_path / "elf", sbom=tmp_path / "sbom.json")
    assert info.runtime_sha256 in (tmp_path / "sbom.json").read_text()
    exported = tmp_path / "elf" / program().relative_to("/")
    assert b"getpid" in run("objdump", "--disassemble=main", exported).succeeded().stdout


def test_verify_notices_notes_that_deny_the_plan(tmp_path):
    files = {each.path: each for each in sgxrewrite.inspect(image()).files}
    claim = b'"moved_bytes":%d,"moved_functions":' % files[str(program())].shuffle.moved_bytes
    denial = b'"moved_bytes":0,"moved_functions":'.ljust(len(claim), b"1")
    forgery = Forgery(image())
    forgery.edit_notes(lambda notes: notes.replace(claim, denial))
    with pytest.raises(SgxRewriteError, match="contradict how"):
        sgxrewrite.verify(forgery.write(tmp_path / "forged.sgx"))


def test_gdb_refuses():
    assert "build it without [shuffle]" in error_line(invoke("gdb", image()))


@slow
def test_learn_keeps_the_table_even_for_a_library_that_it_has_yet_to_find(tmp_path):
    library = make_library(tmp_path / "libplug.so", "int plug(void) { return 0; }")
    text = f'#include <dlfcn.h>\nint main(void) {{ return !dlopen("{library}", RTLD_NOW); }}'
    loader = make_program(tmp_path / "loader", text)
    (given := tmp_path / "given.toml").write_text(
        f'profile = "locked"\n[shuffle]\nobjects = ["{library}"]\ncalls = 1\n'
    )
    sgxrewrite.learn(loader, [], output=tmp_path / "learned.toml", manifest=given)
    sgxrewrite.build(loader, tmp_path / "a.sgx", manifest=tmp_path / "learned.toml")
    assert run_image(tmp_path / "a.sgx").succeeded().total("shuffles") > 0


@slow
def test_batch(tmp_path):
    programs, manifest = [program(), "/bin/true"], shuffling(program())
    sgxrewrite.batch(programs, tmp_path)
    for _ in ("after a plain batch", "from its memory"):
        report = sgxrewrite.batch(programs, tmp_path, manifest=manifest)
        assert [each.status for each in report.programs] == ["built", "built"]
        sgxrewrite.verify(tmp_path / "program.sgx")
        assert_shuffles(tmp_path / "program.sgx")
    report = sgxrewrite.batch(programs, tmp_path, manifest=manifest, separate=True)
    [failed] = [each for each in report.programs if each.status == "failed"]
    assert failed.program == "/bin/true" and "is not in the image" in failed.reason


@slow
def test_requests_to_a_split_library_count_as_calls(tmp_path, backend):
    library = sample_library()
    folder = split_sample(
        manifest=f'[shuffle]\nobjects = ["{library}"]\ninterval_ms = 86400000\ncalls = 100\n'
    )
    text = """
        void *counter_new(int); int counter_add(void *, int);
        int main(void) {
            void *counter = counter_new(0);
            for (int i = 1; i < 3000; i++) counter_add(counter, 1);
            return counter_add(counter, 1) != 3000;
        }"""
    caller, stats = make_program(tmp_path / "caller", text, library), tmp_path / "stats"
    run(caller, env=environment_for(folder, backend) | {"SGXREWRITE_STATS": str(stats)}).succeeded()
    assert json.loads(stats.read_text())["shuffles"] >= 29
