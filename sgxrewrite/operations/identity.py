"""The identity that a verifier expects of an image or of a quote."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from sgxrewrite.manifest.manifest import PROFILES, Profile
from sgxrewrite.support.errors import SgxRewriteError

LARGEST_NUMBER = 0xFFFF


class FoundIdentity(NamedTuple):
    mrenclave: str
    mrsigner: str | None
    product_id: int
    version: int
    why_not_locked: str  # empty if it is locked


class Mismatch(NamedTuple):
    field: str  # of FoundIdentity, or "profile"
    detail: str  # follows the field's name in a sentence


@dataclass(frozen=True)
class ExpectedIdentity:
    """What is None is not checked. `profile` is a minimum: "open" accepts a locked image too."""

    mrenclave: str | None = None
    mrsigner: str | None = None
    product_id: int | None = None
    min_version: int | None = None
    profile: Profile | None = None

    def __post_init__(self) -> None:
        for name in ("product_id", "min_version"):
            number = getattr(self, name)
            if number is not None and not (type(number) is int and 0 <= number <= LARGEST_NUMBER):
                remedy = f"give a whole number from 0 to {LARGEST_NUMBER}"
                raise SgxRewriteError(name, f"no enclave has the value {number!r}", remedy)
        if self.profile not in (None, *PROFILES):
            remedy = f"give one of {', '.join(PROFILES)}"
            raise SgxRewriteError("profile", f"{self.profile!r} is not a profile", remedy)

    def first_mismatch(self, found: FoundIdentity) -> Mismatch | None:
        for field in ("mrenclave", "mrsigner", "product_id"):
            wanted, value = getattr(self, field), getattr(found, field)
            if wanted is not None and (value is None or str(wanted).lower() != str(value)):
                return Mismatch(field, f"is {value}, not {wanted}")
        if self.min_version is not None and found.version < self.min_version:
            return Mismatch("version", f"is {found.version}, below {self.min_version}")
        if self.profile == "locked" and found.why_not_locked:
            return Mismatch("profile", f"does not count as locked: {found.why_not_locked}")
        return None

    def warnings(self) -> tuple[str, ...]:
        """What this identity lets through that its user may not expect."""
        if self.mrsigner is None:
            if self.product_id is None and self.min_version is None:
                return ()
            return ("anyone can sign an image with this product id and version; add --mrsigner",)
        left_open = {
            "--product-id": ("any product", self.product_id),
            "--min-version": ("any version", self.min_version),
            "--profile": ("an open image", self.profile),
        }
        missing = {option: what for option, (what, value) in left_open.items() if value is None}
        if self.mrenclave is not None or not missing:
            return ()
        accepted, options = ", ".join(missing.values()), ", ".join(missing)
        return (f"this identity is loose: from that signer it accepts {accepted}; add {options}",)
