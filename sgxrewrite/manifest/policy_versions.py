"""The versions of the compiled policy. An image's version is that of its `struct manifest`.

An image states its manifest in JSON that is not measured. `inspect` and `verify` believe the
statement only if it compiles to the measured bytes, so a released version's bytes never change.

The policy only grows: a version adds flags, or members at the end of `struct policy`. So one
compiler makes every version, by leaving out what a version lacks. To add one, raise
MANIFEST_VERSION in abi/manifest.h and support/abi.py, and add a row to VERSIONS.
"""

from typing import NamedTuple

from sgxrewrite.manifest.probes import PROBES_2
from sgxrewrite.support import abi


class PolicyVersion(NamedTuple):
    header_size: int  # of its `struct policy`
    flag_count: int  # it has this many POLICY_* flags, from the lowest bit up
    fields: frozenset[str]  # those of `Manifest` that it compiles; an image may state no others
    probes: tuple[str, ...] = ()  # absent under `locked`, unless left to the host


_FIELDS_1 = frozenset(
    {
        *("profile", "working_directory", "application_name", "learning_log"),
        *("allowed_files", "absent_files", "encrypted_directories"),
        *("generated_code", "insecure_unmeasured_code", "insecure_exec_outside"),
        *("fixed_arguments", "allowed_arguments", "fixed_environment", "allowed_environment"),
        *("connect", "listen", "host_signals", "denied_syscalls", "shared_memory"),
    }
)
_FIELDS_2 = _FIELDS_1 | {"allowed_syscalls", "temporary_directories"}
_FIELDS_2 |= {"secrets_server", "secrets_ca", "secret_keys", "secret_environment", "secret_files"}
_FIELDS_2 |= {"tls_key", "tls_certificate", "tls_names", "default_environment"}
_FIELDS_2 |= {"shuffled_objects", "shuffle_interval_ms", "shuffle_calls"}
# Literal numbers, since those of support/abi.py move on.
VERSIONS = {
    1: PolicyVersion(header_size=144, flag_count=10, fields=_FIELDS_1),
    2: PolicyVersion(header_size=168, flag_count=14, fields=_FIELDS_2, probes=PROBES_2),
}


def current_version() -> PolicyVersion:
    return VERSIONS[abi.MANIFEST_VERSION]
