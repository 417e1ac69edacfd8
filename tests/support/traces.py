"""Write and take apart traces, as docs/reference/audit-formats.md has them."""

import hashlib
import hmac
import struct

CLIENT, LIBRARY, INPUT, INPUT_END, OUTPUT, OUTPUT_END, BROKEN, END = range(1, 9)
HEADER_SIZE, TAG_SIZE = 56, 32


def header(run, image):
    return struct.pack("<8sIIQ32s", b"SGXRWTRC", 1, 0, run, image)


def encoded(records):
    """A group without its tag."""
    body = b"".join(struct.pack("<IIQ", kind, len(it), at) + it for kind, at, it in records)
    return struct.pack("<II", len(body), len(records)) + body


def chained(start, bodies, key):
    """The trace with this header and these encoded groups, and each of its heads."""
    data, heads = bytearray(start), [hashlib.sha256(start).digest()]
    for body in bodies:
        heads.append(hashlib.sha256(heads[-1] + body).digest())
        data += body + hmac.digest(key, heads[-1], "sha256")
    return bytes(data), heads


def groups_of(trace):
    """Each as its bytes, with its tag."""
    at, groups = HEADER_SIZE, []
    while at < len(trace):
        end = at + 8 + struct.unpack_from("<I", trace, at)[0] + TAG_SIZE
        groups.append(trace[at:end])
        at = end
    return groups
