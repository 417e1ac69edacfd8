"""Run the blocks of commands in the guide and in the examples. CONTRIBUTING.md has the rules."""

from pathlib import Path

import pytest

from support import ROOT
from support.manual import follow, follow_example


def has_its_own_tests(example):
    return Path(__file__).with_name(f"test_example_{example.replace('-', '_')}.py").exists()


GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
EXAMPLES = sorted(path.name for path in ROOT.glob("examples/*") if path.is_dir())


@pytest.mark.parametrize("page", GUIDE, ids=lambda page: page.stem)
def test_guide(page, tmp_path):
    follow(page.read_text(), tmp_path)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if not has_its_own_tests(name)])
def test_example(name, tmp_path):
    follow_example(name, tmp_path)


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```console\n$ echo a\nb\n```\n", "not the output shown"),
        ("```console\n$ echo a; echo b\na...\n```\n", "not the output shown"),
        ("```console\n$ false | cat\n$ true\n```\n", "status 1"),
        ("```console\n$ false\n$ echo $?\n2\n```\n", "status 1"),
        ("```console\n$ exit 0\n$ false\n```\n", "ended early"),
        ("```console\nfalse\n```\n", "starts with"),
        ("```sh\nfalse\n```\n", "neither run"),
        ("Type:\n\n    false\n", "fence each block"),
        ("- Type:\n  ```console\n  $ false\n  ```\n", "fence each block"),
    ],
)
def test_a_wrong_page_fails(page, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        follow(page, tmp_path)
