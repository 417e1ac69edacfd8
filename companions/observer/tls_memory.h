/* A budget for what clients make OpenSSL allocate. One that goes past it loses its connection. */
#pragma once

/* Set around each call that works for a client. The chain and the witness are never refused. */
extern bool tls_serves_client;

/* To be called before anything else uses OpenSSL. */
void tls_memory_prepare(void);
