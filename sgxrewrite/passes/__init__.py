"""The rewriter: finds the instructions that an enclave may not run, and plans jumps around them.

Each pass is one file. It returns plain data and changes no byte of the object:

find_candidates -> find_functions -> find_code -> find_sites -> plan_patches -> ways_in
-> emit_trampolines

`rewrite` runs them in that order, and `cached` keeps the result between builds. `blob` encodes
it for the runtime, and `apply` writes it into a copy of the object for other tools.
"""
