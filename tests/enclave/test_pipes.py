"""Under `locked`, pipes and socket pairs are encrypted, and behave as they do natively."""

import functools
import json
import resource
import socket

import pytest

from support import (
    assert_same_as_native,
    build_image,
    compile_program,
    run,
    run_image,
    scratch_folder,
)
from support.steps import LOCKED, files

WAYS = (
    *("basics", "readiness", "capacity", "large", "readers_in_turn", "crowd", "threads"),
    *("interruptions", "broken", "streams", "datagrams", "passing", "reopening", "close_on_exec"),
    *("kills", "many", "closing_under_a_write"),
)


def program():
    return compile_program("files/pipes.c", "-static", "-pthread", "-w")


@functools.cache
def manifest_and_folder():
    folder = scratch_folder()
    for name in ("trusted", "allowed"):
        (folder / name).write_text(f"the {name} file")
    (folder / "link").symlink_to("/dev/stdin")
    (folder / "log").touch()
    allowed = [folder / name for name in ("allowed", "link", "log")]
    paths = files(trusted=[folder / "trusted"], allowed=allowed)
    return f"{LOCKED}{paths}network.listen = true\nnetwork.connect = true\n", folder


def image():
    return build_image(program(), manifest=manifest_and_folder()[0])


@pytest.mark.parametrize("way", WAYS)
def test_as_native(way):
    assert_same_as_native(program(), way, backend="sim", manifest=manifest_and_folder()[0])


@pytest.mark.parametrize("way", ["basics", "large", "datagrams", "readers_in_turn"])
def test_as_native_on_the_strict_model(way):
    assert_same_as_native(program(), way, backend="strict", manifest=manifest_and_folder()[0])


@pytest.mark.parametrize("name", ["trusted", "allowed"])
def test_sendfile_fills_a_pipe(name):
    outcome = run_image(image(), "send_file", manifest_and_folder()[1] / name).succeeded()
    assert outcome.stdout.endswith(f" the {name} file\n".encode())


def test_a_write_that_races_with_dup2_goes_to_the_old_file_or_the_new():
    arguments = ("replacing_under_a_write", manifest_and_folder()[1] / "log")
    inside = run_image(image(), *arguments).succeeded()
    assert (inside.stdout, inside.stderr) == (run(program(), *arguments).stdout, b"")


def test_sendfile_from_a_pair_is_refused_beside_stored_files():
    built = build_image(program(), manifest=f'{LOCKED}files.temporary = ["/run/app/"]')
    assert run_image(built, "send_from_pair").succeeded().stdout.endswith(b"-1 EINVAL\n")


def test_what_cannot_be_encrypted_is_refused():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        link = manifest_and_folder()[1] / "link"
        fd = theirs.fileno()
        outcome = run_image(image(), "refusals", str(fd), link, pass_fds=[fd]).succeeded()
    assert [line.split()[-1] for line in outcome.stdout.decode().splitlines()] == [
        *["EINVAL"] * 4,
        *("ENOSYS", "ENOSYS", "EOPNOTSUPP", "EINVAL", "EINVAL", "EOPNOTSUPP", "EISCONN", "EISCONN"),
        *("EPERM", "EACCES", "kept"),
    ]
    assert outcome.stderr.count(b"encrypted") == 7


def file_size_limit(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.parametrize("way", ["large", "crowd", "reopening"])
def test_pipes_work_under_a_small_limit_on_file_sizes(way):
    outcome = run_image(image(), way, **file_size_limit(1 << 20)).succeeded()
    assert outcome.stdout == run(program(), way).stdout


def test_running_out_of_pipes_names_the_limit():
    outcome = run_image(image(), "until_refused", **file_size_limit(1 << 20)).succeeded()
    assert outcome.stdout == b"16 ENFILE\n"
    assert b"raise `ulimit -H -f`" in outcome.stderr


TOOLS = ("cat", "head", "seq", "sort", "tee", "gzip", "grep", "wc", "yes", "make", "cmp", "sh")
SHELL = f"""{LOCKED}
    code.include = {json.dumps([f"/usr/bin/{name}" for name in TOOLS])}
    environment.fixed = {{ PATH = "/usr/bin", SHELL = "/bin/sh", HOME = "/" }}
    working_directory = "/"
    files.absent = ["/"]
    files.temporary = ["/tmp/"]
"""
SCRIPT = r"""
seq 200000 | gzip | gzip -d | sort -rn | head -n 2
printf 'a\nb\ncd\ne\n' | { read a; read b; head -c1; cat; echo $a $b; }
yes | head -c 1000000 | wc -c; echo ${PIPESTATUS[@]}
cmp <(seq 50000) <(seq 50000 | cat /dev/stdin) && echo same
seq 3 | tee >(wc -l) | sort
{ echo first; seq 2 > /dev/stdout; echo last; } | cat
seq 100000 | grep -q 5; cat <<< "$(seq 3)"
coproc cat; echo echoed >&${COPROC[1]}; read line <&${COPROC[0]}; echo $line
export RULES='all: a.sub b.sub c.sub
%.sub: ; +@echo "$$RULES" | make -f - $*1.job $*2.job $*3.job
%.job: ; @echo $@ | cat'
echo "$RULES" | make -s -j3 -f - | sort
"""


def test_a_shells_pipelines_and_makes_jobserver_are_as_native():
    options = {"backend": "sim", "manifest": SHELL, "env": {"LC_ALL": "C"}}
    assert_same_as_native("/usr/bin/bash", "-c", SCRIPT, **options).succeeded()


def test_a_refusal_is_seen_though_stderr_is_an_encrypted_pipe():
    script = 'said=$( (: > /dev/tcp/127.0.0.1/$0) 2>&1); echo "${said##*: }"'
    shell = build_image("/usr/bin/bash", manifest=SHELL)
    with socket.create_server(("127.0.0.1", 0)) as server:
        outcome = run_image(shell, "-c", script, str(server.getsockname()[1])).succeeded()
    assert outcome.stdout == b"Permission denied\n"
    [line] = outcome.stderr.decode().splitlines()
    assert line.startswith("sgxrewrite: refused to connect")


def test_the_trace_shows_no_bytes():
    outcome = run_image(image(), "basics", env={"SGXREWRITE_TRACE": "1"}).succeeded()
    assert b"writev(4, <encrypted>) = 7" in outcome.stderr


WORKERS = """
import multiprocessing, subprocess

def answer(connection):
    inner = connection.recv()
    inner.send(sum(inner.recv()))

if __name__ == "__main__":
    with multiprocessing.Pool(3) as pool:
        print(sum(map(len, pool.map(bytes, range(0, 400_000, 9_999)))))
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=answer, args=(theirs,)).start()
    near, far = multiprocessing.Pipe()
    ours.send(far)
    near.send(list(range(100_000)))
    print(near.recv())
    print(len(subprocess.run("/usr/bin/cat", input=bytes(500_000), capture_output=True).stdout))
"""


def test_pythons_multiprocessing_is_as_native():
    manifest = f"""{LOCKED}
        code.include = ["/usr/bin/cat"]
        files.allowed = ["/"]
        memory.shared = true
        network.listen = ["unix:*"]
        network.connect = ["unix:*"]
    """
    options = {"backend": "sim", "manifest": manifest}
    assert_same_as_native("/usr/bin/python3", "-I", "-c", WORKERS, **options).succeeded()
