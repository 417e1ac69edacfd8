"""Code that glibc and known runtimes load by themselves, with no DT_NEEDED to show for it."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from sgxrewrite.elf.reader import FileBytes, map_file
from sgxrewrite.resolve.linker import Loaded
from sgxrewrite.resolve.system import System
from sgxrewrite.resolve.view import View


@dataclass(frozen=True)
class Runtime:
    """Patterns start at the object's folder. `{0}` is the first group of `file_name`.

    With `named_folders`, they start at each folder whose name is found in the object's bytes.
    """

    reason: str
    file_name: str
    code: tuple[str, ...]
    data: tuple[str, ...] = ()  # needed too where the host lacks the runtime
    named_folders: bytes | None = None
    mapped: tuple[str, ...] = ()  # its code that is not ELF


RUNTIMES = (
    Runtime(
        "Python extension module",
        r"(?:lib)?(python\d\.\d+t?)[dm]?(?:\.so.*)?",
        ("../lib*/{0}/lib-dynload/*.so", "../{0}/lib-dynload/*.so"),
        data=("../lib*/{0}", "../{0}"),
    ),
    Runtime(
        "Perl extension module",
        r"perl(?:5[-.\w]*)?|libperl\.so.*",
        ("auto/**/*.so",),
        data=(".",),
        named_folders=rb"\0(/(?:usr|opt|home)/[-.\w/]*perl[-.\w/]*)(?=\0)",
    ),
    Runtime(
        "Java runtime library",
        r"libjli\.so",
        ("**/*.so", "jspawnhelper", "../*.so", "../server/*.so"),
        data=(".", "../conf", "../release"),
    ),
    Runtime(
        "OpenSSL provider or engine",
        r"libcrypto\.so.*",
        ("*.so",),
        named_folders=rb'SDIR: "(/[^"\0]+)"',
    ),
    Runtime(
        "Ruby extension module",
        r"libruby[-.\d]*\.so.*",
        ("ruby/**/*.so",),
        data=("ruby", "../ruby"),
    ),
    Runtime("PHP extension", r"php(?:-cgi|-fpm)?[.\d]*", ("../lib*/php/*/*.so",)),
    Runtime(
        ".NET runtime library",
        r"dotnet",
        ("host/fxr/*/*.so", "shared/*/*/*.so"),
        data=("host", "shared"),
        mapped=("shared/*/*/*.dll",),
    ),
    Runtime(
        ".NET runtime library",
        r"libcoreclr\.so",
        ("libclrjit.so", "libSystem.*.so"),
        mapped=("*.dll",),
    ),
    Runtime(
        "Lisp core",
        r"sbcl",
        (),
        data=("../lib*/sbcl",),
        mapped=("../lib*/sbcl/sbcl.core",),
    ),
    Runtime("R library", r"libR\.so", ("../library/*/libs/*.so", "../modules/*.so")),
    Runtime("Lua module", r"lua(5\.\d)", ("../lib/*/lua/{0}/**/*.so", "../lib*/lua/{0}/**/*.so")),
    Runtime("gawk extension", r"gawk", ("../lib/*/gawk/*.so", "../lib*/gawk/*.so")),
    Runtime("zsh module", r"zsh[-.\d]*", ("../lib/*/zsh/**/*.so", "../lib*/zsh/**/*.so")),
    Runtime("Apache module", r"apache2|httpd", ("../lib/apache2/modules/*.so", "../modules/*.so")),
    Runtime("nginx module", r"nginx", ("../lib*/nginx/modules/*.so",)),
    Runtime("lighttpd module", r"lighttpd", ("../lib*/lighttpd/*.so",)),
    Runtime("PostgreSQL module", r"postgres", ("../lib/plpgsql.so", "../lib/dict_*.so")),
    Runtime("PAM module", r"libpam\.so.*", ("security/*.so",)),
    Runtime("SASL mechanism", r"libsasl2\.so.*", ("sasl2/*.so",)),
    Runtime("GIO module", r"libgio-2\.0\.so.*", ("gio/modules/*.so",)),
    Runtime("ImageMagick module", r"libMagickCore.*", ("ImageMagick-*/modules-*/*/*.so",)),
    Runtime("Graphviz plug-in", r"libgvc\.so.*", ("graphviz/libgvplugin_*.so.?",)),
    Runtime("binutils plug-in", r"libbfd-.*\.so", ("bfd-plugins/*", "../bfd-plugins/*")),
    Runtime(
        "Network Security Services module",
        r"libnss3\.so",
        ("libsoftokn3.so", "libfreebl*3.so", "libnssckbi.so", "nss/*.so"),
    ),
)

# What .NET's libraries give to `dlopen`. They try each version, and take the first that is there.
PROBED_NAMES = {
    "libSystem.Globalization.Native.so": tuple(
        f"libicu{part}.so.{version}" for part in ("uc", "i18n") for version in range(50, 100)
    ),
    "libSystem.Security.Cryptography.Native.OpenSsl.so": ("libssl.so.3", "libssl.so.1.1"),
}

# A program reaches these parts of glibc only through a function whose name has one of these parts.
UNWINDER_USERS = (b"pthread_cancel\0", b"pthread_exit\0", b"thrd_exit\0", b"backtrace\0")
NAME_SERVICE_USERS = (
    *(b"getpw", b"getgr", b"getsp", b"getsg", b"initgroups", b"getlogin", b"cuserid"),
    *(b"getaddrinfo", b"getnameinfo", b"gethostby", b"gethostent", b"gethostid"),
    *(b"getserv", b"getproto", b"getnet", b"getrpc", b"getalias", b"innetgr", b"ether_"),
    *(b"glob\0", b"glob64\0", b"wordexp\0"),
)
CONVERTER_USERS = (b"iconv_open\0", b"__gconv_open\0")
LOCALE_USERS = (b"setlocale\0", b"newlocale\0")


@dataclass
class Implied:
    """What one object may load; each with its reason."""

    names: dict[str, str] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)
    probed: tuple[str, ...] = ()  # names that are looked for along its own search path
    data: dict[str, str] = field(default_factory=dict)
    mapped: dict[str, str] = field(default_factory=dict)
    # glibc maps these as shared memory, which a locked image would refuse of a host file.
    indexes: list[str] = field(default_factory=list)


def _runtime_parts(
    view: View, path: str, data: FileBytes
) -> Iterator[tuple[Runtime, list[str], list[str], list[str]]]:
    """Each runtime that an object is part of, with its `code`, `mapped` and `data` as paths."""
    own_folder, name = posixpath.split(path)
    for runtime in RUNTIMES:
        if match := re.fullmatch(runtime.file_name, name):
            folders = [own_folder]
            if runtime.named_folders:
                folders = sorted(map(os.fsdecode, set(re.findall(runtime.named_folders, data))))
            code, mapped, homes = (
                list(_matches(view, folders, patterns, match))
                for patterns in (runtime.code, runtime.mapped, runtime.data)
            )
            yield runtime, code, mapped, homes


def _matches(
    view: View, folders: list[str], patterns: tuple[str, ...], match: re.Match[str]
) -> Iterator[str]:
    for folder in folders:
        for pattern in patterns:
            yield from view.glob(pattern.format(*map(glob.escape, match.groups())), folder)


def runtime_homes(view: View, objects: Iterable[str]) -> Iterator[str]:
    """The folders and files, without links, that the known runtimes among these objects own."""
    for path in filter(None, map(view.regular_file, objects)):
        with map_file(view.host_path(path)) as data:
            homes = [it for *_, paths in _runtime_parts(view, path, data) for it in paths]
        yield from (found.path for found in map(view.resolve, homes) if found)


class ImplicitLoads:
    def __init__(self, system: System) -> None:
        self._system = system
        self._view = system.view
        self._known: dict[tuple[str, bool], Implied] = {}
        self._converters: dict[str, list[str]] = {}

    def of(self, loaded: Loaded, is_musl: bool) -> Implied:
        key = loaded.real_path, is_musl
        if key not in self._known:
            implied = Implied(probed=PROBED_NAMES.get(posixpath.basename(loaded.path), ()))
            with map_file(self._view.host_path(loaded.real_path)) as data:
                if not is_musl and loaded.linkage.soname != "libc.so.6":
                    self._add_glibc_parts(loaded, data, implied)
                self._add_runtime_parts(loaded, data, implied)
            self._known[key] = implied
        return self._known[key]

    def of_packed(self, loaded: Loaded, data: FileBytes, is_musl: bool) -> Implied:
        """An archive brings the other parts of its runtime itself."""
        implied = Implied()
        if not is_musl:
            self._add_glibc_parts(loaded, data, implied)
        return implied

    def _add_glibc_parts(self, loaded: Loaded, data: FileBytes, implied: Implied) -> None:
        strings = data[loaded.linkage.strings.start : loaded.linkage.strings.stop]

        def uses(functions: tuple[bytes, ...]) -> bool:
            return any(function in strings for function in functions)

        # A static glibc has no symbol names to go by, and still loads name service modules.
        is_static = loaded.parent is None and not loaded.linkage.needed
        if uses(NAME_SERVICE_USERS) or (is_static and data.find(b"libnss_%s.so") >= 0):
            implied.names |= dict.fromkeys(self._name_services, "name service module")
        if uses(UNWINDER_USERS):
            implied.names["libgcc_s.so.1"] = "glibc's unwinder"
        if uses(CONVERTER_USERS) or uses(LOCALE_USERS):
            reason = "character set converter"
            modules = "*.so" if uses(CONVERTER_USERS) else "ISO8859-1*.so"
            implied.paths |= dict.fromkeys(self._converter_files(modules), reason)
            implied.data |= dict.fromkeys(self._converter_files("gconv-modules*"), reason)
            implied.indexes += self._converter_files("gconv-modules.cache")

    def _add_runtime_parts(self, loaded: Loaded, data: FileBytes, implied: Implied) -> None:
        for runtime, code, mapped, homes in _runtime_parts(self._view, loaded.real_path, data):
            implied.paths |= dict.fromkeys(code, runtime.reason)
            implied.mapped |= dict.fromkeys(mapped, runtime.reason)
            implied.data |= dict.fromkeys(homes, runtime.reason)

    @cached_property
    def _name_services(self) -> list[str]:
        text = os.fsdecode(self._view.read("/etc/nsswitch.conf"))
        named = re.sub(r"(?m)#.*|^[^:\n]*:|\[[^]\n]*\]", " ", text).split()
        return [f"libnss_{name}.so.2" for name in sorted({"files", "dns", *named})]

    def _converter_files(self, pattern: str) -> list[str]:
        if pattern not in self._converters:
            folder = self._converter_folder
            self._converters[pattern] = list(self._view.glob(pattern, folder)) if folder else []
        return self._converters[pattern]

    @cached_property
    def _converter_folder(self) -> str | None:
        """The folder of converters, spelled as the system's libc will open it."""
        candidates = map(self._view.regular_file, self._system.glibc_candidates("libc.so.6"))
        for path in filter(None, candidates):
            with map_file(self._view.host_path(path)) as data:
                end = data.find(b"/gconv\0")
                if end >= 0:
                    return os.fsdecode(data[data.rfind(b"\0", 0, end) + 1 : end]) + "/gconv"
        return None
