/* What building, signing and modelling an enclave need beside sgx.h. The runtime must not include
 * this. Plain numbers come first: assembly uses them too. */
#pragma once
#include "abi/sgx.h"

#define ENCLU_EENTER 2
#define ENCLU_ERESUME 3

/* What a leaf returns in RAX, beside 0. */
#define SGX_INVALID_ATTRIBUTE 2
#define SGX_PAGE_ATTRIBUTES_MISMATCH 19
#define SGX_PAGE_NOT_MODIFIABLE 20
#define SGX_INVALID_CPUSVN 32
#define SGX_INVALID_ISVSVN 64
#define SGX_INVALID_KEYNAME 256

/* R, W and X equal PROT_READ, PROT_WRITE and PROT_EXEC. */
#define SECINFO_R 0x1
#define SECINFO_W 0x2
#define SECINFO_X 0x4
#define SECINFO_RIGHTS 0x7
#define SECINFO_TYPE_SHIFT 8
#define SECINFO_TYPE 0xff00

#define ATTRIBUTE_INIT 0x1
#define ATTRIBUTE_MODE64BIT 0x4
#define ATTRIBUTE_PROVISIONKEY 0x10
#define ATTRIBUTE_EINITTOKENKEY 0x20
#define ATTRIBUTE_KSS 0x80

#define MISCSELECT_EXINFO 0x1
#define XFRM_X87 0x1
#define TCS_DBGOPTIN 0x1

#define EXITINFO_HARDWARE 0x300
#define VECTOR_BR 5
#define GPR_RAX 0
#define GPR_RCX 8
#define GPR_RDX 16
#define GPR_RBX 24
#define GPR_RSP 32
#define GPR_RBP 40
#define GPR_RSI 48
#define GPR_RDI 56
#define GPR_R8 64
#define GPR_R9 72
#define GPR_R10 80
#define GPR_R11 88
#define GPR_R12 96
#define GPR_R13 104
#define GPR_R14 112
#define GPR_R15 120
#define GPR_EXITINFO 160
#define GPR_GSBASE 176

#define PAGE_FAULT_PRESENT 0x1
#define PAGE_FAULT_USER 0x4
#define PAGE_FAULT_KEY 0x20

/* CPUID leaf 0x12. Subleaf 0 has these in EAX, MISCSELECT in EBX, and the largest size's logarithm
 * in DH. Subleaf 1 has the attribute flags in EBX:EAX and XFRM in EDX:ECX. */
#define CPUID_SGX_LEAF 0x12
#define CPUID_SGX1 0x1
#define CPUID_SGX2 0x2

/* For the quotes of quote.h. */
#define QUOTE_VERSION 3
#define QUOTE_KEY_ECDSA_P256 2

/* In place of Intel's, in a quote from the software model. */
#define SIMULATED_QUOTE_VENDOR "sgxrewrite-model"

/* In a SIGSTRUCT's `software_defined`: the signer's word that the measured policy is locked. No
 * report holds that field, so the loader puts a copy of such a SIGSTRUCT behind each quote. */
#define SIGNED_AS_LOCKED 0x1

#ifndef __ASSEMBLER__
struct sgx_secs {
    alignas(4096) uint64_t size;
    uint64_t base;
    uint32_t ssa_frame_pages;
    uint32_t miscselect;
    uint8_t reserved1[24];
    struct sgx_attributes attributes;
    uint8_t mrenclave[32];
    uint8_t reserved2[32];
    uint8_t mrsigner[32];
    uint8_t reserved3[32];
    uint8_t config_id[64];
    uint16_t isv_prod_id;
    uint16_t isv_svn;
    uint16_t config_svn;
    uint8_t reserved4[3834];
};

#define SGX_MODULUS_SIZE 384

/* The signature covers the fields before `modulus`, then `miscselect` to `isv_svn`. */
struct sgx_sigstruct {
    uint8_t header[16];
    uint32_t vendor;
    uint32_t date;
    uint8_t header2[16];
    uint32_t software_defined;
    uint8_t reserved1[84];
    uint8_t modulus[SGX_MODULUS_SIZE];
    uint32_t exponent;
    uint8_t signature[SGX_MODULUS_SIZE];
    uint32_t miscselect;
    uint32_t miscmask;
    uint8_t reserved2[4];
    uint8_t isv_family_id[16];
    struct sgx_attributes attributes;
    struct sgx_attributes attribute_mask;
    uint8_t enclave_hash[32];
    uint8_t reserved3[16];
    uint8_t isv_ext_prod_id[16];
    uint16_t isv_prod_id;
    uint16_t isv_svn;
    uint8_t reserved4[12];
    uint8_t q1[SGX_MODULUS_SIZE];
    uint8_t q2[SGX_MODULUS_SIZE];
};

static_assert(sizeof(struct sgx_secinfo) == 64);
static_assert(sizeof(struct sgx_tcs) == 4096 && offsetof(struct sgx_tcs, gslimit) == 68);
static_assert(sizeof(struct sgx_exinfo) == SSA_EXINFO_SIZE);
static_assert(sizeof(struct sgx_gpr) == SSA_GPR_SIZE);
static_assert(offsetof(struct sgx_gpr, rflags) == GPR_RFLAGS);
static_assert(sizeof(struct sgx_ssa_frame) == 4096);
static_assert(sizeof(struct sgx_report_body) == 384 && sizeof(struct sgx_report) == 432);
static_assert(offsetof(struct sgx_report_body, report_data) == 320);
static_assert(sizeof(struct sgx_targetinfo) == 512);
static_assert(offsetof(struct sgx_targetinfo, config_id) == 64);
static_assert(sizeof(struct sgx_keyrequest) == 512);
static_assert(offsetof(struct sgx_keyrequest, miscmask) == 72);
static_assert(sizeof(struct sgx_secs) == 4096 && offsetof(struct sgx_secs, config_svn) == 260);
static_assert(offsetof(struct sgx_gpr, exitinfo) == GPR_EXITINFO);
static_assert(offsetof(struct sgx_gpr, gsbase) == GPR_GSBASE);
static_assert(sizeof(struct sgx_sigstruct) == SGX_SIGSTRUCT_SIZE);
static_assert(offsetof(struct sgx_sigstruct, miscselect) == 900);
static_assert(offsetof(struct sgx_sigstruct, enclave_hash) == 960);
static_assert(offsetof(struct sgx_sigstruct, q1) == 1040);
#endif
