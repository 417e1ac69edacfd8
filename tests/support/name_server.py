"""Starts images whose broker has a name. Run it in new mount and network namespaces.

The host knows one name from /etc/hosts and the other from a name server. The images hold other
copies of /etc/hosts and /etc/resolv.conf, which know neither.
"""

import json
import socket
import sys
import threading
from pathlib import Path

from cryptography import x509

from support import build_image, run, run_image
from support.broker import Broker, issue_for_server

LOOPBACK_RECORD = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1"


def answer_queries(listener):
    while True:
        query, sender = listener.recvfrom(512)
        is_known = query[12:] == b"\6served\4test\0\0\1\0\1"
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([is_known]) + bytes(4)
        listener.sendto(head + query[12:] + LOOPBACK_RECORD * is_known, sender)


def main(folder):
    run("busybox", "ip", "link", "set", "lo", "up").succeeded()
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(("127.0.0.53", 53))
    threading.Thread(target=answer_queries, args=(listener,), daemon=True).start()
    for name in ("hosts", "resolv.conf"):
        (folder / name).write_text("# nothing\n")
        run("mount", "--bind", folder / name, f"/etc/{name}").succeeded()
    with Broker({"default/a/b": b"secret"}) as broker:
        broker.present(issue_for_server(broker.ca, [x509.DNSName("*.test")]))
        manifest = f"""
            profile = "locked"
            arguments.fixed = ["sh", "-c", "echo $SECRET"]
            files.trusted = ["/etc/hosts", "/etc/resolv.conf"]
            [secrets]
            server = "https://NAME.test:{broker.server_port}"
            ca = "{broker.ca_file}"
            environment = {{ SECRET = "default/a/b" }}
        """
        images = {
            name: build_image("/bin/busybox", manifest=manifest.replace("NAME", name))
            for name in ("listed", "served")
        }
        (folder / "hosts").write_text("::1 listed.test\n127.0.0.1 listed.test\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.53\n")
        outcomes = {name: run_image(image) for name, image in images.items()}
    print(json.dumps({name: (it.stdout + it.stderr).decode() for name, it in outcomes.items()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
