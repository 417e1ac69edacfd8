"""`doctor`: whether this machine can run enclaves, and what to do if not."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sgxrewrite.operations.diagnosis.machine import DEVICES, Machine, examine_machine
from sgxrewrite.support import abi
from sgxrewrite.support.errors import explain_os_errors

# A warning: enclaves run, but lack a feature. Unknown: an earlier problem prevents the check.
Status = Literal["ok", "warning", "problem", "unknown"]
_Finding = tuple[Status, str, str | None]


@dataclass(frozen=True)
class Check:
    """One thing that an enclave needs of the machine, what was found, and how to mend it."""

    name: str
    status: Status
    finding: str
    remedy: str | None


@dataclass(frozen=True)
class Diagnosis:
    """The result of `doctor`. The hardware is usable if no check has the status `problem`."""

    checks: tuple[Check, ...]
    hardware_is_usable: bool
    needs_sgx1: bool  # images must be built with `--sgx1` to run on this hardware


def doctor() -> Diagnosis:
    """Check everything that an enclave needs of this machine. It changes nothing."""
    with explain_os_errors("this machine", "examine it", "allow executable memory, and try again"):
        return diagnose(examine_machine())


def diagnose(machine: Machine) -> Diagnosis:
    checks = {name: Check(name, *check(machine)) for name, check in _CHECKS.items()}
    usable = all(check.status != "problem" for check in checks.values())
    return Diagnosis(tuple(checks.values()), usable, usable and checks["edmm"].status != "ok")


def _processor(machine: Machine) -> _Finding:
    if not machine.has_sgx:
        remedy = "use an Intel processor with SGX, and enable it in the BIOS"
        if machine.is_virtual:
            remedy = "use a virtual machine type with SGX, or have the hypervisor pass it in"
        return "problem", f"{machine.processor} does not offer SGX", remedy
    if not machine.has_launch_control:
        remedy = "unlock launch control in the BIOS if it can, or use a newer processor"
        return "problem", f"{machine.processor} lacks flexible launch control", remedy
    return "ok", f"{machine.processor} has SGX and flexible launch control", None


def _bios(machine: Machine) -> _Finding:
    if not machine.has_sgx:
        return "unknown", "needs a processor with SGX", None
    if not machine.has_sgx1 or not machine.epc_size:
        remedy = "in the BIOS set SGX to Enabled (not Software Controlled) and give it memory"
        return "problem", "SGX is switched off", remedy
    return "ok", f"SGX is on, with {machine.epc_size >> 20} MiB of enclave memory", None


def _kernel(machine: Machine) -> _Finding:
    if not machine.has_fsgsbase:
        remedy = "use Linux 5.11 or later, booted without `nofsgsbase`"
        return "problem", f"Linux {machine.kernel} does not enable FSGSBASE", remedy
    return "ok", f"Linux {machine.kernel} enables FSGSBASE", None


def _driver(machine: Machine) -> _Finding:
    if machine.device is None:
        remedy = (
            "use Linux 5.11 or later with CONFIG_X86_SGX and without `nosgx`; "
            f"in a container, add `--device {DEVICES[0]}`"
        )
        return "problem", f"there is no {DEVICES[0]}", remedy
    return "ok", f"{machine.device} exists", None


def _permissions(machine: Machine) -> _Finding:
    if machine.device is None:
        return "unknown", "needs the driver", None
    if not machine.device_error:
        return "ok", f"this user may open {machine.device}", None
    remedy = "in a container, allow the device; otherwise look for `sgx` in the kernel's log"
    if machine.device_error == errno.EACCES and machine.device_group == "root":
        remedy = f'add the udev rule KERNEL=="{os.path.basename(DEVICES[0])}", MODE="0666"'
    elif machine.device_error == errno.EACCES:
        remedy = f"run `usermod -aG {machine.device_group} $USER` as root, and log in again"
    reason = os.strerror(machine.device_error)
    return "problem", f"cannot open {machine.device} ({reason})", remedy


def _noexec(machine: Machine) -> _Finding:
    if machine.device is None:
        return "unknown", "needs the driver", None
    if machine.device_is_noexec:
        return "problem", "/dev is mounted noexec", "run `mount -o remount,exec /dev` as root"
    return "ok", "the device may be mapped as code", None


def _edmm(machine: Machine) -> _Finding:
    use_sgx1 = "build images with --sgx1"
    if machine.driver_has_edmm is None:
        return "unknown", "needs access to the driver", None
    if not machine.has_sgx2:
        return "warning", "the processor has only SGX1", use_sgx1
    if (largest := 1 << machine.enclave_size_bits >> 1) < abi.SGX2_ENCLAVE_SIZE:
        use_less = f'build images with [memory] address_space = "{largest >> 30}G" in the manifest'
        remedy = use_less if largest > abi.RUNTIME_END else use_sgx1
        return "warning", f"enclaves must be below 2^{machine.enclave_size_bits} bytes", remedy
    if not machine.driver_has_edmm:
        return "warning", "the driver cannot add pages", f"use Linux 6.0 or later, or {use_sgx1}"
    return "ok", "enclaves can grow as they run (SGX2)", None


def _aesm(machine: Machine) -> _Finding:
    if machine.has_aesm:
        return "ok", f"there is a socket at {machine.aesm_socket}", None
    remedy = (
        "install sgx-aesm-service and libsgx-aesm-quote-ex-plugin; "
        "in a container, mount /var/run/aesmd"
    )
    return "warning", f"no usable socket at {machine.aesm_socket}, so no quotes", remedy


def _low_addresses(machine: Machine) -> _Finding:
    if machine.mmap_min_addr is None:
        return "unknown", "needs /proc/sys", None
    finding = f"vm.mmap_min_addr is {machine.mmap_min_addr}"
    if machine.mmap_min_addr > abi.LOWEST_PAGE:
        return "problem", finding, f"run `sysctl vm.mmap_min_addr={abi.LOWEST_PAGE}` as root"
    return "ok", finding, None


def _address_space(machine: Machine) -> _Finding:
    if machine.address_space_is_limited:
        return "problem", "its size is limited", "run `ulimit -v unlimited`"
    if machine.overcommit_mode == 2:
        remedy = "run `sysctl vm.overcommit_memory=0` as root"
        return "warning", "without overcommit each thread is charged 2 GiB", remedy
    return "ok", "large reservations are allowed", None


_CHECKS: dict[str, Callable[[Machine], _Finding]] = {
    "processor": _processor,
    "bios": _bios,
    "kernel": _kernel,
    "driver": _driver,
    "permissions": _permissions,
    "noexec": _noexec,
    "edmm": _edmm,
    "aesm": _aesm,
    "mmap_min_addr": _low_addresses,
    "address_space": _address_space,
}
