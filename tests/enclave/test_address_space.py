"""The enclave's range: its room, its size in the manifest, and the loader's place outside it."""

import ctypes
import resource

import pytest

import sgxrewrite
from support import assert_same_as_native, build_image, compile_text, run_image
from support.differential import cases_of, check_case, runtime_program

ADDR_COMPAT_LAYOUT = 0x200000
MAP = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

int main(int count, char **words) {
    void *address = (void *)strtoul(words[1], NULL, 0);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | atoi(words[3]);
    return mmap(address, strtoul(words[2], NULL, 0), PROT_NONE, flags, -1, 0) == MAP_FAILED;
}
"""
MAP_FIXED, MAP_FIXED_NOREPLACE = 0x10, 0x100000


def try_mapping(address, size, flags=0, manifest=None):
    image = build_image(compile_text(MAP), manifest=manifest)
    outcome = run_image(image, str(address), str(size), str(flags))
    return outcome.status, outcome.stderr.decode()


def stack_limit(size):
    return lambda: resource.setrlimit(resource.RLIMIT_STACK, (size, resource.RLIM_INFINITY))


def old_layout():
    ctypes.CDLL(None).personality(ADDR_COMPAT_LAYOUT)


@cases_of("address_space.c")
def test_room(case, backend):
    check_case(runtime_program("address_space.c"), case, backend)


@pytest.mark.parametrize(
    "prepare",
    [stack_limit(resource.RLIM_INFINITY), stack_limit(70 << 40), stack_limit(1 << 45), old_layout],
    ids=["unlimited", "70T", "32T", "old-layout"],
)
def test_the_loader_keeps_out_and_the_program_keeps_its_settings(prepare, backend):
    program, case = runtime_program("address_space.c"), "a_spawned_child_keeps_the_layout_settings"
    assert_same_as_native(program, case, backend=backend, preexec_fn=prepare).succeeded()


def test_a_script_that_names_an_image_keeps_its_arguments(tmp_path):
    script = tmp_path / "script"
    script.write_text(f'#!{build_image("/bin/dash")}\necho "$0" "$@"\n')
    script.chmod(0o755)
    outcome = run_image(script, "one", preexec_fn=stack_limit(resource.RLIM_INFINITY))
    assert outcome.succeeded().stdout == f"{script} one\n".encode()


def test_a_loader_that_cannot_keep_out_names_a_range_that_works():
    # The variable tells the loader that it has tried already, as under vm.legacy_va_layout.
    options = {"preexec_fn": old_layout, "env": {"SGXREWRITE_SUSPENDED_LAYOUT": "8388608,0"}}
    refused = run_image(build_image("/bin/true"), **options)
    assert refused.status == 125 and b'address_space = "32T"' in refused.stderr
    smaller = build_image("/bin/true", manifest='memory.address_space = "32T"')
    run_image(smaller, **options).succeeded()


def test_the_smallest_range_runs_processes(backend):
    manifest, script = 'memory.address_space = "64G"', "echo $(echo one) | (read x; echo $x)"
    assert_same_as_native("/bin/bash", "-c", script, manifest=manifest, backend=backend).succeeded()
    image = build_image("/bin/bash", manifest=manifest)
    assert sgxrewrite.inspect(image).settings()["memory.address_space"] == 64 << 30


def test_a_range_that_is_too_small_is_named_if_the_program_fails():
    assert try_mapping(0, 1 << 39, manifest='memory.address_space = "1T"') == (0, "")
    status, said = try_mapping(0, 1 << 40, manifest='memory.address_space = "1T"')
    assert status == 1 and "raise address_space under [memory]" in said


@pytest.mark.parametrize("size", ["32G", "96G", "128T"])
def test_a_size_that_no_enclave_has_is_refused(size):
    with pytest.raises(sgxrewrite.SgxRewriteError, match="64T"):
        sgxrewrite.parse_manifest(f'memory.address_space = "{size}"')


@pytest.mark.parametrize(
    ("address", "size"), [(0x7FFF8000, 1 << 44), (0x600000000000, 1 << 42)], ids=["low", "high"]
)
def test_a_sanitizers_fixed_address_gets_one_line(address, size):
    status, said = try_mapping(address, size, MAP_FIXED)
    assert status == 1 and said.count("\n") == 1
    assert f"{address:#x}" in said and "sanitizers" in said
    assert try_mapping(address, size, MAP_FIXED_NOREPLACE) == (1, "")


def test_a_fixed_address_above_a_smaller_range_names_the_setting():
    assert try_mapping(1 << 41, 4096, MAP_FIXED) == (0, "")
    status, said = try_mapping(1 << 41, 4096, MAP_FIXED, 'memory.address_space = "1T"')
    assert status == 1 and "default address_space" in said and "sanitizers" not in said


FILE_OVER_RESERVATION = r"""
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
    void *room = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mmap(room, 4096, PROT_READ, MAP_SHARED | MAP_FIXED, fileno(tmpfile()), 0) != room;
}
"""


def test_the_refusal_of_shared_memory_tells_the_host_no_address():
    outcome = run_image(build_image(compile_text(FILE_OVER_RESERVATION)))
    assert outcome.status == 1 and b"ZGC" in outcome.stderr and b"0x" not in outcome.stderr
