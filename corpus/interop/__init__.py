"""Outside software reads what a confidential service sends. Each module is a command."""
