"""For PyInstaller. Each of these modules needs a library that the program must unpack."""

import ctypes
import hashlib
import sqlite3
import subprocess
import sys

print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchall())
print(hashlib.sha256(b"cod").hexdigest(), ctypes.CDLL(None).abs(-3), flush=True)
if len(sys.argv) == 1:
    subprocess.run([sys.executable, "again"], check=True)
