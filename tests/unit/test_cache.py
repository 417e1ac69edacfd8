"""The cache of rewrites saves work and never changes a result."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sgxrewrite.operations.batching import memory as batch_memory
from sgxrewrite.passes import cached, rewrite
from sgxrewrite.support import cache, sources

DATA = Path("/lib64/ld-linux-x86-64.so.2").read_bytes()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SGXREWRITE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def runs(monkeypatch):
    """One item for each time that the passes ran."""
    calls, passes = [], rewrite.rewrite_elf

    def counted(elf, **options):
        calls.append(elf)
        return passes(elf, **options)

    monkeypatch.setattr(rewrite, "rewrite_elf", counted)
    return calls


def test_the_key_is_the_content_and_the_rewriter(runs, monkeypatch):
    first = cached.rewrite(DATA, "one name")
    assert (cached.rewrite(DATA, "another"), len(runs)) == (first, 1)
    cached.rewrite(DATA + b"\0", "one name")
    monkeypatch.setattr(cached, "rewriter_identity", lambda: b"a later version")
    cached.rewrite(DATA, "one name")
    assert len(runs) == 3


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package for the keys to read, with a source deeper than any it has."""
    ignored = shutil.ignore_patterns("__pycache__", "native")
    copy = shutil.copytree(sources.PACKAGE, tmp_path / "package", ignore=ignored)
    for name in ("passes/nested/deeper/new_pass.py", "native/runtime"):
        (copy / name).parent.mkdir(parents=True)
        (copy / name).touch()
    monkeypatch.setattr(sources, "PACKAGE", copy)
    return copy


def files_left_out(memoized_key, paths):
    """Those of the files whose change does not change the key."""
    key, left_out = memoized_key.__wrapped__, []
    for path in paths:
        before = key()
        path.write_bytes(path.read_bytes() + b"\n")
        left_out += [path] * (key() == before)
    return left_out


def test_the_key_of_a_rewrite_covers_the_rewriters_sources_at_any_depth(package):
    layers = ("support", "elf", "passes")
    paths = [path for layer in layers for path in (package / layer).rglob("*.py")]
    assert files_left_out(cached.rewriter_identity, paths) == []


def test_the_key_of_a_batch_covers_every_source_and_native_part(package):
    paths = [*package.rglob("*.py"), package / "native/runtime"]
    assert files_left_out(batch_memory.tool_identity, paths) == []


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-9] + b"?" + old[-8:]]
)
def test_a_damaged_entry_is_redone_and_mended(damage, folder, runs):
    first = cached.rewrite(DATA, "name")
    [entry] = (folder / cached.CACHE_TOPIC).iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached.rewrite(DATA, "name") == cached.rewrite(DATA, "name") == first
    assert len(runs) == 2


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.store("topic", "one", b"value")
    (folder / "topic/one").rename(folder / "topic/two")
    assert cache.load("topic", "two") is None


def test_an_unusable_cache_only_costs_time(folder, runs):
    folder.write_text("a file is in the way")
    assert cached.rewrite(DATA, "name") == cached.rewrite(DATA, "name")
    assert len(runs) == 2


def test_readers_see_only_whole_entries_while_others_write(folder):
    values = [bytes([number]) * 200_000 for number in range(4)]

    def write_and_read(index):
        cache.store("topic", "key", values[index % 4])
        return cache.load("topic", "key") in values

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(100)))
    assert [each.name for each in (folder / "topic").iterdir()] == ["key"]
