/* Memory files that the first loader makes, and that all of its family map. */
#pragma once
#include "host/hidden_descriptors.h"

/* Makes it as large as the limit on a file's size allows. Returns that size, or 0 without a file.
 */
size_t family_memory_create(enum hidden_handle handle, size_t least, size_t most);
/* NULL if there is no such file. */
void *family_memory_map(enum hidden_handle handle, size_t size);
