"""The stored form of encrypted directories, outside any enclave.

This follows docs/reference/encrypted-format.md and shares nothing with the runtime, so the tests
that pass files between the two also check that page.
"""
