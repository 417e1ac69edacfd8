"""Container archives, made in memory."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile

from support import scratch_folder


def zstd_of(content):
    return subprocess.run(("zstd", "-1"), input=content, capture_output=True, check=True).stdout


def tar_of(members):
    """Bytes make a file; a pair of a type and a target makes a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            else:
                member.type, member.linkname = content
                archive.addfile(member)
    return buffer.getvalue()


def tar_of_tree(folder):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(folder, ".")
    return buffer.getvalue()


def docker_archive(*layers):
    members = {f"{index}/layer.tar": layer for index, layer in enumerate(layers)}
    return tar_of({"manifest.json": json.dumps([{"Layers": list(members)}]).encode(), **members})


def oci_members(*layers, config=None, compress=lambda layer: gzip.compress(layer, 1)):
    """`config` says how to run it: Entrypoint, Cmd, Env and WorkingDir."""
    members = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def add(content, **more):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        members[f"blobs/sha256/{digest}"] = content
        return {"digest": f"sha256:{digest}", **more}

    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
    ours = {"layers": [add(compress(layer)) for layer in layers]}
    ours["config"] = add({"rootfs": {"diff_ids": digests}, "config": config})
    images = [
        add({"layers": []}, platform={"os": "linux", "architecture": "arm64"}),
        add(ours, platform={"os": "linux", "architecture": "amd64"}),
    ]
    members["index.json"] = json.dumps({"manifests": [add({"manifests": images})]}).encode()
    return members


def saved(content):
    path = scratch_folder() / "root.tar"
    path.write_bytes(content)
    return path
