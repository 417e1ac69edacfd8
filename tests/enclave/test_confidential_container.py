"""A container, the key server and attested TLS together, with the starter's own messages."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

import sgxrewrite
from support import TIME_LIMIT, invoke, run, run_image, scratch_folder
from support.containers import oci_members, saved, tar_of, tar_of_tree, zstd_of
from support.keyserver import KeyServer

SCRIPT = """#!/bin/busybox sh
echo "$PASSWORD" > /run/app/page
cd /run/app && exec "$@"
"""


@pytest.fixture(scope="module")
def service():
    """OpenSSL's server, whose one page is a secret. The key server trusts a signer."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    root, image = scratch_folder(), scratch_folder() / "service.sgx"
    libraries = run("ldd", "/usr/bin/openssl").stdout.decode().split()
    for path in ("/bin/busybox", "/usr/bin/openssl", *(it for it in libraries if it[0] == "/")):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "entry.sh").write_text(SCRIPT)
    (root / "entry.sh").chmod(0o755)
    command = f"openssl s_server -quiet -WWW -cert tls.pem -accept {address}".split()
    config = {"Entrypoint": ["/entry.sh"], "Cmd": command, "Env": ["PASSWORD=change me"]}
    archive = saved(tar_of(oci_members(tar_of_tree(root), config=config, compress=zstd_of)))

    keys = KeyServer({"default/db/password": b"the owner's\n"})
    keys.ca, keys.key = keys.certificate, keys.folder / "new.key"
    keys.certificate.unlink()  # so that it makes one
    signer = sgxrewrite.build("/bin/busybox", image).mrsigner
    identity = ("--mrsigner", signer, "--product-id", "7", "--min-version", "2")
    identity += ("--profile", "locked", "--allow-simulated")
    with keys.running(*identity), contextlib.ExitStack() as stack:
        text = f"""profile = "locked"
            application = {{ product_id = 7, version = 2 }}
            files = {{ temporary = ["/run/app/"], absent = ["/"] }}
            environment.allowed = []
            network.listen = ["{address}"]
            tls = {{ key = "/run/app/tls.pem", certificate = "/run/app/tls.pem" }}
            secrets.server = "{keys.url}"
            secrets.ca = "{keys.ca}"
            secrets.environment = {{ PASSWORD = "default/db/password" }}"""

        def build(output, text=text):
            sgxrewrite.build(None, output, root=archive, manifest=sgxrewrite.parse_manifest(text))
            return output

        environment = {**os.environ, "SGXREWRITE_BACKEND": "sim"}
        server = stack.enter_context(subprocess.Popen(build(image), env=environment))
        stack.callback(server.kill)
        deadline = time.monotonic() + TIME_LIMIT
        while invoke("verify-tls", address, *identity).status:
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield address, image, lambda output, *change: build(output, text.replace(*change))


def test_a_checked_client_gets_the_owners_secret(service):
    address, image, _ = service
    connection, info = sgxrewrite.connect_tls(address, image=image, allow_simulated=True)
    with connection, connection.makefile("rb") as answer:
        connection.sendall(b"GET /page HTTP/1.0\r\n\r\n")
        assert answer.read().endswith(b"\r\n\r\nthe owner's\n")
    with urllib.request.urlopen(f"https://{address}/page", context=info.context()) as response:
        assert response.read() == b"the owner's\n"


def test_curl_takes_the_pin(service):
    address, image, _ = service
    pin = sgxrewrite.verify_tls(address, image=image, allow_simulated=True).pin
    curl = ("curl", "-s", "--noproxy", "*", "--insecure", f"https://{address}/page")
    assert run(*curl, "--pinnedpubkey", pin).stdout == b"the owner's\n"
    assert run(*curl, "--pinnedpubkey", f"sha256//{'A' * 43}=").stdout == b""


@pytest.mark.parametrize(
    ("change", "cause"),
    [(("version = 2", "version = 1"), "below 2"), (('"locked"', '"open"'), "not count as locked")],
)
def test_another_image_of_the_signer_is_neither_served_nor_believed(
    service, change, cause, tmp_path
):
    address, _, build = service
    other = build(tmp_path / "other.sgx", *change)
    outcome = run_image(other)
    assert outcome.status == 125 and cause in outcome.stderr.decode()
    with pytest.raises(sgxrewrite.SgxRewriteError, match=r"its (mrenclave|version) is"):
        sgxrewrite.connect_tls(address, image=other, allow_simulated=True)
