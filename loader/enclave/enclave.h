/* Building the enclave through the driver, and changing its pages afterwards. */
#pragma once
#include "base/base.h"

#define FIRST_TCS (THREAD_SLOTS_BASE + SLOT_TCS)

/* Builds, initialises and maps the image's enclave. Fails with a message. */
void enclave_build(void);

/* In a fork child: lets go of the parent's enclave. */
void enclave_drop_inherited(void);

long enclave_restrict_pages(uint64_t address, uint64_t size, uint64_t rights);
long enclave_retype_pages(uint64_t address, uint64_t size, uint64_t type);
long enclave_remove_pages(uint64_t address, uint64_t size);

bool processor_has_sgx2(void);
