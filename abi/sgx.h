/* The processor's own structures and numbers, from Intel's manual, volume 3D.
 * Plain numbers come first: assembly uses them too. Reserved bytes must be zero.
 * sgx_host.h has those that the runtime does not use, and checks the layouts of all. */
#pragma once

/* ENCLU leaves, in EAX. */
#define ENCLU_EREPORT 0
#define ENCLU_EGETKEY 1
#define ENCLU_EEXIT 4
#define ENCLU_EACCEPT 5
#define ENCLU_EMODPE 6
#define ENCLU_EACCEPTCOPY 7

#define PAGE_TYPE_TCS 1
#define PAGE_TYPE_TRIM 4

/* A SECINFO's flags. The lowest three are the rights: PROT_READ, PROT_WRITE and PROT_EXEC. */
#define SECINFO_PENDING 0x8
#define SECINFO_MODIFIED 0x10
#define SECINFO_PR 0x20
#define SECINFO_TCS 0x100
#define SECINFO_REG 0x200
#define SECINFO_TRIM 0x400

#define ATTRIBUTE_DEBUG 0x2

#define XFRM_LEGACY 0x3
#define XFRM_AVX 0x4
#define XFRM_AVX512 0xe0

/* An SSA frame starts with an XSAVE area and ends with EXINFO, then GPRSGX. */
#define SSA_EXINFO_SIZE 16
#define SSA_GPR_SIZE 184
#define GPR_RFLAGS 128
#define GPR_RIP 136

#define EXITINFO_VECTOR 0xff
#define EXITINFO_VALID 0x80000000

#define VECTOR_DE 0
#define VECTOR_DB 1
#define VECTOR_BP 3
#define VECTOR_UD 6
#define VECTOR_SS 12
#define VECTOR_GP 13
#define VECTOR_PF 14
#define VECTOR_MF 16
#define VECTOR_AC 17
#define VECTOR_XM 19

/* The error code of a #PF. */
#define PAGE_FAULT_WRITE 0x2
#define PAGE_FAULT_FETCH 0x10
#define PAGE_FAULT_EPCM 0x8000

#define KEYNAME_REPORT 3
#define KEYNAME_SEAL 4
#define KEYPOLICY_MRENCLAVE 0x1
#define KEYPOLICY_MRSIGNER 0x2

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

struct sgx_attributes {
    uint64_t flags;
    uint64_t xfrm;
};

struct sgx_secinfo {
    alignas(64) uint64_t flags;
    uint8_t reserved[56];
};

/* Offsets count from the enclave's base. */
struct sgx_tcs {
    uint64_t state;
    uint64_t flags;
    uint64_t ossa;
    uint32_t cssa;
    uint32_t nssa;
    uint64_t oentry;
    uint64_t aep;
    uint64_t ofsbase;
    uint64_t ogsbase;
    uint32_t fslimit;
    uint32_t gslimit;
    uint8_t reserved[4024];
};

struct sgx_exinfo {
    uint64_t address;
    uint32_t error_code;
    uint32_t reserved;
};

struct sgx_gpr {
    uint64_t rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi;
    uint64_t r8, r9, r10, r11, r12, r13, r14, r15;
    uint64_t rflags, rip;
    uint64_t ursp, urbp;
    uint32_t exitinfo;
    uint32_t reserved;
    uint64_t fsbase, gsbase;
};

/* A frame of one page, which holds every XFRM up to AVX-512. */
struct sgx_ssa_frame {
    alignas(4096) uint8_t xsave[4096 - SSA_EXINFO_SIZE - SSA_GPR_SIZE];
    struct sgx_exinfo exinfo;
    struct sgx_gpr gpr;
};

/* ENCLU wants its operands aligned like this; the types below do not say so, as they also travel
 * in messages and files. */
#define SGX_REPORT_ALIGNMENT 512
#define SGX_TARGETINFO_ALIGNMENT 512
#define SGX_KEYREQUEST_ALIGNMENT 512
#define SGX_REPORTDATA_ALIGNMENT 128
#define SGX_KEY_ALIGNMENT 16
#define SGX_REPORTDATA_SIZE 64
#define SGX_KEY_SIZE 16
#define SGX_SIGSTRUCT_SIZE 1808

/* What a report's MAC, and a quote's signature, cover. */
struct sgx_report_body {
    uint8_t cpu_svn[16];
    uint32_t miscselect;
    uint8_t reserved1[12];
    uint8_t isv_ext_prod_id[16];
    struct sgx_attributes attributes;
    uint8_t mrenclave[32];
    uint8_t reserved2[32];
    uint8_t mrsigner[32];
    uint8_t reserved3[32];
    uint8_t config_id[64];
    uint16_t isv_prod_id;
    uint16_t isv_svn;
    uint16_t config_svn;
    uint8_t reserved4[42];
    uint8_t isv_family_id[16];
    uint8_t report_data[SGX_REPORTDATA_SIZE];
};

struct sgx_report {
    struct sgx_report_body body;
    uint8_t key_id[32];
    uint8_t mac[16];
};

struct sgx_targetinfo {
    uint8_t measurement[32];
    struct sgx_attributes attributes;
    uint8_t reserved1[2];
    uint16_t config_svn;
    uint32_t miscselect;
    uint8_t reserved2[8];
    uint8_t config_id[64];
    uint8_t reserved3[384];
};

struct sgx_keyrequest {
    uint16_t key_name;
    uint16_t key_policy;
    uint16_t isv_svn;
    uint8_t reserved1[2];
    uint8_t cpu_svn[16];
    struct sgx_attributes attribute_mask;
    uint8_t key_id[32];
    uint32_t miscmask;
    uint16_t config_svn;
    uint8_t reserved2[434];
};

#endif
