/* Clients: the peers that speak TLS, to the key that the starter made and attested. */
#pragma once
#include <stdint.h>

/* To be called before anything else uses OpenSSL. */
void clients_prepare(int listener_fd);
void clients_accept(bool is_wanted);

/* To be called every so often: drops handshakes that take too long. */
void clients_tick(int64_t untrusted_now);
