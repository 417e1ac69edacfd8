"""Follow the blocks of commands of a page, as a reader would. CONTRIBUTING.md has the rules."""

import itertools
import os
import re
import shutil
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from support import ROOT, run

PAGE_TIME_LIMIT = 500  # a page may install packages and convert hundreds of libraries

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STRAY_BLOCK = re.compile(r"^ *(```|~~~).*|(?<=\n\n)(    |\t).*", re.MULTILINE)
NOT_RUN = re.compile(r"\*Not run by the tests: [^*]+\*")
SAVE_AS = re.compile(r"[Ss]ave\s+this\s+as\s+`([\w.-]+)`:$")
# A command is a here-document up to its EOF, or a line with those that a backslash joins to it.
COMMAND = re.compile(r"^\$ (.*<<EOF\n(?:.*\n)*?EOF|(?:.*\\\n)*.*)\n", re.MULTILINE)
# Records the status between two NULs, and keeps it for an `echo $?`.
END_OF_STEP = "step_status=$?; printf '\\0%d\\0' $step_status; (exit $step_status)"


@dataclass
class Step:
    command: str
    shown_output: str = ""


def steps_of(page):
    """Each block is run, is saved as a file, or says why it is not run."""
    *parts, ending = BLOCK.split(page)
    assert not STRAY_BLOCK.search("".join(parts[::3]) + ending), "fence each block, at the margin"
    for prose, language, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        introduction = prose.strip().split("\n\n")[-1]
        if NOT_RUN.fullmatch(introduction):
            continue
        if file := SAVE_AS.search(introduction):
            yield Step(f"cat > {file[1]} <<'END_OF_FILE'\n{body}END_OF_FILE")
            continue
        assert language == "console", f"neither run, saved nor marked as not run:\n{body}"
        before, *session = COMMAND.split(body)
        assert session and not before, f"a console block starts with `$ `:\n{body}"
        yield from map(Step, session[::2], session[1::2])


def is_shown_by(output, shown):
    """A line of `...` stands for any lines, and `...` within a line for any part of one."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in shown.splitlines()
    )
    return re.fullmatch(pattern, output) is not None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def follow(page, folder):
    """Type the page's commands into one shell, as a reader would."""
    steps = list(steps_of(page))
    script = "".join(f"{step.command}\n{END_OF_STEP}\n" for step in steps)
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "LC_ALL": "C",
        "PORT": str(free_port()),
    }
    shell = ("bash", "-o", "pipefail", "-c", f"exec 2>&1\n{script}")
    outcome = run(*shell, env=environment, cwd=folder, timeout=PAGE_TIME_LIMIT)
    *results, rest = outcome.stdout.decode().split("\0")
    assert len(results) == 2 * len(steps), f"the shell ended early:\n{rest}"
    for step, following, output, status in itertools.zip_longest(
        steps, steps[1:], results[::2], results[1::2]
    ):
        transcript = f"$ {step.command}\n{output}"
        status_is_shown = following == Step("echo $?", f"{status}\n")
        assert status == "0" or status_is_shown, f"status {status}:\n{transcript}"
        if step.shown_output:
            assert is_shown_by(output, step.shown_output), f"not the output shown:\n{transcript}"
    return steps


def follow_example(name, folder):
    """Follow an example's README in `folder`, which gets a copy of its files."""
    page = ROOT / "examples" / name / "README.md"
    # Leave out what git ignores: the results of a reader's own run.
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=page.parent)
    for source in listing.succeeded().stdout.decode().splitlines():
        (folder / source).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(page.parent / source, folder / source)
    assert follow(page.read_text(), folder), "an example needs commands that are run"
