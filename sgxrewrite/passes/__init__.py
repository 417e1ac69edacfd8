"""The rewriter's passes, one a file. Each returns plain data and changes no byte of the object.

find_candidates -> find_functions -> disassemble -> find_sites -> plan_patches -> emit_trampolines
"""
