"""`learn` must not copy a user's secrets into an image, which anyone who has it can read."""

import pytest

from sgxrewrite import build
from support import cli, scratch_folder

MARKER = b"lighthouse-owes-340"
CROWD = [f"folder/{name}" for name in "abcd"]


@pytest.fixture
def home():
    home = scratch_folder()
    (home / "folder").mkdir()
    for name in CROWD:
        (home / name).write_text("public")
    return home


def learn(home, *arguments, program="/usr/bin/cat", cwd=None):
    command = ("learn", program, "-o", home / "learned.toml", "--", *arguments)
    return cli(*command, cwd=cwd or home, env={"HOME": str(home)}).succeeded()


def write_secret(path, mode=0o644):
    path.write_bytes(MARKER)
    path.chmod(mode)


def closed_folder(home):
    write_secret(home / "folder/key", 0o600)
    (home / "folder").chmod(0o700)
    return CROWD


def open_file_in_a_closed_folder(home):
    write_secret(home / "folder/key")
    (home / "folder").chmod(0o700)
    return ["folder/key"]


def link_out_of_a_tree(home):
    write_secret(home / "key", 0o600)
    (home / "folder/link").symlink_to(home / "key")
    return CROWD


def variables_that_are_read(home):
    write_secret(home / ".env")
    return [".env"]


def variables_in_a_tree(home):
    write_secret(home / "folder/.env.production")
    return CROWD


def public_file_in_a_tree(home):
    write_secret(home / "folder/public")
    return CROWD


@pytest.mark.parametrize(
    "arrange",
    [
        closed_folder,
        open_file_in_a_closed_folder,
        link_out_of_a_tree,
        variables_that_are_read,
        variables_in_a_tree,
        public_file_in_a_tree,
    ],
)
def test_only_what_is_public_enters_the_image(home, arrange):
    learn(home, *arrange(home))
    build("/usr/bin/cat", home / "cat.sgx", manifest=home / "learned.toml")
    assert (MARKER in (home / "cat.sgx").read_bytes()) == (arrange is public_file_in_a_tree)


def test_a_home_that_is_left_to_the_host_gets_a_warning(home):
    script = 'open(F, ">", "$ENV{HOME}/lock"); unlink "$ENV{HOME}/lock"'
    outcome = learn(home, "-e", script, program="/usr/bin/perl", cwd=scratch_folder())
    assert f"files came and went in {home}/".encode() in outcome.stderr
