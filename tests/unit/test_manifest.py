"""Reading a manifest, and compiling its policy."""

import codecs
import dataclasses
import hashlib
import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgxrewrite.manifest.manifest import LOCKED, EncryptedDirectory, Manifest
from sgxrewrite.manifest.parser import KEYS, SIZE_LIMIT, parse_manifest, read_manifest
from sgxrewrite.manifest.policy_compiler import compile_policy, follow_links
from sgxrewrite.manifest.policy_versions import VERSIONS
from sgxrewrite.manifest.report import describe_policy, unprotected
from sgxrewrite.manifest.values import LIST_LIMIT
from sgxrewrite.support.errors import SgxRewriteError
from support import ROOT, cli, error_line, invoke

SAMPLE_PATH = ROOT / "tests" / "support" / "samples" / "manifest-format-1.toml"
SAMPLE = SAMPLE_PATH.read_text(encoding="utf-8")


def compiled(text, version=None):
    return compile_policy(parse_manifest(text), "/app/program", {}, version)


def message_for(text):
    with pytest.raises(SgxRewriteError) as caught:
        parse_manifest(text, "app.toml")
    return str(caught.value)


def test_the_sample_of_format_1_is_read():
    assert read_manifest(SAMPLE_PATH) == Manifest(
        profile="locked",
        working_directory="/var/lib/app",
        application_name="ledger",
        product_id=7,
        version=3,
        trusted_files=("/etc/app.conf", "/usr/share/données de l'app/"),
        allowed_files=("/var/log/app/", "/etc/resolv.conf"),
        encrypted_directories=(
            EncryptedDirectory("/var/lib/app/"),
            EncryptedDirectory("/var/cache/app/", "mrenclave"),
            EncryptedDirectory("/srv/shared/", "team"),
        ),
        included_code=("/usr/bin/gzip",),
        fixed_arguments=("--config", "/etc/app.conf"),
        allowed_arguments=("--verbose", "--port=*"),
        fixed_environment={"TZ": "UTC"},
        allowed_environment=("LANG", "LC_*"),
        connect=("10.0.0.0/8:5432", "[::1]:8000-8099", "unix:/run/app.sock"),
        listen=("*:443",),
        host_signals=("SIGTERM", "SIG40"),
        allowed_syscalls=(),
        denied_syscalls=("ptrace", "mount"),
        shared_memory=False,
        memory_limit=2 << 30,
        thread_limit=64,
        sgx1_heap_size=512 << 20,
        sgx1_threads=8,
    )


def test_the_sample_compiles_to_the_same_measured_bytes():
    policy = compiled(SAMPLE, VERSIONS[1])
    assert hashlib.sha256(policy).hexdigest()[:32] == "4dbeda593c43e8e5dbafa777fc3cb914"


def test_a_profile_gives_the_defaults():
    assert parse_manifest("") == Manifest()
    assert parse_manifest('profile = "locked"') == LOCKED
    assert parse_manifest('arguments.fixed = ["x"]').allowed_arguments == ()


SAVED_FORMS = {
    "crlf": SAMPLE.replace("\n", "\r\n").encode(),
    "cr": SAMPLE.replace("\n", "\r").encode(),
    "byte-order mark": codecs.BOM_UTF8 + SAMPLE.encode(),
    "utf-16": SAMPLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
    "spaces": ("\n \n" + SAMPLE.replace("\n", " \t\n  ")).encode(),
    "no final newline": SAMPLE.rstrip().encode(),
    "doubled slashes": SAMPLE.replace("/var/", "//var/./").encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(form):
    assert parse_manifest(SAVED_FORMS[form]) == parse_manifest(SAMPLE)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('# trustd\n[files]\n\ntrustd = ["/a"]', 4, "the nearest is trusted, under [files]"),
        ('profil = "open"', 1, "the nearest is profile"),
        ('[files]\nprofile = "locked"', 2, "profile, above the first table"),
        ('\ntrusted = ["/a"]', 2, "trusted, under [files]"),
        ("\n[file]\n", 2, "the nearest is [files]"),
        ("[files.trusted]\nx = 1", 1, "must be a list, not a table"),
        ('"files.trusted" = []', 1, "no such key"),
        ("files = 1", 1, "must be a table"),
        ('[[files]]\ntrusted = ["/a"]', 1, "must be a table"),
        ('profile = "lockd"', 1, 'the nearest is "locked"'),
        ('[arguments]\nallowed = []\n[files]\nallowed = "/a"', 4, "a list, not a string"),
        ('[files]\nallowed = [\n "/a",\n "b",\n]', 4, '"b" is not an absolute path'),
        ('files = { allowed = ["/a"], trusted = [\n"/a/../b"] }', 2, 'holds ".."'),
        ('files.allowed = ["/a/*.log"]', 1, "wildcard"),
        ('files.allowed = ["/a\\u0000"]', 1, "NUL"),
        ('files.encrypted = ["/a"]', 1, "with a / at its end"),
        ('[[files.encrypted]]\npath = "/a/"\nkeys = "x"', 3, 'the nearest is "key"'),
        ('files.encrypted = [{path = "/a/", key = "../x"}]', 1, "not a key's name"),
        ('[files]\nallowed = ["/a/"]\nencrypted = ["/a/"]', 2, "both allowed and encrypted"),
        ('[code]\ngenerated = "true"', 2, "must be a boolean"),
        ("threads.limit = true", 1, "must be a whole number"),
        ("application.version = 65536", 1, "from 0 to 65535"),
        ('memory.limit = "lots"', 1, "not a size"),
        ("memory.limit = 512", 1, "out of range"),
        ('network.connect = ["example.com:443"]', 1, "not a numeric address"),
        ('network.connect = ["10.0.0.1"]', 1, "no port"),
        ('network.listen = ["10.0.0.1/8:80"]', 1, "beyond its prefix"),
        ('network.listen = ["*:90-80"]', 1, "rising range"),
        ('signals.allowed = ["TERM"]', 1, 'the nearest is "SIGTERM"'),
        ('syscalls.denied = ["ptrase"]', 1, 'the nearest is "ptrace"'),
        ('environment.allowed = ["A=b"]', 1, "environment.fixed"),
        ("format = 2", 1, "upgrade"),
        ("\nprofile = \u201copen\u201d", 2, "curly quotes"),
        ('profile = "open"\nprofile = "locked"', 2, "not valid TOML"),
        ('\n\nfiles.allowed = ["/é"]'.encode("latin-1"), 3, "save it as UTF-8"),
        pytest.param("a = " + "[" * 100_000, 1, "nested too deeply", id="brackets"),
        pytest.param("a." * 100_000 + "b = 1", 1, "nested too deeply", id="dots"),
    ],
)
def test_a_fault_names_its_line_and_the_remedy(text, line, words):
    message = message_for(text)
    assert message.startswith(f"app.toml:{line}: ")
    assert words in message


def test_the_locale_does_not_change_the_measurement(tmp_path):
    (tmp_path / "app.toml").write_text('files.allowed = ["/données/"]', encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = ("-o", tmp_path / "true.sgx", "--manifest", tmp_path / "app.toml", "--json")
    here = invoke("build", "/bin/true", *options).succeeded()
    there = cli("build", "/bin/true", *options, env=ascii_only).succeeded()
    assert json.loads(here.stdout)["mrenclave"] == json.loads(there.stdout)["mrenclave"]


def test_limits():
    assert "larger than 8 MiB" in message_for("#" * (SIZE_LIMIT + 1))
    assert "more than 100000" in message_for(f"files.allowed = {['/a'] * (LIST_LIMIT + 1)}")
    assert "longer than 4095" in message_for(f"files.allowed = ['/{'a' * 4095}']")


def test_build_stops_at_a_bad_manifest(tmp_path):
    (tmp_path / "app.toml").write_text("[files]\nalowed = []\n")
    options = ("-o", tmp_path / "true.sgx", "--manifest", tmp_path / "app.toml")
    assert "app.toml:2: files.alowed" in error_line(invoke("build", "/bin/true", *options))
    assert not (tmp_path / "true.sgx").exists()


def test_the_order_of_a_set_is_not_measured_but_that_of_arguments_is():
    text = 'files.allowed = {0}\nenvironment.allowed = {0}\narguments.fixed = ["/a", "/b"]'
    assert compiled(text.format(["/a", "/b"])) == compiled(text.format(["/b", "/a", "/a"]))
    assert compiled("arguments.fixed = ['a', 'b']") != compiled("arguments.fixed = ['b', 'a']")


def test_rules_are_compiled_through_the_links_of_the_image():
    links = {"/lib": "usr/lib", "/usr/lib/up": "../share", "/loop": "/loop"}
    assert follow_links("/lib/up/x/", links) == "/usr/share/x"
    with pytest.raises(SgxRewriteError, match="loop"):
        follow_links("/loop/x", links)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\r\n",
        b"\xef\xbb\xbf",
        b"# profile = ",
        b"[files]\n",
        b"format = 1",
        "".encode("utf-16"),
    ],
)
def test_a_file_that_sets_nothing_is_not_taken_for_open(content, tmp_path):
    (tmp_path / "app.toml").write_bytes(content)
    with pytest.raises(SgxRewriteError, match=r'sets nothing.*profile = "open"'):
        read_manifest(tmp_path / "app.toml")


def test_what_is_left_unprotected_is_listed():
    least = unprotected(dataclasses.replace(LOCKED, working_directory="/"))
    assert [line.split()[0].strip(":,") for line in least] == [
        *("standard", "pipes", "event", "signals", "processes", "time", "the")
    ]
    lines = unprotected(parse_manifest(SAMPLE))
    assert "files: /var/log/app/, /etc/resolv.conf" in lines
    assert "network, listening: *:443" in lines
    assert "insecure_unmeasured" in unprotected(parse_manifest("code.insecure_unmeasured=true"))[0]


def test_the_keys_of_a_table_stand_together():
    """`learn` writes them in this order, and TOML allows each table only once."""
    tables = [table for table, _ in itertools.groupby(key.rpartition(".")[0] for key in KEYS)]
    assert tables[0] == "" and len(tables) == len(set(tables))


def test_every_key_is_documented():
    page = (ROOT / "docs" / "reference" / "manifest.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in page] == []
    for example in re.findall(r"```toml\n(.*?)```", page, re.DOTALL):
        assert parse_manifest(example) != Manifest()


def check_read_or_refused(content):
    try:
        manifest = parse_manifest(content)
    except SgxRewriteError as error:
        assert str(error).isprintable()
    else:
        assert compile_policy(manifest, "/app/program", {})
        assert json.loads(json.dumps(describe_policy(manifest)))["profile"] == manifest.profile


@given(st.integers(0, len(SAMPLE)), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_manifest_is_read_or_refused(start, length, insertion):
    data = SAMPLE.encode()
    check_read_or_refused(data[:start] + insertion + data[start + length :])


WORDS = st.text(st.characters(max_codepoint=0xFFFF, codec="utf-8"), max_size=12)
SCALARS = st.booleans() | st.integers() | WORDS | st.sampled_from(re.findall('"(.*?)"', SAMPLE))


@given(st.sampled_from(sorted(KEYS)), SCALARS | st.lists(SCALARS, max_size=3))
def test_any_value_under_any_key_is_read_or_refused(key, value):
    check_read_or_refused(f"{key} = {json.dumps(value)}")


@given(st.integers(0, 20), st.sampled_from([key for key in KEYS if "." in key]))
def test_a_misspelt_key_is_never_ignored(blank_lines, key):
    table, name = key.split(".")
    message = message_for(f"[{table}]\n" + f"# {name}x = 1\n" * blank_lines + f"{name}x = 1")
    assert message.startswith(f"app.toml:{blank_lines + 2}: ")
    assert f"the nearest is {name}, under [{table}]" in message
