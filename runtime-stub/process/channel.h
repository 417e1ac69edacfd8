/* An encrypted, authenticated stream from an enclave to a new one with the same identity. The host
 * carries it, and can only cut it off. */
#pragma once
#include "abi/boundary.h"
#include "crypto/crypto.h"

enum channel_side { CHANNEL_PARENT = 1, CHANNEL_CHILD };

struct channel {
    uint8_t key[AES_KEY_SIZE];
    unsigned __int128 message_count; /* in both directions, which take turns; it is the nonce */
};

/* Each returns 0, -EPIPE if the other side is gone, or -EBADMSG, reported, if it is not genuine. */

/* Mutual local attestation, which binds a fresh key to both enclaves and to `purpose`. */
long channel_open(struct channel *channel, enum channel_side side, enum boot_kind purpose);

/* Sizes are multiples of 8, and both sides know them. Sending overwrites the message. */
long channel_send(struct channel *channel, void *message, size_t size);
long channel_receive(struct channel *channel, void *message, size_t size);
