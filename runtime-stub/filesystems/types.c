/* Every type of file that has paths, apart from the image's own. */
#include "files/hooks.h"

extern const struct file_operations proc_operations, device_operations, attestation_operations,
    encrypted_operations;

/* Made-up files come first, so that no rule of the manifest can give one to the host. */
const struct file_operations *const file_types[] = {
    &proc_operations, &device_operations, &attestation_operations, &encrypted_operations, NULL,
};
