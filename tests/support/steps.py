"""Drive tests/support/programs/files/steps.c, which makes the calls that its arguments name."""

import json

from support import build_image, compile_program, run_image

LOCKED = 'profile = "locked"\narguments.allowed = true\n'
LOCKED_HERE = LOCKED + 'working_directory = "."\n'


def steps_program(*flags, compiler=None):
    return compile_program("files/steps.c", *flags, compiler=compiler)


def steps_image(manifest=None, *options):
    return build_image(steps_program(), *options, manifest=manifest)


def files(**lists):
    """The manifest's lines for lists of paths."""
    return "".join(
        f"files.{key} = {json.dumps([str(path) for path in paths])}\n"
        for key, paths in lists.items()
    )


def advised_line(refusal):
    table, setting = (
        refusal.partition("add to the manifest: ")[2].partition(" (or ")[0].split(" ", 1)
    )
    return f"{table}\n{setting}\n"


def check_steps(image, expected, **options):
    """`expected` pairs each step with its answer. Returns the lines of stderr."""
    words = [str(word) for step, _ in expected for word in step]
    outcome = run_image(image, *words, **options).succeeded()
    answers = outcome.stdout.decode().splitlines()
    assert list(zip([step for step, _ in expected], answers, strict=False)) == expected
    return outcome.stderr.decode().splitlines()
