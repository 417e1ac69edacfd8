"""Turn unmodified Linux x86-64 programs into signed SGX enclave images."""

from sgxrewrite.errors import SgxRewriteError
from sgxrewrite.version import __version__

__all__ = ["SgxRewriteError", "__version__"]
