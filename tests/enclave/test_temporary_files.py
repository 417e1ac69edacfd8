"""files.temporary: private to one run, shared by its processes, encrypted, and gone afterwards."""

import os
import shutil
import signal
import subprocess

import pytest

from sgxrewrite import SgxRewriteError
from sgxrewrite.manifest.parser import parse_manifest
from support import TIME_LIMIT, build_image, compile_text, invoke, run, run_image, scratch_folder
from support.steps import LOCKED, check_steps, files, steps_image
from support.vault import BUSYBOX

# Neither is on the host.
TOP, OTHER = "/run/temporary-of-a-test", "/scratch-of-a-test/deep"
MARKER = "lighthouse-owes-340"
SOCKETS = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
static int named(int type, struct sockaddr_un *name, const char *folder, const char *last) {
    int fd = socket(AF_UNIX, type, 0);
    snprintf(name->sun_path, sizeof name->sun_path, "%s/%s", folder, last);
    printf("bind %d\n", bind(fd, (void *)name, sizeof *name));
    return fd;
}
int main(int count, char **arguments) {
    struct sockaddr_un name = {AF_UNIX}, told = {}, datagrams = {AF_UNIX};
    socklen_t size = sizeof told;
    int server = named(SOCK_STREAM, &name, arguments[1], "s");
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    listen(server, 1);
    getsockname(server, (void *)&told, &size);
    printf("own name %d %zd\n", strcmp(told.sun_path, name.sun_path), size - strlen(name.sun_path));
    printf("connect %d\n", connect(client, (void *)&told, size));
    memset(&told, 'x', sizeof told);
    size = 6;
    getpeername(client, (void *)&told, &size);
    printf("cut name %d %c\n", memcmp(&told, &name, 6), told.sun_path[4]);
    struct stat status;
    printf("is a socket %d\n", !stat(name.sun_path, &status) && S_ISSOCK(status.st_mode));
    printf("chmod %d\n", chmod(name.sun_path, 0600));
    printf("unlink %d\n", unlink(name.sun_path));

    named(SOCK_DGRAM, &datagrams, arguments[1], "d");
    int sender = socket(AF_UNIX, SOCK_DGRAM, 0);
    struct msghdr message = {&datagrams, sizeof datagrams, &(struct iovec){"ab", 2}, 1};
    printf("sendto %zd\n", sendto(sender, "a", 1, 0, (void *)&datagrams, sizeof datagrams));
    printf("sendmsg %zd\n", sendmsg(sender, &message, 0));
    printf("sendmmsg %d\n", sendmmsg(sender, (struct mmsghdr[]){{message}, {message}}, 2, 0));

    chdir("/");
    const char *starts[] = {".", "", "/", "../."};
    for (int i = 0; i < 4; i++) {
        char folder[100], path[110];
        sprintf(folder, "%s%s/../%s", starts[i], arguments[1], strrchr(arguments[1], '/') + 1);
        named(SOCK_STREAM, &name, folder, "spelled");
        sprintf(path, "%s/spelled", arguments[1]);
        printf("unlink %d\n", unlink(path));
    }
}
"""


def manifest(profile="locked", more=""):
    return (
        f'profile = "{profile}"\narguments.allowed = true\nworking_directory = "{TOP}"\n'
        f'signals.allowed = true\nfiles.temporary = ["{TOP}/", "{OTHER}"]\n{more}'
    )


def shell_image(profile="locked", more=""):
    return build_image(BUSYBOX, manifest=manifest(profile, more))


@pytest.fixture
def base():
    return scratch_folder()


def shell(script, base, profile="locked", more="", **options):
    environment = {"SGXREWRITE_TMPDIR": str(base)}
    return run_image(shell_image(profile, more), "sh", "-c", script, env=environment, **options)


@pytest.fixture
def start(base):
    """Starts a script, and returns once it has printed a line."""
    started = []

    def start_script(script):
        variables = {**os.environ, "SGXREWRITE_BACKEND": "sim", "SGXREWRITE_TMPDIR": str(base)}
        process = subprocess.Popen(
            [shell_image(), "sh", "-c", script],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        started.append(process)
        assert process.stdout.readline() == b"ready\n"
        return process

    yield start_script
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("profile", ["open", "locked"])
def test_a_temporary_directory_behaves_as_a_plain_one(base, profile, backend):
    script = """cd $0; stat -c %a .; ls -A; mkdir -p a/b; seq 3000 > a/b/f
        ln -s b/f a/l; ln a/b/f h
        sh -c 'cd a/b; chmod 640 ../../h; touch -d @99 ../l; test -r ../.././h && echo may'
        (cd a/b; mv $0/a $0/c; wc f; stat -c '%a %Y' f); cd ..; test -d ${0##*/}/c && echo relative
        cd /; test -w /$0//c/l && md5sum < ./$0/c/l; cd $0; mkfifo p; find . | sort; rm -r c; ls"""
    plain = scratch_folder()
    plain.chmod(0o1777)
    native = run(BUSYBOX, "sh", "-c", script, plain).succeeded()
    environment = {"SGXREWRITE_TMPDIR": str(base)}
    inside = run_image(
        shell_image(profile, 'files.absent = ["/etc/"]'),
        *("sh", "-c", script, TOP),
        env=environment,
        backend=backend,
    )
    assert (inside.stdout, inside.stderr) == (native.stdout, native.stderr)
    assert list(base.iterdir()) == []
    assert not os.path.exists(TOP)


def test_two_directories_are_apart(base):
    script = f"echo one > f; ls {OTHER}; cp f {OTHER}/g; rm f; cat {OTHER}/g; ls; pwd"
    assert shell(script, base).succeeded().stdout == f"one\n{TOP}\n".encode()


def test_the_host_sees_no_content_and_another_run_no_file(base, start):
    first = start(f"echo {MARKER} > f; ln -s {MARKER} l; echo ready; read line; cat f")
    stored = [path.read_bytes() for path in base.glob("*/*/[fl]")]
    assert len(stored) == 2
    assert not any(MARKER.encode() in content for content in stored)
    assert shell("ls -A; echo other > f", base).succeeded().stdout == b""
    assert first.communicate(b"\n", TIME_LIMIT)[0] == f"{MARKER}\n".encode()


def test_a_file_of_one_run_does_not_open_in_another(base, start):
    start(f"echo {MARKER} > f; echo ready; read line")
    second = start("echo mine > f; : > own; echo ready; read line; cat f 2>&1")
    (own,) = base.glob("*/*/own")
    (foreign,) = set(base.glob("*/*/f")) - {own.with_name("f")}
    own.with_name("f").write_bytes(foreign.read_bytes())
    assert b"Input/output error" in second.communicate(b"\n", TIME_LIMIT)[0]


def test_the_files_last_until_the_last_process_ends(base, start):
    script = "echo kept > f; exec 3<&0; (echo ready; read line <&3; exec cat f) &"
    process = start(script)
    assert process.wait(TIME_LIMIT) == 0
    assert process.communicate(b"\n", TIME_LIMIT)[0] == b"kept\n"
    assert list(base.iterdir()) == []


def test_a_fatal_signal_removes_them(base, start):
    process = start("echo x > f; echo ready; while :; do :; done")
    process.terminate()
    assert process.wait(TIME_LIMIT) == -signal.SIGTERM
    assert list(base.iterdir()) == []


def test_the_next_run_sweeps_up_after_a_kill_and_follows_no_link(base, start):
    process = start("mkdir -p a/lifted-0/c; : > a/lifted-0/c/f; chmod 0 a; echo ready; read line")
    process.kill()
    process.wait(TIME_LIMIT)
    (left,) = base.iterdir()
    precious = base / "precious"
    precious.mkdir()
    (precious / "file").touch()
    (left / "link").symlink_to(precious)
    (base / "sgxrewrite-run-00000001").symlink_to(precious)
    shell(":", base).succeeded()
    assert not left.exists()
    assert (precious / "file").exists()


def test_the_sweep_leaves_a_users_folders_of_like_names(base):
    for name, mode in (("examples", 0o711), ("20260101", 0o700), ("20260103", 0o755)):
        (base / f"sgxrewrite-run-{name}").mkdir(mode)
    shell(":", base).succeeded()
    assert len(list(base.iterdir())) == 3


@pytest.mark.parametrize("profile", ["open", "locked"])
def test_a_link_there_may_lead_to_a_standard_stream(base, profile):
    script = f"""ln -s /dev/stdout log; echo {MARKER} > log; echo piped >> log | tr a-z A-Z
        ln -s /dev/stdin in; echo back | cat in; readlink log"""
    native = run(BUSYBOX, "sh", "-c", script, cwd=scratch_folder()).succeeded()
    assert shell(script, base, profile).succeeded().stdout == native.stdout


def test_a_path_that_the_manifest_gives_to_the_host_stays_there(base):
    top = scratch_folder()
    (top / "out").mkdir()
    (top / "hidden").touch()
    text = f'files = {{ temporary = ["{top}/"], allowed = ["{top}/out/"] }}'
    script = f"cd {top}; echo a > f; cp f out/g; cd out; cat ../f; ls .."
    outcome = run_image(build_image(BUSYBOX, manifest=text), "sh", "-c", script).succeeded()
    assert outcome.stdout == b"a\nf\n"
    assert (top / "out/g").read_bytes() == b"a\n"
    assert not (top / "f").exists()


@pytest.mark.parametrize("key", ["allowed", "encrypted", "trusted"])
@pytest.mark.parametrize("profile", ["open", "locked"])
def test_the_way_to_a_path_deep_inside_one_exists(key, profile):
    top = scratch_folder()
    (top / "way/down/data").mkdir(parents=True)
    (top / "way/hidden").touch()
    text = (
        f'profile = "{profile}"\narguments.allowed = true\n[files]\ntemporary = ["{top}/"]\n'
        f'{key} = ["{top}/way/down/data/"]\nabsent = ["{top}/no/way"]'
    )
    script = f"cd {top}; realpath way/down/data; echo a > way/new; cat way/new; ls . way"
    outcome = run_image(build_image(BUSYBOX, manifest=text), "sh", "-c", script).succeeded()
    assert outcome.stdout.decode() == f"{top}/way/down/data\na\n.:\nway\n\nway:\ndown\nnew\n"
    assert not (top / "way/new").exists()


def test_a_working_directory_inside_one_exists():
    text = f'working_directory = "{TOP}/way/down"\nfiles.temporary = ["{TOP}/"]'
    script = "pwd -P; echo a > new; cat ../down/new"
    outcome = run_image(build_image(BUSYBOX, manifest=text), "sh", "-c", script).succeeded()
    assert outcome.stdout.decode() == f"{TOP}/way/down\na\n"


def test_a_thin_image_has_the_way_to_its_program():
    top, output = scratch_folder(), scratch_folder()
    program = top / "way/bin/busybox"
    program.parent.mkdir(parents=True)
    shutil.copy(BUSYBOX, program)
    (top / "app.toml").write_text(f'files.temporary = ["{top}/"]')
    invoke("batch", program, "--manifest", top / "app.toml", "-o", output).succeeded()
    outcome = run_image(output / "busybox.sgx", "realpath", program).succeeded()
    assert outcome.stdout.decode() == f"{program}\n"


@pytest.mark.parametrize("exitless", ["0", "1"])
def test_a_socket_may_be_named_there(base, exitless):
    program = compile_text(SOCKETS)
    network = f'network = {{ listen = ["unix:*"], connect = ["unix:{TOP}/*"] }}'
    environment = {"SGXREWRITE_TMPDIR": str(base), "SGXREWRITE_EXITLESS": exitless}
    image = build_image(program, manifest=manifest(more=network))
    inside = run_image(image, TOP, env=environment).succeeded()
    assert inside.stdout == run(program, scratch_folder()).stdout
    assert b"-1" not in inside.stdout


@pytest.mark.parametrize(("value", "cause"), [("/missing", b"no such file"), ("here", b"absolute")])
def test_a_bad_place_for_the_folder_is_explained(value, cause):
    outcome = shell("echo started", value)
    assert (outcome.status, outcome.stdout) == (125, b"")
    assert cause in outcome.stderr
    assert b"SGXREWRITE_TMPDIR" in outcome.stderr


def test_inspect_shows_them():
    shown = invoke("inspect", shell_image()).succeeded().stdout
    assert f"{OTHER}/".encode() in shown
    assert b"temporary files: their names" in shown


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('files.temporary = ["/"]', "root cannot be temporary"),
        ('files = { temporary = ["/tmp"], allowed = ["/tmp/"] }', "both allowed and temporary"),
    ],
)
def test_a_bad_entry_is_refused(text, cause):
    with pytest.raises(SgxRewriteError, match=cause):
        parse_manifest(text)


@pytest.mark.parametrize("kind", ["temporary", "encrypted", "allowed"])
def test_a_rename_across_the_boundary_first_misses_its_directory(kind, tmp_path):
    """As between two mounts. nginx makes the directory of an upload only on ENOENT."""
    lists = {"temporary": [f"{TOP}/"]}
    lists.setdefault(kind, []).append(f"{tmp_path}/")
    upload = f"{TOP}/upload"
    expected = [
        (("write", upload), "ok"),
        (("rename", upload, tmp_path / "inbox/new"), "ENOENT"),
        (("write", tmp_path / "file"), "ok"),
        (("rename", upload, tmp_path / "file/new"), "ENOTDIR"),
        (("mkdir", tmp_path / "inbox"), "ok"),
        (("rename", upload, tmp_path / "inbox/new"), "EXDEV"),
        (("rename", upload, f"{tmp_path}/inbox/new/"), "EXDEV"),
        (("cd", tmp_path), str(tmp_path)),
        (("rename", upload, "new"), "EXDEV"),
        (("rename", upload, "inbox/new"), "EXDEV"),
        (("rename", upload, "outbox/new"), "ENOENT"),
    ]
    assert check_steps(steps_image(LOCKED + files(**lists)), expected) == []


def test_the_directories_on_the_way_exist_for_a_program_that_makes_them():
    expected = [
        (("mkdir", "/scratch-of-a-test"), "EEXIST"),
        (("mkdir", OTHER), "EEXIST"),
        (("mkdir", f"{OTHER}/new"), "ok"),
        (("mkdir", "/usr/lib"), "EEXIST"),
        (("symlink", "target", "/scratch-of-a-test"), "EEXIST"),
        (("mkdir", "/scratch-of-a-test/other"), "EACCES"),
    ]
    [refusal] = check_steps(steps_image(LOCKED + files(temporary=[f"{OTHER}/"])), expected)
    assert "/scratch-of-a-test/other" in refusal
