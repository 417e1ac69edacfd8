"""Paths that libraries and runtimes look at, and do as well without.

Under `locked` they are absent, so that no refusal is printed. The list is compiled into the
policy, so a released one never changes: see policy_versions.py.
"""

PROBES_2 = (
    # glibc and its name services
    *("/run/nscd", "/var/run/nscd", "/run/systemd/userdb", "/proc/sys/kernel/ngroups_max"),
    # libselinux, and the FIPS switch of cryptographic libraries
    *("/sys/fs/selinux", "/selinux", "/etc/selinux", "/proc/sys/crypto"),
    # A container's limits: Java, Go, Node.js, MariaDB
    *("/proc/cgroups", "/proc/self/cgroup", "/proc/1/cgroup", "/sys/fs/cgroup"),
    # Whether this is a container or a virtual machine
    *("/.dockerenv", "/run/.containerenv", "/run/systemd/container", "/sys/class/dmi"),
    # Huge pages, which an enclave never has, and core dumps
    *("/sys/kernel/mm", "/proc/self/coredump_filter"),
    # Caches, frequencies, memory nodes and clocks, apart from what the runtime serves
    "/sys/devices/system",
    # Settings of the kernel: Redis warns of them, and Go has a default
    *("/proc/sys/vm/overcommit_memory", "/proc/sys/net/core/somaxconn"),
    # The kinds of disk, by which MariaDB tunes its writes
    *("/sys/block", "/sys/dev/block", "/dev/scta", "/dev/fcta", "/dev/sfdv0n1"),
    # Without it, Java keeps to IPv4
    "/proc/net/if_inet6",
    # Accelerators, which an enclave cannot use
    *("/sys/class/drm", "/sys/class/accel", "/sys/bus/pci"),
)
