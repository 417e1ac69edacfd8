"""`encrypt` and `decrypt`: copy a tree from a source to a target, each plain or encrypted."""
