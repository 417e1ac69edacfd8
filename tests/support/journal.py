"""Runs of programs/journal_server.c, for the tests of replay."""

import functools
import shutil
from contextlib import suppress

from support import build_image, compile_program, scratch_folder
from support.replaying import Run


@functools.cache
def home():
    return scratch_folder()


def journal_image(more=""):
    manifest = f"""
        profile = "locked"
        files.allowed = ["{home()}/"]
        arguments.fixed = ["{home()}"]
        network.listen = ["127.0.0.1:7000"]
        network.connect = ["127.0.0.1:7000"]
        signals.allowed = ["SIGTERM"]
        {more}
    """
    return build_image(compile_program("journal_server.c", "-w", "-pthread"), manifest=manifest)


def first_run(more="", **files):
    shutil.rmtree(home())
    home().mkdir()
    for name, content in files.items():
        (home() / name).write_bytes(content)
    return Run(journal_image(more))


def mirrored_home(root):
    return root / home().relative_to("/")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def talk(run, requests):
    with suppress(ConnectionError), run.connect() as client:
        return [client.ask(each) for each in requests]


def replaced(items, old, new):
    index = items.index(old)
    return [*items[:index], *new, *items[index + 1 :]]
