"""`environment.defaults`, and the switches that `build` sets there for runtimes that it knows."""

import pytest

from sgxrewrite import inspect, read_manifest
from support import build_image, cli, compile_text, invoke, run, run_image
from support.steps import LOCKED, check_steps, steps_image

SWITCH = "DOTNET_EnableWriteXorExecute"


def image_with_dotnet(manifest):
    runtime = compile_text("int g_dacTable;", "-shared", "-fPIC")
    return steps_image(manifest, "--include", runtime)


@pytest.mark.parametrize(
    ("manifest", "by_default", "if_the_host_sets_it"),
    [
        (None, "0", "host"),
        (LOCKED, "0", "0"),
        (LOCKED + 'environment.allowed = ["DOTNET_*"]', "0", "host"),
        (f'environment.fixed = {{ {SWITCH} = "own" }}', "own", "own"),
        (f'environment.defaults = {{ {SWITCH} = "own" }}', "own", "host"),
        (LOCKED + f'environment.defaults = {{ {SWITCH} = "own", A = "" }}', "own", "own"),
    ],
)
def test_the_users_value_wins_where_it_may(manifest, by_default, if_the_host_sets_it):
    image, step = image_with_dotnet(manifest), ("getenv", SWITCH)
    check_steps(image, [(step, by_default)], env={f"{SWITCH}2": "another"})
    check_steps(image, [(step, if_the_host_sets_it)], env={SWITCH: "host"})


def test_only_locked_closes_the_diagnostic_port():
    for manifest, value in ((None, "unset"), (LOCKED, "0")):
        check_steps(image_with_dotnet(manifest), [(("getenv", "DOTNET_EnableDiagnostics"), value)])


def test_inspect_shows_the_switch_only_for_that_runtime():
    shown = invoke("inspect", image_with_dotnet(None)).stdout.decode()
    assert f'environment.defaults = {{"{SWITCH}": "0"}}' in shown
    assert inspect(steps_image()).policy["environment"]["defaults"] == {}


def test_learn_neither_overrides_a_default_nor_opens_it_to_the_host(tmp_path):
    (tmp_path / "own.toml").write_text(
        LOCKED + 'environment.defaults = { HOME = "/h", TZ = "UTC" }'
    )
    words = "learn", "/usr/bin/env", "--manifest", "own.toml", "-o", "learned.toml"
    learning = cli(*words, cwd=tmp_path, env={"HOME": str(tmp_path), "TZ": "CET"}).succeeded()
    assert {b"HOME=/h", b"TZ=UTC"} <= set(learning.stdout.splitlines())
    learned = read_manifest(tmp_path / "learned.toml")
    assert {"HOME", "TZ"}.isdisjoint([*learned.fixed_environment, *learned.allowed_environment])


def test_build_looks_along_a_default_library_path(tmp_path):
    run("gcc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libfar.so").succeeded()
    program = compile_text("int main(void) {}", "-Wl,--no-as-needed", f"-L{tmp_path}", "-lfar")
    manifest = LOCKED + f'environment.defaults = {{ LD_LIBRARY_PATH = "{tmp_path}" }}'
    assert run_image(build_image(program, manifest=manifest)).succeeded().stderr == b""


def test_a_launcher_has_the_switch_before_its_runtime_is_known(tmp_path):
    launcher = compile_text(f"""#include <stdio.h>\n#include <stdlib.h>
        int main(void) {{ printf("hostfxr_main_startupinfo %s", getenv("{SWITCH}")); }}""")
    learning = cli("learn", launcher, "-o", "learned.toml", cwd=tmp_path).succeeded()
    assert learning.stdout == b"hostfxr_main_startupinfo 0"
