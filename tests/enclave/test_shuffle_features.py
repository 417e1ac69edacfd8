"""Programs give their native results while their code moves."""

import functools
import json
import re
import shutil

import pytest

import sgxrewrite
from support import (
    PROGRAMS,
    assert_same_as_native,
    build_image,
    compile_program,
    run,
    scratch_folder,
)
from support.small_objects import LIBRARIES, symbols

SOURCES = PROGRAMS / "shuffle"
CASES = re.findall(r"(?m)^CASE\((\w+)\)", (SOURCES / "features.c").read_text())
CASES.remove("own_coroutines")  # its code would make every case scan all memory
NEEDS_GLIBC = {"origin", "backtrace", "makecontext"}
NEEDS_LINKER = {"dlclose", "all_at_once", "callers_of_dl", "origin", "backtrace"}
SYSTEM_LIBRARIES = [LIBRARIES / it for it in ("libc.so.6", "libgcc_s.so.1")]
slow = pytest.mark.corpus


@functools.cache
def plugins(compiler):
    """The second lies where only the first one's search path leads."""
    folder = scratch_folder()
    first, second = folder / "libplugin.so", folder / "more" / "libsibling.so"
    second.parent.mkdir()
    command = (compiler, "-O2", "-shared", "-fPIC", SOURCES / "plugin.c", "-o")
    run(*command, first, "-Wl,-rpath,$ORIGIN/more").succeeded()
    run(*command, second, "-DNEXT").succeeded()
    return first, second


def features(*flags, compiler="gcc"):
    usual = ("-O2", "-w", "-pthread", f'-DPLUGIN="{plugins(compiler)[0]}"')
    return compile_program("shuffle/features.c", *usual, *flags, compiler=compiler)


def manifest(*objects, included=(), interval_ms=1):
    shuffled, included = ([str(it) for it in each] for each in ((*objects, *included), included))
    return (
        f"code.include = {json.dumps(included)}\n"
        f"[shuffle]\nobjects = {json.dumps(shuffled)}\ninterval_ms = {interval_ms}\ncalls = 40\n"
    )


@functools.cache
def shuffled_files(program, text):
    files = sgxrewrite.inspect(build_image(program, manifest=text)).files
    return {each.path: each.shuffle for each in files if each.shuffle}


def check(program, *arguments, backend, text, may_stay=()):
    """Also that the functions under test did move, and more than once."""
    outcome = assert_same_as_native(program, *arguments, backend=backend, manifest=text).succeeded()
    assert outcome.stdout and outcome.total("shuffles") >= 3
    pinned = shuffled_files(program, text)[str(program)].pinned
    tested = {name: at for name, at in symbols(program).items() if "moving_" in name}
    reasons = {it.address: it.reason for it in pinned}
    stayed = {name: reasons[at] for name, at in tested.items() if at in reasons}
    assert tested
    assert all(name.endswith(may_stay) for name in stayed), str(stayed)


def scans_all_memory(program, text):
    return any(it.stack_switch for it in shuffled_files(program, text).values())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["sim", pytest.param("strict", marks=slow)])
def test_feature(case, backend):
    program = features("-rdynamic")
    text = manifest(program, included=plugins("gcc"))
    check(program, case, backend=backend, text=text)
    assert not scans_all_memory(program, text)


def test_the_compiler_did_make_a_cold_part():
    assert "moving_split.cold" in symbols(features("-rdynamic"))


@slow
@pytest.mark.parametrize("case", CASES)
def test_with_the_c_library_and_the_unwinder_shuffled_too(case, backend):
    program = features("-rdynamic")
    text = manifest(program, *SYSTEM_LIBRARIES, included=plugins("gcc"), interval_ms=10)
    check(program, case, backend=backend, text=text)


@slow
@pytest.mark.parametrize("case", [it for it in CASES if it not in NEEDS_LINKER])
def test_in_a_static_program(case, backend):
    program = features("-static")
    # The build can now see that what these call reads its return address, or they hold a site.
    callers = ("callers_of_dl", "dlclose", "errand", "origin", "makecontext")
    check(program, case, backend=backend, text=manifest(program, interval_ms=10), may_stay=callers)


@slow
@pytest.mark.parametrize("case", [it for it in CASES if it not in NEEDS_GLIBC])
def test_with_musl(case, backend):
    program = features("-rdynamic", compiler="musl-gcc")
    text = manifest(program, included=plugins("musl-gcc"))
    check(program, case, backend=backend, text=text)
    assert not scans_all_memory(program, text)


@slow
def test_coroutines_of_the_programs_own(backend):
    program = features("-DOWN_COROUTINES")
    check(program, "own_coroutines", backend=backend, text=manifest(program))
    assert scans_all_memory(program, manifest(program))


def throws(*flags):
    return compile_program("shuffle/throws.cpp", "-O2", "-pthread", *flags)


def test_exceptions(backend):
    check(throws(), backend=backend, text=manifest(throws()))


@slow
@pytest.mark.parametrize(
    "command",
    [
        "g++ -mcmodel=large",
        "g++ -mcmodel=large -fcf-protection -Wl,-z,ibtplt,-z,now",
        "g++ -mindirect-branch=thunk -mfunction-return=thunk",
        "clang++ -mcmodel=large",
        "clang++ -fbasic-block-sections=all",
        "clang++ -mretpoline",
    ],
)
def test_exceptions_in_unusual_code(command):
    compiler, *flags = command.split()
    program = compile_program("shuffle/throws.cpp", "-O2", "-pthread", *flags, compiler=compiler)
    outcome = assert_same_as_native(program, backend="sim", manifest=manifest(program))
    assert outcome.succeeded().total("shuffles") >= 3


@slow
def test_exceptions_with_all_libraries_shuffled(backend):
    objects = (throws(), LIBRARIES / "libstdc++.so.6", *SYSTEM_LIBRARIES)
    check(throws(), backend=backend, text=manifest(*objects, interval_ms=10))


@slow
def test_exceptions_in_a_static_program(backend):
    program = throws("-static")
    # They call the unwinder, which reads its own return address.
    text = manifest(program, interval_ms=10)
    check(program, backend=backend, text=text, may_stay=(".cold",))
    stripped = scratch_folder() / "stripped"
    run("strip", program, "-o", stripped).succeeded()
    text = manifest(stripped, interval_ms=10)
    outcome = assert_same_as_native(stripped, backend=backend, manifest=text).succeeded()
    assert outcome.total("shuffles") >= 3
    assert shuffled_files(stripped, text)[str(stripped)].hooks == ("unwinder",)


@slow
@pytest.mark.parametrize(("profile", "exitless"), [("open", "1"), ("locked", "0")])
def test_all_together_with_the_linker_shuffled_too(profile, exitless, backend):
    program = compile_program("shuffle/together.cpp", "-O2", "-pthread")
    more = (LIBRARIES / it for it in ("libstdc++.so.6", "ld-linux-x86-64.so.2"))
    text = f'profile = "{profile}"\narguments.allowed = true\n' + manifest(
        program, *SYSTEM_LIBRARIES, *more, included=[LIBRARIES / "libz.so.1"], interval_ms=2
    )
    environment = {"SGXREWRITE_EXITLESS": exitless}
    outcome = assert_same_as_native(program, "go", backend=backend, manifest=text, env=environment)
    assert outcome.succeeded().total("shuffles") >= 50


@functools.cache
def panics():
    program = scratch_folder() / "panics"
    run("rustc", "-O", SOURCES / "panics.rs", "-o", program).succeeded()
    return program


@slow
@pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")
def test_rust_panics(backend):
    check(panics(), backend=backend, text=manifest(panics(), interval_ms=10))


RUBY_FIBERS = """
fibers = (1..3).map { |n| Fiber.new { [1, 2].each { |i| Fiber.yield(n * i) }; 0 } }
3.times { fibers.each { |each| p each.resume; 200.times { Process.ppid } } }
"""
LUAJIT_COROUTINES = """
local task = coroutine.wrap(function() for i = 1, 4 do
  print(pcall(function() coroutine.yield(i); error("round " .. i, 0) end)) end end)
for _ = 1, 4 do print(task()); for _ = 1, 200 do io.stdout:seek() end end
"""


@slow
@pytest.mark.parametrize(
    ("name", "script", "library"),
    [("ruby", RUBY_FIBERS, "libruby-3.1.so.3.1"), ("luajit", LUAJIT_COROUTINES, None)],
    ids=["ruby", "luajit"],
)
def test_coroutines_of_interpreters(name, script, library, backend):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    text = manifest(LIBRARIES / library if library else program, interval_ms=10)
    options = ("--disable-gems",) * (name == "ruby")
    outcome = assert_same_as_native(program, *options, "-e", script, backend=backend, manifest=text)
    assert outcome.succeeded().total("shuffles") >= 10
