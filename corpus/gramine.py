"""Run a program under gramine-direct, the peer that benchmarks are measured beside."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

# Gramine's own glibc comes first, as its documentation advises, and no file is hashed.
MANIFEST = """
libos.entrypoint = "{{ program }}"
loader.log_level = "error"
loader.insecure__use_cmdline_argv = true
loader.insecure__use_host_env = true
loader.env.LD_LIBRARY_PATH = "/lib:/usr/lib/x86_64-linux-gnu"
sys.enable_sigterm_injection = true
sys.insecure__allow_eventfd = true
sys.stack.size = "8M"
sgx.allowed_files = ["file:/"]
fs.start_dir = "{{ work }}"
fs.mounts = [
  { path = "/lib", uri = "file:{{ gramine.runtimedir() }}" },
  { path = "/lib/x86_64-linux-gnu", uri = "file:/usr/lib/x86_64-linux-gnu" },
  { path = "/lib64", uri = "file:/usr/lib64" },
  { path = "/usr", uri = "file:/usr" },
  { path = "/etc", uri = "file:/etc" },
  { path = "{{ work }}", uri = "file:{{ work }}" },
]
"""


def gramine_launcher(program: Path, work: Path, folder: Path) -> Path | None:
    """An executable in `folder` that starts the program, or None if Gramine is not on PATH."""
    direct = shutil.which("gramine-direct")
    if not direct:
        return None
    template = folder / "application.template"
    template.write_text(MANIFEST)
    definitions = [f"-Dprogram={program}", f"-Dwork={work}"]
    command = ["gramine-manifest", "--no-check", *definitions, str(template)]
    subprocess.run([*command, folder / "application.manifest"], check=True)
    # Sourcing Gramine's script spares it a second shell, which its users do not pay for.
    launcher = folder / "launcher"
    launcher.write_text(f'#!/bin/bash\nset -- "{folder}/application" "$@"\n. "{direct}"\n')
    launcher.chmod(0o755)
    return launcher
