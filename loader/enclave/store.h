/* The folder in which thin images keep their blobs. */
#pragma once
#include "base/base.h"

/* Opens the folder as HIDDEN_STORE, so that chdir and chroot do not lose it. */
void store_open(const char *image_path);

/* The address of the stored blob with this root. Fails with a message. */
long store_map_blob(const uint8_t root[32]);

void store_after_fork(void);
