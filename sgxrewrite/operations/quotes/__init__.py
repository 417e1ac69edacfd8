"""`verify-quote` and `verify-tls`: check the quotes by which an enclave proves its identity."""
