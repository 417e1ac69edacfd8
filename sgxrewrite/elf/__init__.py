"""Reads ELF files: `reader` what every build needs, the others what the rewriter needs."""
