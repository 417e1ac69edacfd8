"""The starter's and the key server's messages, against Trustee's schema and its crate kbs-types.

Give it a checkout of Trustee: `python -m corpus.interop.trustee TREE`. It needs `cargo`.
"""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import shutil
import ssl
import subprocess
import tempfile
import threading
import tomllib
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import click
import jsonschema
import yaml

from corpus.images import SGXREWRITE, build_environment, cache_folder
from corpus.interop.common import TREE, Check, attempt, locked_busybox, output_of, report
from corpus.processes import await_listener, free_port, session
from corpus.workload import FOLDER

RESOURCE, SECRET = "default/api/token", b"the secret"
REPORT_DATA = slice(368, 432)  # of a quote
# For each step, the names of the request and of the answer, in the schema and in the crate.
SCHEMAS = {
    "auth": ("Request", "Challenge"),
    "attest": ("Attestation", "AttestationToken"),
    "resource": (None, "JweResponse"),
}
# The schema refers to this type and never defines it. The crate does.
RUNTIME_DATA = {
    "required": ["nonce", "tee-pubkey"],
    "properties": {"tee-pubkey": {"$ref": "#/components/schemas/TeePubKey"}},
}
CRATE_TYPES = {"JweResponse": "Response", "AttestationToken": None}


class Message(NamedTuple):
    sender: str
    schema: str
    body: bytes


@contextlib.contextmanager
def recording_relay(folder: Path, port: int, messages: list[Message]) -> Iterator[int]:
    """Stands before the key server, with its certificate. Yields its own port."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            trust = ssl.create_default_context(cafile=folder / "ca.pem")
            server = http.client.HTTPSConnection("127.0.0.1", port, context=trust)
            with contextlib.closing(server):
                server.request(self.command, self.path, body or None, dict(self.headers))
                response = server.getresponse()
                answer = response.read()
            asked, answered = SCHEMAS[self.path.split("/")[3]]
            if asked:
                messages.append(Message("the starter", asked, body))
            kind = answered if response.status == 200 else "ErrorInformation"
            messages.append(Message("keyserver", kind, answer))
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = relay

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        relay.socket = context.wrap_socket(relay.socket, server_side=True)
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.server_port
        finally:
            relay.shutdown()


def record_messages(folder: Path) -> list[Message]:
    """Of a run that gets its secret, and of one that is refused it."""
    (secret := folder / "resources" / RESOURCE).parent.mkdir(parents=True)
    secret.write_bytes(SECRET)
    port = free_port()
    options = "--resources resources --tls-cert ca.pem --tls-key key.pem --image app.sgx --log log"
    command = [*SGXREWRITE, "keyserver", *options.split(), "--allow-simulated"]
    command += ["--listen", f"127.0.0.1:{port}"]
    messages: list[Message] = []
    with session(command, cwd=folder, env=build_environment(), stderr=subprocess.DEVNULL) as server:
        await_listener(server, port, 60)
        with recording_relay(folder, port, messages) as relay_port:
            keys = f"""arguments.fixed = ["cat", "/run/app/token"]
                secrets.server = "https://127.0.0.1:{relay_port}"
                secrets.ca = "ca.pem"
                secrets.files = {{ "/run/app/token" = "{RESOURCE}" }}"""
            image = locked_busybox(folder, keys)
            if output_of(image) != SECRET:
                raise click.ClickException("the image did not get its secret")
            secret.unlink()
            attempt(image)
    return messages


def build_reader(tree: Path, folder: Path) -> Path:
    """With the version of kbs-types that the tree names."""
    crates = tomllib.loads((tree / "Cargo.toml").read_text())["workspace"]["dependencies"]
    output_of("cargo", "new", "--vcs", "none", folder / "reader")
    shutil.copy(FOLDER / "sources/kbs_reader.rs", folder / "reader/src/main.rs")
    manifest, target = ("--manifest-path", folder / "reader/Cargo.toml"), cache_folder() / "cargo"
    output_of("cargo", "add", *manifest, "serde_json", "serde_json_canonicalizer")
    # The default features add only types of tokens, for which they compile all of OpenSSL.
    features = ("--no-default-features", "--features", "alloc")
    output_of("cargo", "add", *manifest, f"kbs-types@{crates['kbs-types']}", *features)
    output_of("cargo", "build", *manifest, "--target-dir", target)
    return target / "debug/reader"


def checks(messages: list[Message], components: Any, reader: Path) -> Iterator[Check]:
    def fits(schema: str, value: object) -> bool:
        whole = {"$ref": f"#/components/schemas/{schema}", "components": components}
        return bool(jsonschema.Draft202012Validator(whole).is_valid(value))

    first = {message.schema: message for message in reversed(messages)}
    yield "every kind of message was sent", len(first) == 6
    for sender, schema, body in reversed(first.values()):
        yield f"{schema} from {sender} fits the schema", fits(schema, json.loads(body))
        yield "  and an empty one does not", not fits(schema, {})
        if kind := CRATE_TYPES.get(schema, schema):
            yield (
                f"  kbs-types reads it as {kind}",
                not attempt(reader, kind, given=body).returncode,
            )
            yield "  and not an empty one", attempt(reader, kind, given=b"{}").returncode != 0

    body = first["Attestation"].body
    quote = base64.b64decode(json.loads(body)["tee-evidence"]["primary_evidence"]["quote"])
    digest = output_of(reader, "Attestation", given=body).ljust(64, b"\0")
    yield "the quote's report data is the digest that Trustee expects", quote[REPORT_DATA] == digest
    body = first["JweResponse"].body
    is_same = output_of(reader, "Response", given=body).decode() == json.loads(body)["protected"]
    yield "kbs-types derives the associated data with which keyserver encrypted", is_same


@click.command(help=__doc__)
@click.argument("tree", type=TREE)
def main(tree: Path) -> None:
    components = yaml.safe_load((tree / "kbs/docs/kbs.yaml").read_text())["components"]
    components["schemas"].setdefault("RuntimeData", RUNTIME_DATA)
    with tempfile.TemporaryDirectory() as name:
        reader = build_reader(tree, Path(name))
        report(checks(record_messages(Path(name)), components, reader))


if __name__ == "__main__":
    main()
