"""The nginx example shows its host neither its key nor an upload."""

import contextlib
import shutil
import sys
import tomllib

import pytest

from support import ROOT, TIME_LIMIT, cli, invoke, run, scratch_folder
from support.listener import Listener
from support.manual import follow_example
from support.server_example import await_truth, started

pytestmark = pytest.mark.corpus

INCLUDES = ("--include", "nginx.conf", "--include", "listen.conf", "--include", "site")
NAME, CONTENT, TOKEN = "a-visible-name", b"a-private-upload", "a-private-token"
MARKERS = (NAME.encode(), CONTENT, TOKEN.encode(), b"PRIVATE KEY-----")


@pytest.fixture(scope="module")
def followed():
    follow_example("nginx", folder := scratch_folder())
    assert (folder / "nginx.log").read_text() == ""
    return folder


class Site:
    """A copy of what the README left."""

    def __init__(self, followed):
        self.folder, self.temporary = scratch_folder(), scratch_folder()
        shutil.copytree(followed, self.folder, dirs_exist_ok=True)
        self.image, self.log = self.folder / "nginx.sgx", self.folder / "nginx.log"
        self.address = (self.folder / "listen.conf").read_text().split()[1]

    def build(self, *options):
        cli("build", "/usr/sbin/nginx", *options, "-o", self.image, cwd=self.folder).succeeded()

    def curl(self, path, *options, **keywords):
        command = ("curl", "-sS", "--cacert", "server.pem", "--capath", "/dev/null", *options)
        return run(*command, f"https://{self.address}{path}", cwd=self.folder, **keywords)

    @contextlib.contextmanager
    def serving(self, *command, backend="sim"):
        variables = {"SGXREWRITE_BACKEND": backend, "SGXREWRITE_TMPDIR": str(self.temporary)}
        variables["PYTHONPATH"] = str(ROOT)
        with started(*command, log=self.log, ready=b"", env=variables, cwd=self.folder) as server:
            await_truth(lambda: server.poll() is not None or not self.curl("/", "-k").status)
            assert server.poll() is None, self.log.read_text()
            yield server
            server.terminate()
            assert server.wait(TIME_LIMIT) == 0, self.log.read_text()

    def use_every_feature(self):
        identity = ("--image", self.image, "--allow-simulated")
        saved = self.folder / "server.pem"
        invoke("verify-tls", self.address, *identity, "--save", saved).succeeded()
        upload = CONTENT * 50_000  # nginx spools it
        for protocol in ("--http1.1", "--http2"):
            path, options = (
                f"/inbox/{protocol}/{NAME}",
                (protocol, "--fail", "--cookie", f"a={TOKEN}"),
            )
            self.curl(path, *options, "--upload-file", "-", stdin=upload).succeeded()
            assert self.curl(f"{path}?{TOKEN}", *options).succeeded().stdout == upload
        page = self.curl("/", "--compressed", "--include").stdout
        assert b"content-encoding: gzip" in page and b"Hello from" in page
        assert b"404 Not Found" in self.curl(f"/missing?{TOKEN}").stdout


def test_the_host_learns_only_the_name_of_an_upload(followed, backend):
    site, listener = Site(followed), Listener(*MARKERS)
    with site.serving(listener.copy_of(site.image), backend=backend):
        site.use_every_feature()
        assert len(listener.processes()) == 3
        assert set(listener.places(site.temporary)) == {NAME.encode()}
    assert set(listener.places(site.temporary)) == {NAME.encode()}
    assert site.log.read_text() == ""
    assert not list(site.temporary.iterdir())


def test_a_shared_zone_is_the_hosts(followed):
    site, listener = Site(followed), Listener(TOKEN.encode())
    zone = "limit_req_zone $cookie_a zone=visits:1m rate=9999r/s; limit_req zone=visits burst=99;"
    settings = site.folder / "nginx.conf"
    settings.write_text(settings.read_text().replace("gzip on;", f"gzip on; {zone}"))
    site.build(*INCLUDES, "--manifest", "nginx.toml")
    with site.serving(listener.copy_of(site.image)):
        site.use_every_feature()
        assert listener.places(site.temporary) == {TOKEN.encode(): ["shared memory"]}


def test_a_learned_manifest_covers_requests_that_learning_never_saw(followed):
    site = Site(followed)
    for file in (site.folder / "nginx.conf", site.folder / "nginx.toml"):  # learn has no /app
        file.write_text(file.read_text().replace("/app/", f"{site.folder}/"))
    whole = (site.folder / "nginx.toml").read_text()
    learned_keys = ("network", "signals", "memory", "trusted", "absent")
    lines = [line for line in whole.splitlines() if not line.startswith(learned_keys)]
    (site.folder / "start.toml").write_text("\n".join(lines))
    learn = ("learn", "/usr/sbin/nginx", "--manifest", "start.toml", "-o", "draft.toml")
    learn += ("--include", "site")  # one page that was read does not bring its folder
    with site.serving(sys.executable, "-m", "sgxrewrite", *learn):
        pass
    assert "allowed" not in tomllib.loads((site.folder / "draft.toml").read_text())["files"]
    site.build("--manifest", "draft.toml")
    with site.serving(site.image):
        site.use_every_feature()
    assert site.log.read_text() == ""
