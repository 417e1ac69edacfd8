"""The file that holds a directory's secret. It is never decoded: an image gets the same bytes."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from sgxrewrite.encrypted.pages import KEY_SIZE
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath, atomic_output, sync_folder

READ_LIMIT = 4096
# The usual mistakes: what the file holds, and the command that makes the secret from it.
MISTAKES = (
    (rb"(?s:.{16})\r?\n", "16 bytes and a line ending", "head -c 16 {}"),
    (rb"\s*(0x)?([0-9a-fA-F]{2}\s*){16}", "32 hex digits", "xxd -r -p {}"),
    (rb"\s*[A-Za-z0-9+/]{22}==\s*", "base64", "base64 -di {}"),
)


def read_secret(path: StrPath) -> bytes:
    remedy = f"name the file that holds the secret's {KEY_SIZE} bytes"
    with explain_os_errors(path, "read the secret", remedy), open(path, "rb") as file:
        content = file.read(READ_LIMIT)
    if len(content) == KEY_SIZE:
        return content
    found = f"{len(content)} bytes" + " or more" * (len(content) == READ_LIMIT)
    remedy += ", or for a new secret, give `encrypt` a name that does not exist yet"
    for pattern, mistake, command in MISTAKES:
        if re.fullmatch(pattern, content):
            conversion = command.format(shlex.quote(os.fspath(path)))
            found, remedy = mistake, f"convert it with `(umask 077; {conversion} > NEW_FILE)`"
    cause = f"it holds {found}" if content else "it is empty"
    raise SgxRewriteError(path, f"{cause}, and a secret is {KEY_SIZE} raw bytes", remedy)


def create_secret(path: StrPath) -> None:
    """It is on the disk when this returns. Of two at once, the first stays."""
    folder = Path(os.path.realpath(path)).parent
    new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
    with explain_os_errors(path, "make its folder", "choose a folder that you may write"):
        for each in reversed(new_folders):
            each.mkdir(0o700, exist_ok=True)
    with atomic_output(path, 0o600, replace=False) as file:
        file.write(os.urandom(KEY_SIZE))
    with explain_os_errors(path, "sync its folder", "choose a folder that you may read and write"):
        for changed in (folder, *(each.parent for each in new_folders)):
            sync_folder(changed)


def is_guessable(secret: bytes) -> bool:
    """Random bytes are like this once in millions of times."""
    is_text = secret.isascii() and secret.decode().strip().isprintable()
    return is_text or len(set(secret)) < KEY_SIZE // 2
