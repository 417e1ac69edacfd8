"""A threaded server that calls two split libraries: a ledger with state, and the system's zlib."""

import contextlib
import functools
import shutil

from support import PROGRAMS, ROOT, invoke, run, scratch_folder

SOURCES = PROGRAMS / "procedures"
SONAME = "libledger.so"
ZLIB = "/usr/lib/x86_64-linux-gnu/libz.so.1"
MANIFEST = 'profile = "locked"\nnetwork.listen = ["127.0.0.1:8080"]\n'


@functools.cache
def compiled():
    """The folder with the real ledger and the server."""
    folder = scratch_folder()
    flags = ("-shared", "-fPIC", f"-Wl,-soname,{SONAME}")
    run("gcc", "-O1", *flags, SOURCES / "ledger.c", "-o", folder / SONAME).succeeded()
    server = (SOURCES / "server.c", folder / SONAME, "-lz", "-o", folder / "server")
    run("gcc", "-O1", *server).succeeded()
    return folder


def split_ledger(folder, *options, manifest='environment.fixed = { COLOUR = "green" }'):
    """Fill the folder with the server and its ledger's split."""
    (folder / "ledger.toml").write_text(manifest)
    shutil.copy(compiled() / "server", folder)
    options = ("--manifest", folder / "ledger.toml", "-o", folder / "split", *options)
    return invoke("split", compiled() / SONAME, "--edl", SOURCES / "ledger.edl", *options)


def split_zlib(folder, *options):
    edl = ROOT / "examples/zlib/zlib.edl"
    invoke("split", ZLIB, "--edl", edl, "-o", folder / "split", *options).succeeded()


def build_server(folder, *options, manifest=MANIFEST):
    """Into app.sgx, with each proxy of the folder."""
    (folder / "app.toml").write_text(manifest)
    proxies = sorted(it for it in (folder / "split").iterdir() if it.suffix != ".sgx")
    includes = [word for proxy in proxies for word in ("--include", f"split/{proxy.name}")]
    options = ("--manifest", "app.toml", "-o", "app.sgx", *includes, *options)
    with contextlib.chdir(folder):
        return invoke("build", "server", *options)
