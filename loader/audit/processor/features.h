/* The answers to CPUID and XGETBV, which are the same on every machine. */
#pragma once
#include "base/base.h"

/* x87, SSE and AVX: the vector state that the server has, and what its XGETBV says. */
#define AUDITED_XFRM 0x7
/* What the runtime's XGETBV says. The sizes of XSAVE areas follow from it, and the real XSAVE may
 * write every part that the real processor has. */
#define LARGEST_XCR0 0x602ff

void fixed_cpuid(uint32_t leaf, uint32_t subleaf, uint32_t registers[4]);
/* The name of a feature that those answers promise and this machine lacks, or NULL. */
const char *missing_feature(void);
/* The family, model and stepping of this machine's processor. */
uint32_t real_signature(void);
