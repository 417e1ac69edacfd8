"""`learn` writes a short manifest, under which code that it never saw run works too."""

import os
import shutil
import sys

import pytest

import sgxrewrite
from sgxrewrite import build, read_manifest
from support import ROOT, cli, error_line, invoke, run, run_image
from support.containers import oci_members, saved, tar_of, tar_of_tree
from support.small_objects import make_library

SHELL = "/usr/bin/dash"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def learn_image(folder, program, *arguments, options=(), **keywords):
    path, image = folder / "learned.toml", folder / "locked.sgx"
    command = ("learn", program, "-o", path, *options, "--", *arguments)
    cli(*command, cwd=folder, **keywords).succeeded()
    build(program, image, manifest=path)
    return read_manifest(path), image


def quiet_output(image, **options):
    outcome = run_image(image, **options)
    assert (outcome.status, outcome.stderr) == (0, b"")
    return outcome.stdout


APPLICATION = """
import sys, shop, vendor
if sys.stdin.read():
    import ctypes, helper, shop.late, sqlite3, vendor.late, other
    print(sqlite3.connect(":memory:").execute("select 2").fetchone(), "\\u3042".encode("shift_jis"))
    print(open(shop.__path__[0] + "/page.html").read(), ctypes.CDLL(vendor.late.LIBRARY).answer())
"""


def test_python_gets_its_home_its_packages_and_its_own_modules(tmp_path):
    run("/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "venv").succeeded()
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    library = f"LIBRARY = '{packages}/vendor/native.so'"
    write(packages, {"vendor/__init__.py": "", "vendor/late.py": library, "other.py": ""})
    make_library(packages / "vendor/native.so", "int answer(void) { return 42; }")
    shop = {"shop/__init__.py": "", "shop/late.py": "", "shop/page.html": "page"}
    secrets = {"shop/.env": "", "shop/key.pem": "", "unrelated.py": "", "notes.txt": ""}
    write(tmp_path, {"app.py": APPLICATION, "helper.py": "", **shop, **secrets})
    (tmp_path / "shop/key.pem").chmod(0o600)
    python = tmp_path / "venv/bin/python"
    _, image = learn_image(tmp_path, python, "app.py", stdin=b"")
    native = run(python, "-B", "app.py", stdin=b"more", cwd=tmp_path).succeeded()
    assert quiet_output(image, stdin=b"more") == native.stdout
    measured = {each.path for each in sgxrewrite.inspect(image).files}
    assert measured.isdisjoint(f"{tmp_path}/{name}" for name in secrets)
    assert len((tmp_path / "learned.toml").read_text().splitlines()) < 45


def test_a_command_that_has_the_name_of_a_module_is_not_also_absent(tmp_path):
    """As in a bin folder that pip has filled: Python tries `csv/__init__.py` there."""
    write(tmp_path, {"bin/serve": "import csv; print(csv.__name__)", "bin/csv": "#!/bin/sh\n"})
    _, image = learn_image(tmp_path, "/usr/bin/python3", tmp_path / "bin/serve")
    assert quiet_output(image) == b"csv\n"


JAVA = """
public class Main {
    public static void main(String[] arguments) throws Exception {
        if (System.in.read() < 0) return;
        var pair = java.security.KeyPairGenerator.getInstance("EC").generateKeyPair();
        System.out.println(pair.getPublic().getAlgorithm() + java.time.ZoneId.systemDefault());
        System.out.println(javax.crypto.Cipher.getMaxAllowedKeyLength("AES"));
        System.out.println(javax.net.ssl.SSLContext.getDefault().getProtocol());
        System.out.println(Runtime.getRuntime().availableProcessors());
    }
}
"""


@pytest.mark.corpus
def test_java_uses_cryptography_for_the_first_time(tmp_path):
    write(tmp_path, {"Main.java": JAVA})
    run("javac", "Main.java", cwd=tmp_path).succeeded()
    run("jar", "cfe", "main.jar", "Main", "Main.class", cwd=tmp_path).succeeded()
    manifest, image = learn_image(tmp_path, "/usr/bin/java", "-jar", "main.jar", stdin=b"")
    native = run("java", "-jar", "main.jar", stdin=b"more", cwd=tmp_path).succeeded()
    assert quiet_output(image, stdin=b"more") == native.stdout
    assert not manifest.shared_memory
    assert not [it for it in manifest.allowed_files if it.startswith(("/proc", "/sys"))]


def test_this_machines_search_path_is_left_out(tmp_path):
    (tmp_path / "empty").mkdir()
    search_path = f"/no/such/bin:{tmp_path}/empty:/usr/bin:/bin"
    manifest, image = learn_image(tmp_path, SHELL, "-c", "basename a/b", env={"PATH": search_path})
    assert manifest.fixed_environment["PATH"] == "/usr/bin"
    assert not [it for it in manifest.absent_files if "such" in it or "empty" in it]
    assert quiet_output(image) == b"b\n"


def test_scratch_files_get_a_temporary_directory_and_output_does_not(tmp_path):
    write(tmp_path, {"in": "kept\n"})
    script = "f=$(mktemp); cat in > $f; cat $f > out; rm $f"
    manifest, image = learn_image(tmp_path, SHELL, "-c", script, env={"TMPDIR": "/tmp"})
    assert manifest.temporary_directories == ("/tmp/",)
    assert not [path for path in manifest.allowed_files if path.endswith("/")]
    (tmp_path / "out").unlink()
    quiet_output(image)
    assert (tmp_path / "out").read_text() == "kept\n"


def test_a_file_that_was_there_before_is_no_scratch_file(tmp_path):
    write(tmp_path, {"scratch/old": ""})
    options = {"env": {"TMPDIR": str(tmp_path / "scratch")}}
    manifest, _ = learn_image(tmp_path, "/usr/bin/rm", tmp_path / "scratch/old", **options)
    assert manifest.temporary_directories == ()
    assert f"{tmp_path}/scratch/" in manifest.allowed_files


def test_each_risk_has_a_comment(tmp_path):
    learn_image(tmp_path, SHELL, "-c", "echo > out", env={"TERM": "dumb"})
    lines = (tmp_path / "learned.toml").read_text().splitlines()
    risky = [line for line in lines if line.startswith("allowed") or f'"{tmp_path}/out"' in line]
    assert len(risky) == 3 and all("  # " in line for line in risky)


def test_a_driver_stands_for_many_runs(tmp_path):
    write(tmp_path, {"a": "1", "b": "2"})

    def driver(image):
        (tmp_path / "made").write_text("3")
        return max(run_image(image, tmp_path / name).status for name in ("a", "b", "made"))

    manifest = sgxrewrite.learn("/usr/bin/cat", [], tmp_path / "out", driver=driver).manifest
    assert {f"{tmp_path}/a", f"{tmp_path}/b"} <= set(manifest.trusted_files)
    assert manifest.allowed_files == (f"{tmp_path}/made",)
    assert len(manifest.allowed_arguments) == 3


def test_secrets_and_tls_are_kept(tmp_path):
    subject = ("-subj", "/CN=owner", "-keyout", os.devnull, "-out", tmp_path / "ca.pem")
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject).succeeded()
    text = """profile = "locked"
        files.temporary = ["/run/app/"]
        tls = { key = "/run/app/key", certificate = "/run/app/crt", names = ["localhost"] }
        [secrets]
        server = "https://127.0.0.1:1"
        ca = "ca.pem"
        environment = { PASSWORD = "default/db/password" }
    """
    write(tmp_path, {"base.toml": text})
    files = ("--manifest", tmp_path / "base.toml", "-o", tmp_path / "out.toml")
    script = "read line < /run/app/crt; echo $line $PASSWORD"
    learning = cli("learn", SHELL, *files, "--", "-c", script, env={"PASSWORD": "stand-in"})
    assert learning.succeeded().stdout == b"-----BEGIN CERTIFICATE----- stand-in\n"
    before, after = (vars(read_manifest(tmp_path / it)) for it in ("base.toml", "out.toml"))
    kept = [name for name in before if name.startswith(("secret", "tls", "temporary"))]
    assert [after[name] for name in kept] == [before[name] for name in kept]
    assert "PASSWORD" not in (*after["allowed_environment"], *after["fixed_environment"])


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    script = """read word < /etc/only-here; echo $word > /tmp/f$$; /opt/cat /tmp/f$$ data/page
        rm /tmp/f$$; echo $MODE; pwd; test -e /etc/debian_version || echo not the machine"""
    write(root, {"etc/only-here": "inside\n", "srv/app/data/page": "page\n", "srv/app/run": script})
    for name in ("bin/sh", "opt/cat"):
        (root / name).parent.mkdir()
        shutil.copy("/bin/busybox", root / name)
    return root


def test_a_containers_own_command_is_learned(tree, tmp_path):
    config = {"Entrypoint": ["sh"], "Cmd": ["run"], "Env": ["MODE=on"], "WorkingDir": "/srv/app"}
    archive = saved(tar_of(oci_members(tar_of_tree(tree), config=config)))
    learning = cli("learn", "--root", archive, cwd=tmp_path).succeeded()
    expected = b"inside\npage\non\n/srv/app\nnot the machine\n"
    assert learning.stdout.endswith(expected)
    manifest = read_manifest(tmp_path / "root.toml")
    assert (manifest.fixed_arguments, manifest.fixed_environment) == ((), {})
    assert (manifest.allowed_files, manifest.temporary_directories) == ((), ("/tmp/",))
    build(None, tmp_path / "app.sgx", root=archive, manifest=manifest)
    assert quiet_output(tmp_path / "app.sgx") == expected


WITHOUT_MOUNT_RIGHTS = ("setpriv", "--bounding-set=-sys_admin") if os.geteuid() == 0 else ()


@pytest.mark.parametrize("prefix", [(), WITHOUT_MOUNT_RIGHTS], ids=["as is", "user namespace"])
def test_a_tree_stays_as_it_was_and_allowed_paths_are_the_hosts(tree, prefix, tmp_path):
    write(tmp_path, {"volume/in": "the host's\n"})
    write(tmp_path, {"base.toml": f'profile = "locked"\nfiles.allowed = ["{tmp_path}/volume/"]'})
    script = f"echo changed > /etc/only-here; cat {tmp_path}/volume/in"
    options = ("--root", tree, "--manifest", "base.toml", "-o", "out.toml")
    command = (sys.executable, "-m", "sgxrewrite", "learn", "/bin/sh", *options, "--", "-c", script)
    learning = run(*prefix, *command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
    assert learning.succeeded().stdout == b"the host's\n"
    assert (tree / "etc/only-here").read_text() == "inside\n"
    assert sorted(each.name for each in tree.iterdir()) == ["bin", "etc", "opt", "srv"]
    assert "/etc/only-here" in read_manifest(tmp_path / "out.toml").allowed_files


def test_a_tree_has_no_command_of_its_own(tree, tmp_path):
    assert "name the PROGRAM" in error_line(invoke("learn", "--root", tree, "-o", tmp_path / "out"))
