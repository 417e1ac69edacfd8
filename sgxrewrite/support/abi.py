"""The numbers and structures of the headers in abi/. No other module may copy one.

A constant has its name in C. A record's docstring names its structure, and its fields are that
structure's members. tests/unit/test_abi_agreement.py has the C compiler confirm all that is here.
"""

from struct import Struct
from typing import Annotated, NamedTuple

# abi/layout.h
PAGE_SIZE = 0x1000
LOWEST_PAGE = 0x10000
SGX2_ENCLAVE_SIZE = 0x400000000000
SGX1_ENCLAVE_SIZE = 0x800000000
RUNTIME_BASE = 0x400000000
MANIFEST_BASE = 0x401000000
PAGE_MAP_BASE = 0x410000000
ARENA_BASE = 0x440000000
THREAD_SLOTS_BASE = 0x500000000
THREAD_SLOT_LIMIT = 0x8000
RUNTIME_END = 0x800000000
THREAD_SLOT_SIZE = 0x20000
SLOT_STACK = 0x1000
SLOT_STACK_TOP = 0x11000
SLOT_THREAD_BLOCK = 0x11000
SLOT_VECTOR_STATE = 0x12000
SLOT_SSA = 0x13000
SLOT_TCS = 0x15000
SSA_FRAME_PAGES = 1
SSA_FRAME_COUNT = 2
ALLOWED_XFRM = 0xE7

# abi/manifest.h
BLOB_CHUNK_SIZE = 4096
MANIFEST_VERSION = 2
MANIFEST_SGX1 = 0x1
MANIFEST_SOLITARY = 0x2
ENTRY_VISIBLE = 0x1
ENTRY_COMPLETE = 0x2
ENTRY_CODE = 0x4
ENTRY_MAPPABLE = 0x8
PLAN_SCRIPT = 0x1
PLAN_FIXED = 0x2
PLAN_EXECUTABLE_STACK = 0x4
PLAN_LINKER_IS_LIBC = 0x8
SCRIPT_LINE_SIZE = 256

# abi/policy.h
POLICY_LOCKED = 0x1
POLICY_ANY_FILE = 0x2
POLICY_ANY_CONNECT = 0x4
POLICY_ANY_LISTEN = 0x8
POLICY_ANY_ARGUMENT = 0x10
POLICY_ANY_VARIABLE = 0x20
POLICY_GENERATED_CODE = 0x40
POLICY_SHARED_MEMORY = 0x80
POLICY_UNMEASURED_CODE = 0x100
POLICY_EXEC_OUTSIDE = 0x200
POLICY_QUEUES = 0x400
POLICY_SEMAPHORES = 0x800
POLICY_KEYRINGS = 0x1000
POLICY_ADMINISTRATION = 0x2000
LIBRARY_INTERFACE_PATH = "/.sgxrewrite-interface"
PROCEDURES_ADDRESS_PREFIX = "sgxrewrite-procedures/"
PROCEDURES_FOLDER = "/.sgxrewrite-procedures"
STARTER_PATH = "/.sgxrewrite-starter"
PATH_ALLOWED, PATH_ENCRYPTED, PATH_ABSENT = range(3)
KEY_SIGNER, KEY_ENCLAVE, KEY_NAMED, KEY_TEMPORARY = range(4)

# abi/rewrite.h
SITE_SYSCALL, SITE_CPUID, SITE_RDTSC, SITE_RDTSCP, SITE_KIND_COUNT = range(5)
REWRITE_CLAIMS_GS = 0x1
REWRITE_SWITCHES_STACKS = 0x2

# abi/shuffle.h
SHUFFLE_TRAP = 0x06
SHUFFLE_ALIGNMENT = 16
SHUFFLE_NO_UNIT = 0xFFFFFFFF
HOOK_SHOW_ORIGINAL = 0x53480000
HOOK_RETURN_TO_ORIGINAL = 0x53480001
HOOK_SWITCHES_STACKS = 0x53480002

# abi/image.h
IMAGE_MAGIC = b"SGXRWIMG"
IMAGE_VERSION = 2
IMAGE_VERSION_ALL_MEASURED = 1
IMAGE_SIGNED = 0x1
IMAGE_THIN = 0x2
IMAGE_SGX1 = 0x4
IMAGE_LOCKED = 0x8
SEGMENT_MEASURED = 0x1
SEGMENT_IN_STORE = 0x2

# abi/sgx.h and abi/sgx_host.h
SECINFO_R = 0x1
SECINFO_W = 0x2
SECINFO_X = 0x4
SECINFO_TCS = 0x100
SECINFO_REG = 0x200
ATTRIBUTE_DEBUG = 0x2
ATTRIBUTE_MODE64BIT = 0x4
MISCSELECT_EXINFO = 0x1
XFRM_LEGACY = 0x3
GPR_RAX, GPR_RCX, GPR_RDX, GPR_RBX, GPR_RSP, GPR_RBP, GPR_RSI, GPR_RDI = range(0, 64, 8)
GPR_R8, GPR_R9, GPR_R10, GPR_R11, GPR_R12, GPR_R13, GPR_R14, GPR_R15 = range(64, 128, 8)
GPR_RIP = 136
CPUID_SGX_LEAF = 0x12
CPUID_SGX1 = 0x1
CPUID_SGX2 = 0x2
SGX_MODULUS_SIZE = 384
SGX_REPORTDATA_SIZE = 64

# abi/quote.h and abi/sgx_host.h
QUOTE_VERSION = 3
SIGNED_AS_LOCKED = 0x1
SIMULATED_QUOTE_VENDOR = b"sgxrewrite-model"

# abi/debugger.h
DEBUGGER_SYSCALL = 184
DEBUGGER_CODE_MAPPED = 1

# These have no name in C. They follow from the places of members.
UNDIGESTED_SIZE = 48  # the end of an image that its digest leaves out, from the digest on
SIGSTRUCT_HEAD_END = 128  # the signature covers the head, which starts at 0, and the body
SIGSTRUCT_BODY_START = 900
SIGSTRUCT_BODY_END = 1028

# A field's annotation holds its `struct` format. An `x` there skips members that Python ignores.
U8 = Annotated[int, "B"]
U16 = Annotated[int, "H"]
U32 = Annotated[int, "I"]
U64 = Annotated[int, "Q"]
Hash = Annotated[bytes, "32s"]
RsaNumber = Annotated[bytes, "384s"]
PackedAttributes = Annotated[bytes, "16s"]
PackedBlob = Annotated[bytes, "48s"]
PackedExtent = Annotated[bytes, "16s"]
PackedList = Annotated[bytes, "8s"]


class BlobRecord(NamedTuple):
    """struct blob"""

    root: Hash
    size: U64
    table_index: U32  # `index` in C; a tuple has a method of that name
    reserved: U32 = 0


class ManifestRecord(NamedTuple):
    """struct manifest"""

    version: U32
    flags: U32
    enclave_size: U64
    memory_limit: U64
    sgx1_heap_size: U64
    sgx1_arena_size: U64
    sgx1_page_map_size: U64
    built_threads: U32
    thread_limit: U32
    program_path: U32
    policy: U32
    catalog: PackedBlob


class EntryRecord(NamedTuple):
    """struct catalog_entry"""

    name: U32
    parent: U32
    mode: U32
    flags: U32
    first_child: U32
    child_count: U32
    link_target: U32
    modified: U32
    content: PackedBlob
    rewrite: PackedBlob


class StartPlanRecord(NamedTuple):
    """struct start_plan"""

    flags: U32
    text_size: U32
    step_count: U32 = 0
    header_count: U32 = 0
    start: U64 = 0
    size: U64 = 0
    offset: U64 = 0
    alignment: U64 = 0
    entry_point: U64 = 0
    headers: U64 = 0


class LoadStepRecord(NamedTuple):
    """struct load_step"""

    start: U64
    size: U64
    offset: U64
    cleared: U32
    rights: U16
    is_of_file: U16


class PolicyListRecord(NamedTuple):
    """struct policy_list"""

    offset: U32
    item_count: U32  # `count` in C; a tuple has a method of that name


class PathRuleRecord(NamedTuple):
    """struct path_rule"""

    path: U32
    length: U32
    is_tree: U32
    protection: U32
    key_binding: U32
    key_name: U32


class AddressRuleRecord(NamedTuple):
    """struct address_rule"""

    family: U16
    prefix_bits: U16
    first_port: U16
    last_port: U16
    address: Annotated[bytes, "16s"]
    name: U32


class PolicyRecord(NamedTuple):
    """struct policy"""

    flags: U32
    application_name: U32
    working_directory: U32
    learning_log: U32
    host_signals: U64
    denied_syscalls: Annotated[bytes, "64s"]
    paths: PackedList
    connect: PackedList
    listen: PackedList
    fixed_arguments: PackedList
    allowed_arguments: PackedList
    fixed_variables: PackedList
    allowed_variables: PackedList
    starter_settings: U32
    default_variables: U32
    shuffled_objects: PackedList
    shuffle_interval_ms: U32
    shuffle_calls: U32


class RewriteHeaderRecord(NamedTuple):
    """struct rewrite_header"""

    image_start: U64
    image_file_offset: U64
    trampolines: U32
    trampolines_size: U32
    patch_count: U32
    map_count: U32
    flags: U32
    room: U32 = 0


class RewritePatchRecord(NamedTuple):
    """struct rewrite_patch"""

    address: U32
    file_offset: U32
    stands_for: U32
    size: U8
    bytes: Annotated[bytes, "15s"]
    reserved: U32 = 0


class RewriteMapRecord(NamedTuple):
    """struct rewrite_map_entry"""

    trampoline: U32
    original: U32


class ShufflePlanRecord(NamedTuple):
    """struct shuffle_plan"""

    unit_count: U32
    fixup_count: U32
    entry_count: U32
    shortcut_count: U32
    return_count: U32
    text_start: U32
    text_size: U32
    text_file_offset: U32
    pointers_start: U32
    pointers_end: U32


class ShuffleUnitRecord(NamedTuple):
    """struct shuffle_unit"""

    start: U32
    size: U32
    fixup_count: U32


class ShuffleFixupRecord(NamedTuple):
    """struct shuffle_fixup"""

    address: U32
    unit: U32


class ShuffleEntryRecord(NamedTuple):
    """struct shuffle_entry"""

    address: U32
    target: U32
    unit: U32


class ShuffleShortcutRecord(NamedTuple):
    """struct shuffle_shortcut"""

    stub: U32
    stub_unit: U32
    pointer: U32
    entry: U32


class ExtentRecord(NamedTuple):
    """struct image_extent"""

    offset: U64
    size: U64


class SegmentRecord(NamedTuple):
    """struct image_segment"""

    address: U64
    size: U64
    file_offset: U64
    secinfo_flags: U32
    flags: U32


class TrailerRecord(NamedTuple):
    """struct image_trailer"""

    file_size: U64
    loader_size: U64
    enclave_size: U64
    segments: PackedExtent
    enclu_sites: PackedExtent
    sigstruct: PackedExtent
    blob_table: PackedExtent
    store: PackedExtent
    description: PackedExtent
    digest: Hash
    flags: U32
    version: U32
    magic: Annotated[bytes, "8s"]


class AttributesRecord(NamedTuple):
    """struct sgx_attributes"""

    flags: U64
    xfrm: U64


class TcsRecord(NamedTuple):
    """struct sgx_tcs"""

    ossa: Annotated[int, "16x Q"]
    nssa: Annotated[int, "4x I"]
    oentry: U64
    ofsbase: Annotated[int, "8x Q"]
    ogsbase: U64
    fslimit: U32
    gslimit: Annotated[int, "I 4024x"]


class SigstructRecord(NamedTuple):
    """struct sgx_sigstruct"""

    header: Annotated[bytes, "16s"]
    date: Annotated[int, "4x I"]
    header2: Annotated[bytes, "16s"]
    software_defined: U32
    modulus: Annotated[bytes, "84x 384s"]
    exponent: U32
    signature: RsaNumber
    miscselect: U32
    miscmask: U32
    attributes: Annotated[bytes, "20x 16s"]
    attribute_mask: PackedAttributes
    enclave_hash: Hash
    isv_prod_id: Annotated[int, "32x H"]
    isv_svn: U16
    q1: Annotated[bytes, "12x 384s"]
    q2: RsaNumber


class ReportBodyRecord(NamedTuple):
    """struct sgx_report_body"""

    attributes: Annotated[bytes, "48x 16s"]
    mrenclave: Hash
    mrsigner: Annotated[bytes, "32x 32s"]
    isv_prod_id: Annotated[int, "96x H"]
    isv_svn: U16
    report_data: Annotated[bytes, "60x 64s"]


class QuoteRecord(NamedTuple):
    """struct sgx_quote"""

    version: U16
    vendor: Annotated[bytes, "10x 16s"]
    body: Annotated[bytes, "20x 384s"]
    signature_size: U32


def _layout(record: type) -> Struct:
    return Struct("<" + " ".join(each.__metadata__[0] for each in record.__annotations__.values()))


BLOB = _layout(BlobRecord)
MANIFEST = _layout(ManifestRecord)
ENTRY = _layout(EntryRecord)
START_PLAN = _layout(StartPlanRecord)
LOAD_STEP = _layout(LoadStepRecord)
POLICY_LIST = _layout(PolicyListRecord)
PATH_RULE = _layout(PathRuleRecord)
ADDRESS_RULE = _layout(AddressRuleRecord)
POLICY = _layout(PolicyRecord)
REWRITE_HEADER = _layout(RewriteHeaderRecord)
REWRITE_PATCH = _layout(RewritePatchRecord)
REWRITE_MAP = _layout(RewriteMapRecord)
SHUFFLE_PLAN = _layout(ShufflePlanRecord)
SHUFFLE_UNIT = _layout(ShuffleUnitRecord)
SHUFFLE_FIXUP = _layout(ShuffleFixupRecord)
SHUFFLE_ENTRY = _layout(ShuffleEntryRecord)
SHUFFLE_SHORTCUT = _layout(ShuffleShortcutRecord)
EXTENT = _layout(ExtentRecord)
SEGMENT = _layout(SegmentRecord)
TRAILER = _layout(TrailerRecord)
ATTRIBUTES = _layout(AttributesRecord)
TCS = _layout(TcsRecord)
SIGSTRUCT = _layout(SigstructRecord)
REPORT_BODY = _layout(ReportBodyRecord)
QUOTE = _layout(QuoteRecord)

WORD = Struct("<Q")  # an item of the blob table, an ENCLU site, or a gate pointer
STRING_OFFSET = Struct("<I")  # an item of one of a policy's lists of strings


def round_up(value: int, alignment: int) -> int:
    return value + -value % alignment


def pad(data: bytes, alignment: int) -> bytes:
    return data.ljust(round_up(len(data), alignment), b"\0")
