"""`Manifest`, a manifest as data: the policy that the runtime enforces, and the enclave's sizes."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from typing import Literal

from sgxrewrite.support import abi

Profile = Literal["open", "locked"]

# True allows everything; otherwise only what is listed.
Allowed = Literal[True] | tuple[str, ...]

SIGNAL_COUNT = 64

# The calls that `locked` refuses, and the flag of the compiled policy that allows each group.
SYSCALL_GROUPS = {
    "queues": abi.POLICY_QUEUES,
    "semaphores": abi.POLICY_SEMAPHORES,
    "keyrings": abi.POLICY_KEYRINGS,
    "administration": abi.POLICY_ADMINISTRATION,
}


def signal_name(number: int) -> str:
    """Real-time signals go by number, since each C library has its own SIGRTMIN."""
    return signal.Signals(number).name if number <= signal.SIGSYS else f"SIG{number}"


SIGNAL_NUMBERS = {signal_name(number): number for number in range(1, SIGNAL_COUNT + 1)}


@dataclass(frozen=True)
class EncryptedDirectory:
    """`key` is "signer", "mrenclave", or the name of a file in /dev/attestation/keys/."""

    path: str
    key: str = "signer"


@dataclass(frozen=True)
class Manifest:
    """A manifest with its profile's defaults filled in. `Manifest()` is the `open` profile."""

    profile: Profile = "open"
    working_directory: str | None = None

    application_name: str | None = None  # None: the program's file name
    product_id: int = 0
    version: int = 0

    trusted_files: tuple[str, ...] = ()
    keep_file_times: bool = False
    allowed_files: tuple[str, ...] = ()
    absent_files: tuple[str, ...] = ()
    encrypted_directories: tuple[EncryptedDirectory, ...] = ()

    included_code: tuple[str, ...] = ()
    generated_code: bool = True
    insecure_unmeasured_code: bool = False
    insecure_exec_outside: bool = False

    fixed_arguments: tuple[str, ...] = ()
    allowed_arguments: Allowed = True
    fixed_environment: dict[str, str] = field(default_factory=dict)
    allowed_environment: Allowed = True

    connect: Allowed = True
    listen: Allowed = True
    host_signals: Allowed = True
    denied_syscalls: tuple[str, ...] = ()

    shared_memory: bool = True
    # None leaves the choice to the image builder. Sizes are in bytes.
    memory_limit: int | None = None
    thread_limit: int | None = None
    sgx1_heap_size: int | None = None
    sgx1_threads: int | None = None

    # Not a manifest key. See `learning_log` in abi/policy.h.
    learning_log: str | None = None
    # Nor is this: the fields that the text set, even if to their defaults.
    stated_fields: frozenset[str] = field(
        default=frozenset(), kw_only=True, compare=False, repr=False
    )

    allowed_syscalls: Allowed = True  # of SYSCALL_GROUPS
    temporary_directories: tuple[str, ...] = ()

    secrets_server: str | None = None
    secrets_ca: str | None = None  # a file's path, or certificates as PEM
    # The name of a resource, under that of a key, a variable or a file.
    secret_keys: dict[str, str] = field(default_factory=dict)
    secret_environment: dict[str, str] = field(default_factory=dict)
    secret_files: dict[str, str] = field(default_factory=dict)
    tls_key: str | None = None
    tls_certificate: str | None = None
    tls_names: tuple[str, ...] = ()

    address_space: int | None = None  # in bytes
    default_environment: dict[str, str] = field(default_factory=dict)

    shuffled_objects: tuple[str, ...] = ()
    shuffle_interval_ms: int = 100
    shuffle_calls: int = 10_000

    @property
    def needs_starter(self) -> bool:
        return bool(self.secrets_server or self.tls_key)

    @property
    def host_paths(self) -> tuple[str, ...]:
        """What the host stores, even where it lies inside a measured tree."""
        encrypted = (each.path for each in self.encrypted_directories)
        return (*self.allowed_files, *encrypted, *self.temporary_directories)


def allowed_syscall_groups(manifest: Manifest) -> tuple[str, ...]:
    return tuple(SYSCALL_GROUPS) if manifest.allowed_syscalls is True else manifest.allowed_syscalls


LOCKED = Manifest(
    profile="locked",
    generated_code=False,
    allowed_arguments=(),
    allowed_environment=(),
    connect=(),
    listen=(),
    host_signals=(),
    shared_memory=False,
    allowed_syscalls=(),
)
PROFILES = {"open": Manifest(), "locked": LOCKED}
