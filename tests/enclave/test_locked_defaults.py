"""What a locked program finds without a line for it: the machine's facts, and where it starts."""

import os

import pytest

import sgxrewrite
from support import build_image, run, run_image
from support.steps import LOCKED, check_steps, files, steps_image

CPU = "/sys/devices/system/cpu"


def read_inside(path, manifest=LOCKED, **options):
    outcome = run_image(build_image("/usr/bin/cat", manifest=manifest), path, **options)
    assert outcome.succeeded().stderr == b""
    return outcome.stdout.decode()


def kilobytes(meminfo):
    return {line.split(":")[0]: int(line.split()[1]) for line in meminfo.splitlines()}


@pytest.mark.parametrize("name", ["_NPROCESSORS_ONLN", "_PHYS_PAGES", "NGROUPS_MAX"])
def test_glibc_gets_the_native_figures(name, backend):
    image = build_image("/usr/bin/getconf", manifest=LOCKED)
    outcome = run_image(image, name, backend=backend)
    assert (outcome.stdout, outcome.stderr) == (run("getconf", name).stdout, b"")


def test_every_list_of_processors_has_the_same_length():
    count = os.cpu_count()
    assert read_inside(f"{CPU}/present") == f"0-{count - 1}\n"
    assert read_inside("/proc/cpuinfo").count("processor\t: ") == count
    assert read_inside("/proc/stat").count("cpu") == count + 1


def test_memory_is_the_machines_up_to_the_limit():
    with open("/proc/meminfo") as native:
        total = kilobytes(native.read())["MemTotal"]
    assert kilobytes(read_inside("/proc/meminfo"))["MemTotal"] == total
    limited = kilobytes(read_inside("/proc/meminfo", f'{LOCKED}memory.limit = "64M"'))
    assert 0 < limited["MemAvailable"] <= limited["MemTotal"] == 64 << 10


def test_the_process_has_its_resident_size_where_linux_puts_it():
    fields = read_inside("/proc/self/stat").split()
    assert len(fields) == len(run("cat", "/proc/self/stat").stdout.split())
    assert int(fields[3]) == os.getpid() and int(fields[5]) in (os.getsid(0), int(fields[0]))
    assert int(fields[22]) == int(fields[23]) * 4096 > 0


@pytest.mark.parametrize("rule", ["/proc/", "/proc/filesystems", "/"])
def test_an_allowed_fact_is_the_hosts(rule):
    native = run("cat", "/proc/filesystems").stdout.decode()
    assert read_inside("/proc/filesystems", LOCKED + files(allowed=[rule])) == native
    assert read_inside("/proc/filesystems") != native


@pytest.mark.parametrize("rule", ["/proc/", "/proc/self/cgroup", "/"])
def test_an_allowed_probe_is_the_hosts(rule):
    native = run("cat", "/proc/self/cgroup").stdout.decode()
    assert read_inside("/proc/self/cgroup", LOCKED + files(allowed=[rule])) == native


def test_probes_are_quiet_and_other_paths_are_not():
    quiet = [
        (("read", "/proc/self/cgroup"), "ENOENT"),
        (("read", f"{CPU}/cpu0/cpufreq/scaling_cur_freq"), "ENOENT"),
        (("connect", "/var/run/nscd/socket", 0), "ENOENT"),
    ]
    assert check_steps(steps_image(LOCKED), quiet) == []
    [line] = check_steps(steps_image(LOCKED), [(("read", "/proc/self/mountinfo"), "EACCES")])
    assert "refused to read /proc/self/mountinfo" in line


def test_a_fact_can_be_made_absent():
    image = steps_image(LOCKED + files(absent=["/proc/cpuinfo"]))
    assert check_steps(image, [(("read", "/proc/cpuinfo"), "ENOENT")]) == []


def test_a_user_is_looked_up_without_a_word_of_nscd():
    manifest = LOCKED + files(trusted=["/etc/passwd", "/etc/nsswitch.conf"])
    outcome = run_image(build_image("/usr/bin/id", manifest=manifest), "-un", "root")
    assert (outcome.stdout, outcome.stderr) == (b"root\n", b"")


@pytest.mark.parametrize(
    ("settings", "is_the_hosts"),
    [
        ("", False),
        ("arguments.allowed = true\nfiles.temporary = ['/run/app/']", False),
        ("files.allowed = ['/srv/']", False),
        ("working_directory = '.'", True),
        ("files.allowed = ['/']", True),
        ("files.allowed = ['/srv/']\narguments.allowed = true", True),
    ],
)
def test_where_a_locked_program_starts(settings, is_the_hosts, tmp_path):
    image = build_image("/usr/bin/pwd", manifest=f'profile = "locked"\n{settings}')
    expected = tmp_path if is_the_hosts else "/"
    assert run_image(image, cwd=tmp_path).stdout.decode() == f"{expected}\n"
    info = sgxrewrite.verify(image)
    assert info.policy["working_directory"] == (None if is_the_hosts else "/")
    assert ("working directory: the host chooses it" in info.unprotected) == is_the_hosts


def test_a_manifest_that_relied_on_the_hosts_directory_is_told_so(tmp_path):
    (tmp_path / "data").write_text("here")
    text = f'profile = "locked"\narguments.fixed = ["data"]\n{files(trusted=[tmp_path / "data"])}'
    image = tmp_path / "cat.sgx"
    info = sgxrewrite.build("/usr/bin/cat", image, manifest=sgxrewrite.parse_manifest(text))
    assert ["set working_directory" in each for each in info.warnings] == [True]
    assert b"set the manifest's working_directory" in run_image(image, cwd=tmp_path).stderr
    mended = sgxrewrite.parse_manifest(f'{text}working_directory = "."')
    assert sgxrewrite.build("/usr/bin/cat", image, manifest=mended).warnings == ()
    assert run_image(image, cwd=tmp_path).stdout == b"here"


@pytest.mark.parametrize(
    ("path", "rule"), [("/proc/self/status", "/proc/self/status"), ("/proc/$$/status", "/proc/")]
)
def test_the_advice_for_a_file_of_proc_works_in_the_next_run(path, rule):
    script, profile = f"read line < {path}", 'profile = "locked"\narguments.allowed = true\n'
    refused = run_image(build_image("/bin/dash", manifest=profile), "-c", script)
    assert f'[files] allowed = ["{rule}"]\n'.encode() in refused.stderr
    allowing = build_image("/bin/dash", manifest=f'{profile}files.allowed = ["{rule}"]')
    run_image(allowing, "-c", script).succeeded()
