"""A file with the bytes of measured code runs from any path, and no other file does."""

import functools
import shutil
import zipfile

import pytest

from sgxrewrite import build, inspect, read_manifest
from support import build_image, cli, compile_program, compile_text, run, run_image, scratch_folder
from support.hostile_host import lying_loader
from support.steps import LOCKED, check_steps, files, steps_image

# Each call counts, so that two loads of one library show. It is longer than one comparison's step.
LIBRARY = "int calls = 41; char ballast[300000] = {1}; int answer(void) { return ++calls; }"
PROGRAM = '#include <stdio.h>\nint main(void) { puts("42"); }'
SHOWS_ITS_PATH = """#include <unistd.h>
int main(void) { char path[999]; write(1, path, readlink("/proc/self/exe", path, 999)); }"""
RETURN_42 = b"\xb8\x2a\0\0\0\xc3\0"
PLACES = ["host", "memfd", "allowed", "encrypted", "temporary", "locked memfd"]


def copier(*flags, compiler=None):
    return compile_program("files/copied_code.c", *flags, compiler=compiler)


def library(compiler=None):
    return compile_text(LIBRARY, "-shared", "-fPIC", compiler=compiler)


@functools.cache
def machine_code():
    path = scratch_folder() / "machine-code"
    path.write_bytes(RETURN_42)
    return path


def original_for(how):
    originals = {"dlopen": library, "mmap": machine_code}
    return originals[how]() if how in originals else compile_text(PROGRAM)


@functools.cache
def image_and_folder(place):
    folder = scratch_folder()
    manifest = None if place in ("host", "memfd") else LOCKED
    if place in ("allowed", "encrypted", "temporary"):
        manifest += files(**{place: [f"{folder}/"]})
    includes = [f"--include={original_for(how)}" for how in ("dlopen", "mmap", "exec")]
    return build_image(copier(), *includes, manifest=manifest), folder


def run_copy(place, how, backend, *changed):
    image, folder = image_and_folder(place)
    copy = "memfd" if "memfd" in place else folder / "-".join((how, backend, *changed))
    return run_image(image, how, original_for(how), copy, *changed, backend=backend).succeeded()


@pytest.mark.parametrize("place", PLACES)
def test_a_copy_runs(place, backend):
    # A child cannot have a memfd that lies inside.
    ways = ["dlopen", "mmap", "exec", "fexec", *(["spawn"] if place != "locked memfd" else [])]
    for how in ways:
        outcome = run_copy(place, how, backend)
        assert (how, outcome.stdout, outcome.stderr) == (how, b"42\n", b"")


@pytest.mark.parametrize("place", PLACES)
def test_a_changed_copy_is_refused_and_its_path_is_no_advice(place):
    for how in ("dlopen", "mmap", "exec", "fexec"):
        outcome = run_copy(place, how, "sim", "changed")
        [line] = outcome.stderr.decode().splitlines()
        advice = line.partition("; ")[2]
        assert (how, outcome.stdout) == (how, b"-1\n")
        assert "--include and the file or archive" in advice
        assert "/" not in advice
        assert "insecure" not in advice


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_the_linker_maps_nothing_of_the_copy_and_tells_two_copies_apart(compiler, tmp_path):
    program, original = copier(compiler=compiler), library(compiler)
    image = build_image(program, "--include", original)
    assert run(program, "twice", original, tmp_path / "native").stdout == b"84\n"
    assert run_image(image, "twice", original, tmp_path / "twice").stdout == b"84\n"
    assert int(run(program, "maps", original, tmp_path / "seen").stdout) > 0
    assert run_image(image, "maps", original, tmp_path / "unseen").stdout == b"0\n"


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
@pytest.mark.parametrize("place", ["allowed", "temporary"])
def test_a_removed_copy_does_not_lend_its_inode_to_the_next(compiler, place, tmp_path):
    program, original = copier(compiler=compiler), library(compiler)
    assert run(program, "again", original, tmp_path / "native").stdout == b"168\n"
    manifest = LOCKED + files(**{place: [f"{tmp_path}/"]})
    image = build_image(program, "--include", original, manifest=manifest)
    assert run_image(image, "again", original, tmp_path / "copy").stdout == b"168\n"


def test_a_false_inode_does_not_put_one_library_in_anothers_place(tmp_path):
    other = compile_text("int answer(void) { return 100; }", "-shared", "-fPIC")
    manifest = LOCKED + files(allowed=[f"{tmp_path}/"])
    manifest += f'environment.fixed = {{ OTHER = "{other}" }}'
    image = build_image(copier(), "--include", library(), "--include", other, manifest=manifest)
    words = image, "beside", library(), tmp_path / "copy"
    outcome = run_image(lying_loader(), *words, env={"LIAR": "one-inode"})
    assert outcome.succeeded().stdout == b"142\n"


def test_under_musl_a_copy_that_is_only_opened_keeps_the_hosts_attributes(tmp_path):
    original = library("musl-gcc")
    image = build_image(copier(compiler="musl-gcc"), "--include", original)
    assert run_image(image, "change", original, tmp_path / "copy").stdout == b"0\n"
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("compiler", "flags", "from_the_host"),
    [("musl-gcc", (), b"42\n"), ("gcc", ("-static",), b"-1\n")],
)
def test_a_linker_in_the_c_library_gets_no_headers_of_the_hosts(compiler, flags, from_the_host):
    allowed, temporary, original = scratch_folder(), scratch_folder(), library(compiler)
    manifest = LOCKED + files(allowed=[f"{allowed}/"], temporary=[f"{temporary}/"])
    image = build_image(copier(*flags, compiler=compiler), "--include", original, manifest=manifest)
    assert run_image(image, "dlopen", original, temporary / "copy").stdout == b"42\n"
    assert run_image(image, "dlopen", original, allowed / "copy").stdout == from_the_host


@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_glibc_loads_no_library_of_the_hosts_though_it_has_no_code(flags, tmp_path):
    data = compile_text("int answer;", "-shared", "-nostdlib")
    manifest = LOCKED + files(allowed=[f"{tmp_path}/"], trusted=[data])
    image = build_image(copier(*flags), manifest=manifest)
    outcome = run_image(image, "dlopen", data, tmp_path / "copy", "changed")
    assert outcome.stdout == b"-1\n"
    assert b"refused to load code" in outcome.stderr


def test_inspect_lists_what_musls_linker_leaves_open(tmp_path):
    for compiler in ("gcc", "musl-gcc"):
        manifest = LOCKED + files(allowed=[f"{tmp_path}/"])
        info = inspect(build_image(copier(compiler=compiler), manifest=manifest))
        assert ("musl's" in " ".join(info.unprotected)) == (compiler == "musl-gcc")


def test_a_changed_copy_with_a_measured_name_is_not_passed_over_in_silence(tmp_path):
    image, _ = image_and_folder("host")
    outcome = run_image(image, "dlopen", library(), tmp_path / "libc.so.6", "changed")
    assert outcome.stdout == b"-1\n"
    assert b"no measured program or library has its bytes" in outcome.stderr


def test_a_copied_program_knows_its_own_path(tmp_path):
    original = compile_text(SHOWS_ITS_PATH)
    image = build_image(copier(), "--include", original)
    for how in ("exec", "spawn"):
        assert run_image(image, how, original, tmp_path / how).stdout == bytes(tmp_path / how)


def test_a_copy_needs_the_right_to_execute_and_may_not_be_a_script(tmp_path):
    (tmp_path / "script").write_text("#!/usr/bin/echo\n")
    (tmp_path / "script").chmod(0o755)
    shutil.copy(tmp_path / "script", tmp_path / "copied-script")
    shutil.copyfile("/usr/bin/echo", tmp_path / "plain")
    image = steps_image(None, "--include", tmp_path / "script")
    check_steps(
        image, [(("exec", tmp_path / it, "x"), "EACCES") for it in ("copied-script", "plain")]
    )


def test_what_is_no_program_gives_the_native_error(tmp_path):
    for name, text in (("empty", ""), ("included", "echo")):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    steps = [(("exec", tmp_path / it, "x"), "Exec format error") for it in ("empty", "included")]
    assert check_steps(steps_image(None, "--include", tmp_path / "included"), steps) == []


def test_under_locked_the_host_chooses_only_in_allowed_paths_and_under_new_names(tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    for path in (tmp_path / "unnamed", allowed / "true", allowed / "new"):
        shutil.copy("/usr/bin/echo", path)
    shutil.copy("/usr/lib/x86_64-linux-gnu/libz.so.1", allowed)
    includes = ["/usr/bin/echo", "/usr/bin/true", "/usr/lib/x86_64-linux-gnu/libz.so.1"]
    image = steps_image(LOCKED + files(allowed=[f"{allowed}/"]) + f"code.include = {includes}")
    steps = [(("exec", it, "x"), "EACCES") for it in (tmp_path / "unnamed", allowed / "true")]
    steps += [(("dlopen", allowed / "libz.so.1"), "loaded")]
    assert len(check_steps(image, [*steps, (("exec", allowed / "new", "ran"), "ran")])) == 2
    for each, is_listed in ((image, True), (steps_image(LOCKED), False)):
        assert ("from an allowed path" in " ".join(inspect(each).unprotected)) == is_listed


def test_an_included_file_may_be_mapped_as_code_and_a_trusted_one_may_not(backend):
    step = ("map-code", machine_code())
    included = steps_image(LOCKED, "--include", machine_code())
    assert check_steps(included, [(step, "ok")], backend=backend) == []
    assert [it.path for it in inspect(included).files if it.mappable] == [str(machine_code())]
    trusted = steps_image(LOCKED + files(trusted=[machine_code()]))
    [line] = check_steps(trusted, [(step, "EACCES")], backend=backend)
    assert line.endswith(f"--include {machine_code()}")


def test_learn_includes_the_archive_and_not_what_was_unpacked(tmp_path):
    jar, manifest = tmp_path / "native.jar", tmp_path / "learned.toml"
    with zipfile.ZipFile(jar, "w", zipfile.ZIP_STORED) as archive:
        archive.write(library(), "libanswer.so")
    source = f"""#include <dlfcn.h>\n#include <fcntl.h>\n#include <stdlib.h>\n#include <unistd.h>
    char bytes[{library().stat().st_size}], name[] = "/tmp/unpacked-XXXXXX";
    int main(void) {{
        pread(open("{jar}", O_RDONLY), bytes, sizeof bytes, {30 + len("libanswer.so")});
        usleep(20000);
        write(mkstemp(name), bytes, sizeof bytes);
        void *library = dlopen(name, RTLD_NOW);
        return unlink(name) || !library;
    }}"""
    program = compile_text(source)
    learning = cli("learn", program, "-o", manifest, cwd=tmp_path).succeeded()
    assert b"warning" not in learning.stderr
    assert "unpacked-" not in manifest.read_text()
    assert read_manifest(manifest).included_code == (str(jar),)
    build(program, tmp_path / "locked.sgx", manifest=manifest)
    assert run_image(tmp_path / "locked.sgx").succeeded().stderr == b""
