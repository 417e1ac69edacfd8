"""`build --root` without a program: the container's own command."""

import shutil

import pytest

from sgxrewrite import Manifest, SgxRewriteError, build, parse_manifest
from sgxrewrite.operations.container_command import container_command
from sgxrewrite.resolve.root import Root
from support import error_line, invoke, run_image, scratch_folder
from support.containers import oci_members, saved, tar_of, tar_of_tree, zstd_of
from support.small_objects import LIBRARIES, make_library, make_program

LOCKED = 'profile = "locked"\n'
SHOW = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int answer(void);
int main(int count, char **words) {
    printf("%d in %s, %s:", answer(), getcwd(NULL, 0), getenv("MODE"));
    while (*++words)
        printf(" [%s]", *words);
}
"""
ENV = ["PATH=/only-here/data:/only-here/bin:/bin", "LD_LIBRARY_PATH=/only-here/lib", "MODE=a=b c"]
CONFIG = {"Entrypoint": ["show", "-x"], "Cmd": ["two words", ""], "Env": ENV}


@pytest.fixture(scope="module")
def tree():
    root = scratch_folder()
    for folder in ("bin", "lib", "lib64", "usr/bin", "only-here/data", "only-here/empty"):
        (root / folder).mkdir(parents=True)
    soname = "-Wl,-soname,libanswer.so"
    library = make_library(root / "only-here/lib/libanswer.so", "int answer() {return 42;}", soname)
    make_library(root / "lib/libanswer.so", "int answer() {return 0;}", soname)
    make_program(root / "only-here/bin/show", SHOW, library)
    shutil.copy(LIBRARIES / "libc.so.6", root / "lib")
    shutil.copy(LIBRARIES / "ld-linux-x86-64.so.2", root / "lib64")
    shutil.copy("/bin/busybox", root / "bin")
    for applet in ("bin/sh", "usr/bin/env"):
        (root / applet).symlink_to("/bin/busybox")
    (root / "only-here/data/show").write_text("not executable\n")
    scripts = {"entry.sh": '#!/bin/sh\nexec "$@"\n', "script": "#!/usr/bin/env show\n"}
    for name, text in scripts.items():
        (root / "only-here/bin" / name).write_text(text)
        (root / "only-here/bin" / name).chmod(0o755)
    return root


def output_of(tree, config, manifest=LOCKED, *arguments):
    archive = saved(tar_of(oci_members(tar_of_tree(tree), config=config, compress=zstd_of)))
    image = scratch_folder() / "app.sgx"
    build(None, image, root=archive, manifest=manifest and parse_manifest(manifest))
    outcome = run_image(image, *arguments, env={"MODE": "the host's"})
    return outcome.succeeded().stdout.decode()


@pytest.mark.parametrize("manifest", [LOCKED, None])
@pytest.mark.parametrize("folder", ["/only-here/data", "/only-here/empty"])
def test_the_image_starts_as_the_container_would(tree, manifest, folder):
    output = output_of(tree, {**CONFIG, "WorkingDir": folder}, manifest)
    assert output == f"42 in {folder}, a=b c: [-x] [two words] []"


@pytest.mark.parametrize(
    ("entrypoint", "cmd", "arguments"),
    [
        (None, ["./show", "a"], "[a]"),
        ([""], ["../bin/show", "a"], "[a]"),
        (["entry.sh"], ["show", "a"], "[a]"),
        (None, ["/bin/sh", "-c", "exec show $MODE"], "[a=b] [c]"),
        (["script"], None, "[/only-here/bin/script]"),
    ],
)
def test_the_usual_forms_of_a_command(tree, entrypoint, cmd, arguments):
    config = {"Entrypoint": entrypoint, "Cmd": cmd, "Env": ENV, "WorkingDir": "only-here/bin/"}
    assert output_of(tree, config) == f"42 in /only-here/bin, a=b c: {arguments}"


def test_the_manifests_own_keys_win(tree):
    keys = """working_directory = "/"
    arguments = { fixed = [], allowed = true }
    environment = { allowed = ["MO*"] }"""
    output = output_of(tree, {**CONFIG, "WorkingDir": "/only-here"}, LOCKED + keys, "given")
    assert output == "42 in /, the host's: [given]"


def manifest_for(tree, config, manifest):
    return container_command(Root(str(tree), "app.tar", {**CONFIG, **config}), manifest).manifest


def test_a_manifest_made_in_python_wins_too(tree):
    own = Manifest(fixed_arguments=("own",), fixed_environment={"MODE": "own"})
    merged = manifest_for(tree, {"Env": [*ENV, "UNSET", "EMPTY="]}, own)
    assert merged.fixed_arguments == ("own",)
    assert list(merged.fixed_environment.items())[2:] == [("MODE", "own"), ("EMPTY", "")]


@pytest.mark.parametrize(
    ("folder", "keys", "trusted"),
    [
        ("/only-here/data", "", ("/only-here/data/",)),
        ("/only-here/data", "files.trusted = []", ()),
        ("/only-here/data", 'files.encrypted = ["/only-here/"]', ()),
        ("/only-here/data", 'files.absent = ["/only-here/data"]', ()),
        ("/only-here/data", 'files.absent = ["/"]', ("/only-here/data/",)),
        ("/only-here/empty", "", ()),
        ("/missing", "", ()),
        (None, "", ()),
    ],
)
def test_the_files_of_workdir_are_trusted_unless_it_is_for_data(tree, folder, keys, trusted):
    merged = manifest_for(tree, {"WorkingDir": folder}, parse_manifest(LOCKED + keys))
    assert merged.trusted_files == trusted


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"Entrypoint": None, "Cmd": []}, "neither ENTRYPOINT nor CMD"),
        ({"Env": None}, "its command show is no program in it"),
        ({"Cmd": "a string"}, "Cmd is unusable: it must be a list"),
        ({"Cmd": [None]}, "Cmd is unusable"),
        ({"Cmd": ["\ud800"]}, "not Unicode"),
        ({"Env": ["A=\0"]}, "Env is unusable: .* NUL"),
        ({"WorkingDir": 5}, "WorkingDir is unusable"),
    ],
)
def test_a_bad_config_is_named(tree, config, cause):
    with pytest.raises(SgxRewriteError, match=f"^app.tar: .*{cause}"):
        manifest_for(tree, config, Manifest())


def test_only_a_container_has_a_command(tree, tmp_path):
    output = ("-o", tmp_path / "app.sgx")
    assert "it states no command" in error_line(invoke("build", "--root", tree, *output))
    assert invoke("build", *output).status == 2


def test_a_secret_takes_the_place_of_the_containers_variable(tree):
    secrets = 'server = "https://localhost"\nca = "ca.pem"\nenvironment.MODE = "default/a/b"'
    manifest = parse_manifest(f"{LOCKED}[secrets]\n{secrets}")
    command = container_command(Root(str(tree), run_config=CONFIG), manifest)
    assert command.manifest.fixed_environment.keys() == {"PATH", "LD_LIBRARY_PATH"}


def test_a_default_takes_the_place_of_the_containers_variable(tree):
    manifest = parse_manifest('environment.defaults = { MODE = "own" }')
    command = container_command(Root(str(tree), run_config=CONFIG), manifest)
    assert command.manifest.fixed_environment.keys() == {"PATH", "LD_LIBRARY_PATH"}
