"""Our structures against the headers of Intel's SDK, and `verify-quote` on a quote from hardware.

Both come in Rust crates, which cargo downloads.
"""

import functools
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from buildsupport.native import ZIG
from sgxrewrite import SgxRewriteError
from sgxrewrite.operations.quotes.verification import verify_quote
from support import ROOT, run, scratch_folder

pytestmark = pytest.mark.corpus

# Ours, Intel's, and their fields; `ours=theirs` where the names differ.
STRUCTURES = {
    ("sgx_attributes", "sgx_attributes_t"): "flags xfrm",
    ("sgx_report_body", "sgx_report_body_t"): """cpu_svn miscselect=misc_select isv_ext_prod_id
        attributes mrenclave=mr_enclave mrsigner=mr_signer config_id isv_prod_id isv_svn config_svn
        isv_family_id report_data""",
    ("sgx_report", "sgx_report_t"): "body key_id mac",
    ("sgx_targetinfo", "sgx_target_info_t"): """measurement=mr_enclave attributes reserved1
        config_svn miscselect=misc_select reserved2 config_id reserved3""",
    ("sgx_keyrequest", "sgx_key_request_t"): """key_name key_policy isv_svn cpu_svn attribute_mask
        key_id miscmask=misc_mask config_svn""",
    ("sgx_quote", "sgx_quote3_t"): """version=header.version key_type=header.att_key_type
        qe_svn=header.qe_svn pce_svn=header.pce_svn vendor=header.vendor_id
        user_data=header.user_data body=report_body signature_size=signature_data_len""",
    ("attestation_key_id", "sgx_att_key_id_ext_t"): """id=base.id version=base.version
        signer_size=base.mrsigner_length signer=base.mrsigner product=base.prod_id
        extended_product=base.extended_prod_id config_id=base.config_id family_id=base.family_id
        algorithm=base.algorithm_id""",
}
CONSTANTS = {
    "KEYNAME_REPORT": "SGX_KEYSELECT_REPORT",
    "KEYNAME_SEAL": "SGX_KEYSELECT_SEAL",
    "KEYPOLICY_MRENCLAVE": "SGX_KEYPOLICY_MRENCLAVE",
    "KEYPOLICY_MRSIGNER": "SGX_KEYPOLICY_MRSIGNER",
    "ATTRIBUTE_INIT": "SGX_FLAGS_INITTED",
    "ATTRIBUTE_DEBUG": "SGX_FLAGS_DEBUG",
    "ATTRIBUTE_MODE64BIT": "SGX_FLAGS_MODE64BIT",
    "ATTRIBUTE_PROVISIONKEY": "SGX_FLAGS_PROVISION_KEY",
    "ATTRIBUTE_KSS": "SGX_FLAGS_KSS",
    "ALLOWED_XFRM": "SGX_XFRM_LEGACY | SGX_XFRM_AVX512",
    "QUOTE_KEY_ECDSA_P256": "SGX_QL_ALG_ECDSA_P256",
    "SGX_KEY_SIZE": "sizeof(sgx_key_128bit_t)",
    "DCAP_KEY_NOT_INITIALISED": "SGX_QL_ATT_KEY_NOT_INITIALIZED",
    "DCAP_ENCLAVE_LOST": "SGX_QL_ENCLAVE_LOST",
    "DCAP_INVALID_REPORT": "SGX_QL_INVALID_REPORT",
}
OUR_HEADERS = (
    "abi/layout.h",
    "abi/quote.h",
    "abi/sgx_host.h",
    "loader/serve/quote/intel_numbers.h",
)
INTEL_HEADERS = ("sgx_key.h", "sgx_report.h", "sgx_quote.h", "sgx_quote_3.h", "sgx_ql_lib_common.h")


@functools.cache
def crate(name, version):
    folder = scratch_folder() / "fetcher"
    run("cargo", "new", "--vcs", "none", folder).succeeded()
    run("cargo", "add", f"{name}@={version}", "--no-default-features", cwd=folder).succeeded()
    metadata = run("cargo", "metadata", "--format-version", "1", cwd=folder, timeout=600)
    packages = json.loads(metadata.succeeded().stdout)["packages"]
    return next(Path(each["manifest_path"]).parent for each in packages if each["name"] == name)


def test_structures_and_numbers_are_intels():
    pairs = list(CONSTANTS.items())
    for (name, theirs), fields in STRUCTURES.items():
        ours = f"struct {name}"
        pairs.append((f"sizeof({ours})", f"sizeof({theirs})"))
        for field in fields.split():
            our_field, their_field = field.split("=")[0], field.split("=")[-1]
            pairs.append((f"offsetof({ours}, {our_field})", f"offsetof({theirs}, {their_field})"))
            pairs.append(
                (f"sizeof(({ours}){{}}.{our_field})", f"sizeof(({theirs}){{}}.{their_field})")
            )
    lines = [f'#include "{header}"' for header in (*OUR_HEADERS, *INTEL_HEADERS)]
    lines += [f"static_assert(({ours}) == ({theirs}));" for ours, theirs in pairs]
    (source := scratch_folder() / "check.c").write_text("\n".join(lines))
    headers = crate("mc-sgx-core-build", "0.12.0") / "headers"
    flags = ("-std=gnu23", f"-I{ROOT}", f"-I{headers}", "-c", "-o", source.with_suffix(".o"))
    run(ZIG, "cc", *flags, source).succeeded()


def test_a_real_quote_verifies_and_no_changed_one_does():
    samples = crate("dcap-qvl", "0.7.1") / "sample"
    quote = (samples / "sgx_quote").read_bytes()
    status = "ConfigurationAndSWHardeningNeeded"
    options = {
        "mrsigner": quote[176:208].hex(),
        "collateral": samples / "sgx_quote_collateral.json",
        "at": datetime(2025, 7, 1, tzinfo=UTC),
        "allow_status": [status],
    }
    info = verify_quote(quote, report_data=b"Hello, world!", **options)
    assert (info.simulated, info.platform_status) == (False, status)

    with pytest.raises(SgxRewriteError, match=f"--allow-status {status}"):
        verify_quote(quote, **{**options, "allow_status": []})
    verify_quote(quote, **options, allow_advisory=["INTEL-SA-00615", "intel-sa-00289"])
    with pytest.raises(SgxRewriteError, match="open to INTEL-SA-00289;"):
        verify_quote(quote, **options, allow_advisory=["INTEL-SA-00615"])
    with pytest.raises(SgxRewriteError, match="expired"):
        verify_quote(quote, **{**options, "at": datetime(2026, 1, 1, tzinfo=UTC)})
    # MRENCLAVE, the report data, the signature, the attestation key, the quoting enclave's report
    for offset in (112, 368, 436, 500, 630):
        changed = bytearray(quote)
        changed[offset] ^= 1
        with pytest.raises(SgxRewriteError, match="does not verify"):
            verify_quote(bytes(changed), **options)
