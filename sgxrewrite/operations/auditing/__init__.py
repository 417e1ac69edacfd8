"""`audit`: records a server that runs outside an enclave, and checks it by replay."""
