"""`verify-quote`: check that a quote is genuine, and that it is of the expected enclave."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sgxrewrite.image.reader import open_image
from sgxrewrite.manifest.assurance import reasons_not_locked
from sgxrewrite.manifest.manifest import Profile
from sgxrewrite.operations.identity import ExpectedIdentity, FoundIdentity
from sgxrewrite.operations.quotes.profile import is_vouched_locked
from sgxrewrite.operations.quotes.signature import check_signature
from sgxrewrite.support import abi
from sgxrewrite.support.errors import SgxRewriteError, explain_os_errors
from sgxrewrite.support.output import StrPath

LARGEST_QUOTE = 1 << 20
UP_TO_DATE = "UpToDate"
MISMATCH_REMEDY = "do not trust its sender, or correct what you expect"
NOT_VOUCHED = "no SIGSTRUCT that says so follows the quote"
GET_IT_VOUCHED = (
    "do not trust its sender until it sends /dev/attestation/quote_with_profile, "
    "or you check the quote with --image"
)
UNKNOWN_SIGNER = "anyone can sign this measurement as locked; add --mrsigner or --image"


@dataclass(frozen=True)
class QuoteInfo:
    """What a quote says. Digests and the report data are in hex."""

    mrenclave: str
    mrsigner: str
    product_id: int
    version: int
    debug: bool
    report_data: str
    simulated: bool
    platform_status: str | None = None  # Intel's TCB status; None if it is simulated
    advisories: tuple[str, ...] = ()
    profile: Profile | None = None  # None if neither the signer nor the image says
    warnings: tuple[str, ...] = ()


def verify_quote(
    quote: StrPath | bytes,
    *,
    image: StrPath | None = None,
    mrenclave: str | None = None,
    mrsigner: str | None = None,
    product_id: int | None = None,
    min_version: int | None = None,
    profile: Profile | None = None,
    report_data: bytes | None = None,
    collateral: StrPath | None = None,
    pccs: str | None = None,
    at: datetime | None = None,
    allow_status: Iterable[str] = (),
    allow_simulated: bool = False,
    allow_advisory: Iterable[str] = (),
) -> QuoteInfo:
    """Check a DCAP quote, given as a file or as bytes. Raises SgxRewriteError unless all holds.

    It must match all that is given of an identity, which needs `image`, `mrenclave` or `mrsigner`.
    Intel's collateral comes from a JSON file, from the service at `pccs`, or else from Intel's own.
    """
    name = "the quote" if isinstance(quote, bytes) else quote
    identity = ExpectedIdentity(mrenclave, mrsigner, product_id, min_version, profile)
    expected = ExpectedEnclave.of(name, identity, image)
    trust = PlatformTrust(
        collateral, pccs, at, tuple(allow_status), allow_simulated, tuple(allow_advisory)
    )
    data = quote if isinstance(quote, bytes) else _read(quote)
    return check_quote(name, data, expected, trust, report_data)


def check_quote(
    name: StrPath,
    untrusted_quote: bytes,
    expected: ExpectedEnclave,
    trust: PlatformTrust,
    report_data: bytes | None,
) -> QuoteInfo:
    info, data = parse_quote(name, untrusted_quote)
    trust.check_simulated(name, info)
    info = expected.check(name, info)
    if report_data is not None:
        _compare(name, info, report_data=padded_report_data(report_data))
    return trust.check_platform(name, info, data)


def padded_report_data(report_data: bytes) -> str:
    """As `QuoteInfo` has it."""
    return report_data.ljust(abi.SGX_REPORTDATA_SIZE, b"\0").hex()


@dataclass(frozen=True)
class PlatformTrust:
    """Which makers of quotes to believe."""

    collateral: StrPath | None = None
    pccs: str | None = None
    at: datetime | None = None
    allow_status: tuple[str, ...] = ()
    allow_simulated: bool = False
    allow_advisory: tuple[str, ...] = ()  # none: any that come with an allowed status

    def check_simulated(self, name: StrPath, info: QuoteInfo) -> None:
        if info.simulated and not self.allow_simulated:
            remedy = "run on SGX hardware, or pass --allow-simulated to test"
            raise SgxRewriteError(name, "it is a simulated quote, which proves nothing", remedy)

    def check_platform(self, name: StrPath, info: QuoteInfo, quote: bytes) -> QuoteInfo:
        """The costly check, which may fetch collateral."""
        self.check_simulated(name, info)
        if info.simulated:
            return info
        refuse_debug(name, info)
        at = self.at or datetime.now(UTC)
        status, advisories = check_signature(name, quote, self.collateral, self.pccs, at)
        if status not in {UP_TO_DATE, *self.allow_status}:
            cause = f"its platform's status is {' '.join((status, *advisories))}"
            remedy = f"update the platform, or accept that with --allow-status {status}"
            raise SgxRewriteError(name, cause, remedy)
        allowed = {each.upper() for each in self.allow_advisory}
        if allowed and (others := [each for each in advisories if each not in allowed]):
            remedy = "use another platform, or read Intel's advisory and add --allow-advisory"
            raise SgxRewriteError(name, f"its platform is open to {' '.join(others)}", remedy)
        return replace(info, platform_status=status, advisories=advisories)


def refuse_debug(name: StrPath, info: QuoteInfo) -> None:
    if info.debug:
        cause = "it is of a debug enclave, which its host can read and change"
        raise SgxRewriteError(name, cause, "build the image without --debug")


@dataclass(frozen=True)
class ImageFacts:
    """What an image says of its quotes."""

    fields: dict[str, object]  # of QuoteInfo
    why_not_locked: str

    @classmethod
    def read(cls, image: StrPath) -> ImageFacts:
        with open_image(image) as opened:
            identity = opened.sigstruct.identity
            fields: dict[str, object] = {
                "mrenclave": identity.mrenclave.hex(),
                "mrsigner": opened.sigstruct.mrsigner,
                "product_id": identity.product_id,
                "version": identity.version,
                "debug": identity.debug,
            }
            return cls(fields, ", and ".join(reasons_not_locked(opened.settings)))


@dataclass(frozen=True)
class ExpectedEnclave:
    identity: ExpectedIdentity
    image: ImageFacts | None

    @classmethod
    def of(
        cls, name: StrPath, identity: ExpectedIdentity, image: StrPath | None
    ) -> ExpectedEnclave:
        if image is None and identity.mrenclave is None and identity.mrsigner is None:
            remedy = "name the enclave that you expect with --image, --mrenclave or --mrsigner"
            raise SgxRewriteError(name, "any enclave can make a valid quote", remedy)
        return cls(identity, None if image is None else ImageFacts.read(image))

    def warnings(self) -> tuple[str, ...]:
        if self.image is not None:
            return ()
        is_anyones_word = self.identity.profile == "locked" and self.identity.mrsigner is None
        return self.identity.warnings() + (UNKNOWN_SIGNER,) * is_anyones_word

    def check(self, name: StrPath, info: QuoteInfo) -> QuoteInfo:
        """Returns `info` with what the expectation adds to it."""
        if self.image is None:
            why_not_locked = "" if info.profile else NOT_VOUCHED
        else:
            _compare(name, info, **self.image.fields)
            why_not_locked = self.image.why_not_locked
            info = replace(info, profile="open" if why_not_locked else "locked")
        found = FoundIdentity(
            info.mrenclave, info.mrsigner, info.product_id, info.version, why_not_locked
        )
        if mismatch := self.identity.first_mismatch(found):
            cause = f"its {mismatch.field.replace('_', ' ')} {mismatch.detail}"
            lacks_proof = mismatch.field == "profile" and self.image is None
            raise SgxRewriteError(name, cause, GET_IT_VOUCHED if lacks_proof else MISMATCH_REMEDY)
        return replace(info, warnings=self.warnings())


def _read(path: StrPath) -> bytes:
    with explain_os_errors(path, "read it", "check the path"), open(path, "rb") as file:
        return file.read(LARGEST_QUOTE)


def parse_quote(name: StrPath, data: bytes) -> tuple[QuoteInfo, bytes]:
    """Also returns the quote without what follows it."""
    remedy = "pass the bytes read from /dev/attestation/quote, whole and not encoded"
    fields = abi.QUOTE.unpack_from(data) if len(data) >= abi.QUOTE.size else None
    if fields is None or (quote := abi.QuoteRecord._make(fields)).version != abi.QUOTE_VERSION:
        cause = f"it is not an SGX quote of version {abi.QUOTE_VERSION}"
        raise SgxRewriteError(name, cause, remedy)
    end = abi.QUOTE.size + quote.signature_size
    if len(data) < end:
        raise SgxRewriteError(name, "it is cut short", remedy)
    body = abi.ReportBodyRecord._make(abi.REPORT_BODY.unpack(quote.body))
    attributes = abi.AttributesRecord._make(abi.ATTRIBUTES.unpack(body.attributes))
    is_locked = is_vouched_locked(data[end:], body.mrenclave.hex(), body.mrsigner.hex())
    info = QuoteInfo(
        mrenclave=body.mrenclave.hex(),
        mrsigner=body.mrsigner.hex(),
        product_id=body.isv_prod_id,
        version=body.isv_svn,
        debug=bool(attributes.flags & abi.ATTRIBUTE_DEBUG),
        report_data=body.report_data.hex(),
        simulated=quote.vendor == abi.SIMULATED_QUOTE_VENDOR,
        profile="locked" if is_locked else None,
    )
    return info, data[:end]


def _compare(name: StrPath, info: QuoteInfo, **expected: object) -> None:
    for field, value in expected.items():
        found = getattr(info, field)
        if value is not None and str(value).lower() != str(found).lower():
            cause = f"its {field.replace('_', ' ')} is {found}, not {value}"
            raise SgxRewriteError(name, cause, MISMATCH_REMEDY)
