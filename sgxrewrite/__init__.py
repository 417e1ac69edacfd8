"""Turn unmodified Linux x86-64 programs into signed SGX enclave images.

Each name's module is imported on first use, which keeps the command line quick to start.
The subpackages are layers, and each imports only from those before it:

    support < edl, elf, encrypted < passes, manifest < resolve < image < operations < commands
"""

import importlib
import sys
from typing import TYPE_CHECKING

from sgxrewrite._aliases import ALIASES, AliasImporter
from sgxrewrite.support.errors import SgxRewriteError as SgxRewriteError
from sgxrewrite.version import __version__ as __version__

sys.meta_path.append(AliasImporter())

_API = {
    "manifest.manifest": ("EncryptedDirectory", "Manifest"),
    "manifest.parser": ("parse_manifest", "read_manifest"),
    "operations.auditing.observer_image": ("audit_observer",),
    "operations.auditing.recording": ("Recording", "audit_record"),
    "operations.auditing.report": ("AuditAlarm", "AuditReport", "AuditedRun"),
    "operations.auditing.verification": ("audit_verify",),
    "operations.batching.build": ("batch",),
    "operations.batching.report": ("BatchItem", "BatchReport"),
    "operations.building": ("build",),
    "operations.comparison": ("Comparison", "Difference", "diff"),
    "operations.costs.estimate": ("CostCause", "ModelledCost", "cost"),
    "operations.diagnosis.checks": ("Check", "Diagnosis", "doctor"),
    "operations.diagnosis.conformance": ("CaseResult", "SelfTestReport", "self_test"),
    "operations.diagnosis.price_fitting": ("MeasuredPrice",),
    "operations.encryption.conversion": ("decrypt", "encrypt"),
    "operations.encryption.report": ("EncryptionReport", "LeftOut"),
    "operations.exporting": ("export",),
    "operations.inspection": (
        "FileInfo",
        "ImageInfo",
        "PinnedCode",
        "ShuffleInfo",
        "Site",
        "SiteCounts",
        "inspect",
    ),
    "operations.learning.watch": ("Learned", "learn"),
    "operations.quotes.tls": ("TlsInfo", "connect_tls", "verify_tls"),
    "operations.quotes.verification": ("QuoteInfo", "verify_quote"),
    "operations.running": ("run",),
    "operations.signing": ("attach_signature", "sign", "signing_material"),
    "operations.splitting.build": ("SplitLibrary", "split"),
    "operations.verification": ("verify",),
    "support.syscalls": ("Syscall", "load_table"),
}
_MODULE_OF = {name: module for module, names in _API.items() for name in names}

if TYPE_CHECKING:
    from sgxrewrite.manifest.manifest import EncryptedDirectory as EncryptedDirectory
    from sgxrewrite.manifest.manifest import Manifest as Manifest
    from sgxrewrite.manifest.parser import parse_manifest as parse_manifest
    from sgxrewrite.manifest.parser import read_manifest as read_manifest
    from sgxrewrite.operations.auditing.observer_image import audit_observer as audit_observer
    from sgxrewrite.operations.auditing.recording import Recording as Recording
    from sgxrewrite.operations.auditing.recording import audit_record as audit_record
    from sgxrewrite.operations.auditing.report import AuditAlarm as AuditAlarm
    from sgxrewrite.operations.auditing.report import AuditedRun as AuditedRun
    from sgxrewrite.operations.auditing.report import AuditReport as AuditReport
    from sgxrewrite.operations.auditing.verification import audit_verify as audit_verify
    from sgxrewrite.operations.batching.build import batch as batch
    from sgxrewrite.operations.batching.report import BatchItem as BatchItem
    from sgxrewrite.operations.batching.report import BatchReport as BatchReport
    from sgxrewrite.operations.building import build as build
    from sgxrewrite.operations.comparison import Comparison as Comparison
    from sgxrewrite.operations.comparison import Difference as Difference
    from sgxrewrite.operations.comparison import diff as diff
    from sgxrewrite.operations.costs.estimate import CostCause as CostCause
    from sgxrewrite.operations.costs.estimate import ModelledCost as ModelledCost
    from sgxrewrite.operations.costs.estimate import cost as cost
    from sgxrewrite.operations.diagnosis.checks import Check as Check
    from sgxrewrite.operations.diagnosis.checks import Diagnosis as Diagnosis
    from sgxrewrite.operations.diagnosis.checks import doctor as doctor
    from sgxrewrite.operations.diagnosis.conformance import CaseResult as CaseResult
    from sgxrewrite.operations.diagnosis.conformance import SelfTestReport as SelfTestReport
    from sgxrewrite.operations.diagnosis.conformance import self_test as self_test
    from sgxrewrite.operations.diagnosis.price_fitting import MeasuredPrice as MeasuredPrice
    from sgxrewrite.operations.encryption.conversion import decrypt as decrypt
    from sgxrewrite.operations.encryption.conversion import encrypt as encrypt
    from sgxrewrite.operations.encryption.report import EncryptionReport as EncryptionReport
    from sgxrewrite.operations.encryption.report import LeftOut as LeftOut
    from sgxrewrite.operations.exporting import export as export
    from sgxrewrite.operations.inspection import FileInfo as FileInfo
    from sgxrewrite.operations.inspection import ImageInfo as ImageInfo
    from sgxrewrite.operations.inspection import PinnedCode as PinnedCode
    from sgxrewrite.operations.inspection import ShuffleInfo as ShuffleInfo
    from sgxrewrite.operations.inspection import Site as Site
    from sgxrewrite.operations.inspection import SiteCounts as SiteCounts
    from sgxrewrite.operations.inspection import inspect as inspect
    from sgxrewrite.operations.learning.watch import Learned as Learned
    from sgxrewrite.operations.learning.watch import learn as learn
    from sgxrewrite.operations.quotes.tls import TlsInfo as TlsInfo
    from sgxrewrite.operations.quotes.tls import connect_tls as connect_tls
    from sgxrewrite.operations.quotes.tls import verify_tls as verify_tls
    from sgxrewrite.operations.quotes.verification import QuoteInfo as QuoteInfo
    from sgxrewrite.operations.quotes.verification import verify_quote as verify_quote
    from sgxrewrite.operations.running import run as run
    from sgxrewrite.operations.signing import attach_signature as attach_signature
    from sgxrewrite.operations.signing import sign as sign
    from sgxrewrite.operations.signing import signing_material as signing_material
    from sgxrewrite.operations.splitting.build import SplitLibrary as SplitLibrary
    from sgxrewrite.operations.splitting.build import split as split
    from sgxrewrite.operations.verification import verify as verify
    from sgxrewrite.support.syscalls import Syscall as Syscall
    from sgxrewrite.support.syscalls import load_table as load_table
else:
    __all__ = ["SgxRewriteError", "__version__", *_MODULE_OF]

    def __getattr__(name: str) -> object:
        if f"{__name__}.{name}" in ALIASES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
