/* Getting a descriptor of the SGX device. Each enclave needs an open of its own. */
#pragma once

/* Returns the descriptor, which becomes HIDDEN_DEVICE. Fails with a message. */
int device_open(void);

/* Call this before anything that may take the device out of reach, such as setuid or chroot. It
 * starts the keeper: a small process that keeps the present rights, and only opens the device for
 * the program's later children. */
void device_keep_access(void);

void device_after_fork(void);

/* The keeper is the loader, started with this variable. It ends with its last client. */
#define KEEPER_NAME "sgx-device"
#define KEEPER_VARIABLE "SGXREWRITE_DEVICE_KEEPER"
int device_run_keeper(void);
