"""Turn unmodified Linux x86-64 programs into signed SGX enclave images.

Each name's module is imported on first use, which keeps the command line quick to start.
"""

import importlib
from typing import TYPE_CHECKING

from sgxrewrite.errors import SgxRewriteError as SgxRewriteError
from sgxrewrite.version import __version__ as __version__

_API = {
    "batch_build": ("batch",),
    "batch_report": ("BatchItem", "BatchReport"),
    "building": ("build",),
    "comparison": ("Comparison", "Difference", "diff"),
    "conformance": ("CaseResult", "SelfTestReport", "self_test"),
    "diagnosis": ("Check", "Diagnosis", "doctor"),
    "exporting": ("export",),
    "inspection": ("FileInfo", "ImageInfo", "Site", "SiteCounts", "inspect"),
    "learning": ("Learned", "learn"),
    "manifest": ("parse_manifest", "read_manifest"),
    "policy": ("EncryptedDirectory", "Manifest"),
    "quote": ("QuoteInfo", "verify_quote"),
    "running": ("run",),
    "signing": ("attach_signature", "sign", "signing_material"),
    "syscalls": ("Syscall", "load_table"),
    "verification": ("verify",),
}
_MODULE_OF = {name: module for module, names in _API.items() for name in names}

if TYPE_CHECKING:
    from sgxrewrite.batch_build import batch as batch
    from sgxrewrite.batch_report import BatchItem as BatchItem
    from sgxrewrite.batch_report import BatchReport as BatchReport
    from sgxrewrite.building import build as build
    from sgxrewrite.comparison import Comparison as Comparison
    from sgxrewrite.comparison import Difference as Difference
    from sgxrewrite.comparison import diff as diff
    from sgxrewrite.conformance import CaseResult as CaseResult
    from sgxrewrite.conformance import SelfTestReport as SelfTestReport
    from sgxrewrite.conformance import self_test as self_test
    from sgxrewrite.diagnosis import Check as Check
    from sgxrewrite.diagnosis import Diagnosis as Diagnosis
    from sgxrewrite.diagnosis import doctor as doctor
    from sgxrewrite.exporting import export as export
    from sgxrewrite.inspection import FileInfo as FileInfo
    from sgxrewrite.inspection import ImageInfo as ImageInfo
    from sgxrewrite.inspection import Site as Site
    from sgxrewrite.inspection import SiteCounts as SiteCounts
    from sgxrewrite.inspection import inspect as inspect
    from sgxrewrite.learning import Learned as Learned
    from sgxrewrite.learning import learn as learn
    from sgxrewrite.manifest import parse_manifest as parse_manifest
    from sgxrewrite.manifest import read_manifest as read_manifest
    from sgxrewrite.policy import EncryptedDirectory as EncryptedDirectory
    from sgxrewrite.policy import Manifest as Manifest
    from sgxrewrite.quote import QuoteInfo as QuoteInfo
    from sgxrewrite.quote import verify_quote as verify_quote
    from sgxrewrite.running import run as run
    from sgxrewrite.signing import attach_signature as attach_signature
    from sgxrewrite.signing import sign as sign
    from sgxrewrite.signing import signing_material as signing_material
    from sgxrewrite.syscalls import Syscall as Syscall
    from sgxrewrite.syscalls import load_table as load_table
    from sgxrewrite.verification import verify as verify
else:
    __all__ = ["SgxRewriteError", "__version__", *_MODULE_OF]

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
