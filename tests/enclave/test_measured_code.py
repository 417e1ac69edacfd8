"""Only the image's files run as code, on a host with other libraries or none."""

import shutil

import pytest

from support import build_image, compile_text, run_image, scratch_folder
from support.steps import LOCKED_HERE, check_steps, files, steps_image, steps_program

LIBRARY = "int answer(void) { return %d; }"
CALLER = "int answer(void); int main(void) { return answer(); }"


def library(value, compiler=None):
    return compile_text(LIBRARY % value, "-shared", "-fPIC", compiler=compiler)


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_the_linker_gets_the_images_library(compiler, backend):
    folder = scratch_folder()
    shutil.copy(library(42, compiler), folder / "libanswer.so")
    flags = (f"-L{folder}", f"-Wl,-rpath,{folder}", "-lanswer")
    image = build_image(compile_text(CALLER, *flags, compiler=compiler))
    shutil.copy(library(1, compiler), folder / "libanswer.so")
    assert run_image(image, backend=backend).status == 42
    shutil.rmtree(folder)
    assert run_image(image, backend=backend).status == 42


def test_a_file_that_the_host_lacks_is_the_images_for_every_caller():
    folder = scratch_folder()
    shutil.copy("/usr/bin/ls", folder)
    image = build_image(folder / "ls")
    shutil.rmtree(folder)
    outcome = run_image(image, "-l", folder).succeeded()
    assert (outcome.stdout.split()[-1], outcome.stderr) == (b"ls", b"")


def test_a_hosts_library_earlier_on_the_search_path_is_passed_over(tmp_path):
    shutil.copy(library(1), tmp_path / "libc.so.6")
    expected = [(("getenv", "LD_LIBRARY_PATH"), str(tmp_path))]
    assert check_steps(steps_image(), expected, env={"LD_LIBRARY_PATH": str(tmp_path)}) == []


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_the_program_reads_the_hosts_file_at_a_librarys_path(compiler, tmp_path):
    shutil.copy(library(42, compiler), tmp_path / "libanswer.so")
    flags = (f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path},--no-as-needed", "-lanswer")
    image = build_image(steps_program(*flags, compiler=compiler))
    (tmp_path / "libanswer.so").write_text("the host's")
    check_steps(image, [(("read", tmp_path / "libanswer.so"), "the host's")])


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_an_unmeasured_library_is_refused_with_the_remedy(compiler, backend):
    program, plugin = steps_program(compiler=compiler), library(2, compiler)
    expected = [(("dlopen", plugin), "not loaded"), (("map-code", plugin), "EACCES")]
    expected += [(("dlopen", "/nowhere/libmissing.so"), "not loaded")]
    [line] = check_steps(build_image(program), expected, backend=backend)
    assert line.endswith(f"--include {plugin}")
    expected = [(("dlopen", plugin), "loaded"), (("map-code", plugin), "ok")]
    assert check_steps(build_image(program, "--include", plugin), expected, backend=backend) == []


def test_a_trusted_file_is_not_code():
    image = steps_image(files(trusted=[library(2)]))
    [line] = check_steps(image, [(("dlopen", library(2)), "not loaded")])
    assert "--include" in line


def test_a_switch_lets_unmeasured_code_in():
    image = steps_image("code.insecure_unmeasured = true")
    assert check_steps(image, [(("dlopen", library(2)), "loaded")]) == []


def test_exec_is_refused_aloud_only_for_a_program_that_exists():
    expected = [(("exec", "/nowhere/echo", "x"), "ENOENT"), (("exec", "/bin/echo", "x"), "EACCES")]
    [line] = check_steps(steps_image(), expected)
    assert "--include" in line
    assert line.endswith("/bin/echo")
    image = steps_image('code.include = ["/usr/bin/echo"]')
    check_steps(image, [(("exec", "/bin/echo", "inside"), "inside")])


def test_a_link_made_after_the_build_leads_to_measured_code_only_under_open(tmp_path):
    (tmp_path / "script").write_text("#!/usr/bin/echo\n")
    (tmp_path / "script").chmod(0o755)
    targets = {"a": library(2), "b": tmp_path / "script", "c": "/usr/bin/echo"}
    manifest = f"code.include = {[str(each) for each in targets.values()]}"
    for name, target in targets.items():
        (tmp_path / name).symlink_to(target)
    steps = [("dlopen", "./a"), ("exec", "b", "x"), ("exec", "c", "ran")]
    for start, answers in (
        ("", ["loaded", "EACCES", "ran"]),
        (LOCKED_HERE, ["not loaded", "EACCES", "EACCES"]),
    ):
        check_steps(
            steps_image(start + manifest), list(zip(steps, answers, strict=True)), cwd=tmp_path
        )
