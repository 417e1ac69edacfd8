"""How a quote shows that its enclave is locked.

A report has no field for that which every processor offers: ISVEXTPRODID and ISVFAMILYID need KSS,
ISVPRODID and ISVSVN go into the seal keys, and the report data is the program's to choose. So the
signer says it in the SIGSTRUCT, and in `quote_with_profile` a copy of that follows the quote. It
speaks of one MRENCLAVE, which covers the policy. The host can withhold it, but cannot make one.
"""

from __future__ import annotations

from sgxrewrite.image.sigstruct import Sigstruct
from sgxrewrite.support import abi


def is_vouched_locked(after_quote: bytes, mrenclave: str, mrsigner: str) -> bool:
    """Whether the bytes that follow a quote are its own signer's word that it is locked."""
    if len(after_quote) != abi.SIGSTRUCT.size:
        return False
    try:
        sigstruct = Sigstruct.decode(after_quote)
    except ValueError:
        return False
    return (
        sigstruct.identity.locked
        and sigstruct.identity.mrenclave.hex() == mrenclave
        and sigstruct.mrsigner == mrsigner
        and sigstruct.has_valid_signature()
    )
