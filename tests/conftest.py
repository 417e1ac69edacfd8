"""Set-up for every test. The helpers are in support/."""

import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from buildsupport import native
from corpus.pinned import pinned_folder

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give the session a key and a cache of its own, and fresh native parts."""
    if hasattr(config, "workerinput"):
        return  # a parallel worker inherits all of this
    folder = tempfile.mkdtemp(prefix="sgxrewrite-tests-")
    os.chmod(folder, 0o755)  # some tests drop their privileges
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    if not native.main():
        pytest.exit("the native parts did not build", returncode=1)
    for name in [name for name in os.environ if name.startswith("SGXREWRITE_")]:
        del os.environ[name]
    os.environ.pop("SOURCE_DATE_EPOCH", None)
    os.environ["TEST_SESSION_FOLDER"] = folder
    # Compilers keep their usual caches, or each session would start by filling new ones.
    os.environ["SGXREWRITE_OBJECTS"] = str(native.OBJECTS)
    os.environ.setdefault("GOCACHE", str(native.USER_CACHE / "go-build"))
    os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", str(native.USER_CACHE / "zig"))
    installed = pinned_folder()
    for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
        os.environ[f"XDG_{kind}_HOME"] = f"{folder}/{kind.lower()}"
    if installed.exists():  # the corpus's programs from other registries
        pinned_folder().symlink_to(installed)


@pytest.fixture(autouse=True, scope="session")
def default_signals():
    """Children inherit ignored and blocked signals, as `nohup` and `&` leave them.

    A handler that does nothing keeps this process immune, and exec resets it.
    """
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@pytest.fixture(params=["sim", "strict"])
def backend(request):
    return request.param
