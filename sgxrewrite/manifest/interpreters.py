"""Programs that run what they are given, and the ways in which each is given it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Interpreter:
    """Lists of options, variables and suffixes are words with spaces between them."""

    names: str  # a regular expression for its file's name, without a version
    inline: str = ""  # options whose value is the program, or names a module
    from_file: str = ""  # options whose value is the program's file
    valued: str = ""  # other options that take a value
    attached: str = ""  # options whose value, if any, is the rest of their word
    reads_stdin: str = ""  # options with which it runs its standard input too
    operand_is_inline: str | bool = ""  # always, or after one of these options
    leading_operands: int = 0  # those before the program, such as a database
    stdin_by_default: bool = True
    # How long it goes on taking code from its arguments, once it has a program.
    takes_more: Literal["never", "until an operand", "as options", "always"] = "until an operand"
    # If it looks for modules in its script's folder: the options and variables that stop that.
    isolated_by: str = ""
    variables: str = ""  # these carry code, or say where it is
    suffixes: str = ""


INTERPRETERS = (
    Interpreter(
        "python|pypy",
        inline="-c -m",
        valued="-W -X --check-hash-based-pycs",
        reads_stdin="-i",
        takes_more="never",
        isolated_by="-I -P PYTHONSAFEPATH",
        variables="""PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONINSPECT PYTHONUSERBASE
            PYTHONPLATLIBDIR PYTHONPYCACHEPREFIX PYTHONBREAKPOINT PYTHONWARNINGS
            GUNICORN_CMD_ARGS""",
        suffixes=".py .pyc .pth",
    ),
    Interpreter(
        "sh|ash|bash|rbash|dash|hush|ksh|mksh|zsh|yash|csh|tcsh|fish",
        valued="-o +o -O +O --rcfile --init-file",
        reads_stdin="-s",
        operand_is_inline="-c",
        variables="BASH_ENV ENV BASH_FUNC_* SHELLOPTS PS4 PROMPT_COMMAND ZDOTDIR FPATH",
        suffixes=".sh .bash .zsh",
    ),
    Interpreter(
        "perl",
        inline="-e -E",
        valued="-I",
        attached="-M -m -i -F -x -C -D -V",
        reads_stdin="-d",
        variables="PERL5OPT PERL5LIB PERLLIB PERL5DB PERLIO PERL_USE_UNSAFE_INC",
        suffixes=".pl .pm",
    ),
    Interpreter(
        "ruby",
        inline="-e",
        valued="-I -r -C -E",
        attached="-i -F -x -W",
        variables="RUBYOPT RUBYLIB RUBYPATH GEM_HOME GEM_PATH BUNDLE_GEMFILE",
        suffixes=".rb",
    ),
    Interpreter(
        "node|nodejs",
        inline="-e -p --eval --print",
        valued="-r -C --require --import --loader --conditions --input-type",
        reads_stdin="-i --interactive",
        variables="NODE_OPTIONS NODE_PATH NODE_REPL_EXTERNAL_MODULE",
        suffixes=".js .mjs .cjs .node",
    ),
    Interpreter(
        "php",
        inline="-r -R",
        from_file="-f -F",
        valued="-c -d -z -B -E",
        reads_stdin="-a",
        variables="PHPRC PHP_INI_SCAN_DIR",
        suffixes=".php .phar",
    ),
    Interpreter(
        "lua|luajit",
        inline="-e",
        valued="-l -j",
        reads_stdin="-i",
        takes_more="always",
        variables="LUA_INIT* LUA_PATH* LUA_CPATH*",
        suffixes=".lua",
    ),
    Interpreter(
        "tclsh|wish", valued="-encoding", variables="TCLLIBPATH TCL_LIBRARY", suffixes=".tcl"
    ),
    Interpreter(
        "awk|gawk|mawk|nawk|original-awk",
        inline="-e --source",
        from_file="-f -E --file --exec",
        valued="-F -v -W -i -l",
        operand_is_inline=True,
        stdin_by_default=False,
        variables="AWKPATH AWKLIBPATH",
        suffixes=".awk",
    ),
    Interpreter(
        "sed",
        inline="-e --expression",
        from_file="-f --file",
        valued="-l",
        attached="-i",
        operand_is_inline=True,
        stdin_by_default=False,
        takes_more="as options",
    ),
    Interpreter(
        "java",
        inline="-m --module",
        from_file="-jar",
        valued="-cp -classpath --class-path -p --module-path --add-modules --add-opens",
        attached="-D -X -a -d -e -j -s -v",
        operand_is_inline=True,
        stdin_by_default=False,
        takes_more="never",
        variables="CLASSPATH JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS",
        suffixes=".jar .class",
    ),
    Interpreter(
        r"dotnet|libcoreclr\.so",  # a program with a launcher of its own has only the library
        valued="--depsfile --runtimeconfig --additionalprobingpath --fx-version --roll-forward",
        stdin_by_default=False,
        takes_more="never",
        variables="""DOTNET_STARTUP_HOOKS DOTNET_ADDITIONAL_DEPS DOTNET_SHARED_STORE DOTNET_ROOT*
            DOTNET_EnableDiagnostics* DOTNET_DiagnosticPorts CORECLR_*""",
        suffixes=".dll .deps.json .runtimeconfig.json",
    ),
    Interpreter(
        "sbcl",
        from_file="--script",  # after --load and --eval it goes on to read its standard input
        valued="--core --load --eval --dynamic-space-size --control-stack-size",
        takes_more="never",
        variables="SBCL_HOME",
        suffixes=".lisp .fasl",
    ),
    Interpreter(
        "sqlite",
        valued="-init -cmd -separator -newline -nullvalue -vfs",
        operand_is_inline=True,
        leading_operands=1,
        takes_more="always",
    ),
)

LINKER = re.compile(r"ld[-.].*so.*")
# These run the command that their arguments name.
LAUNCHER = re.compile(
    r"env|xargs|nice|nohup|timeout|time|setsid|stdbuf|ionice|chrt|taskset|flock|chroot|setpriv"
    r"|setarch|prlimit|unshare|nsenter|sudo|doas|runuser|su|watch|tini|dumb-init"
    rf"|{LINKER.pattern}"
)
# These are many programs in one, and their first argument says which.
MULTICALL = re.compile(r"busybox|toybox")
# These give their command more arguments, from standard input.
FEEDS_ARGUMENTS = re.compile(r"xargs")

# These choose the libraries of any dynamically linked program.
LINKER_VARIABLES = "LD_PRELOAD LD_AUDIT LD_LIBRARY_PATH GCONV_PATH OPENSSL_CONF OPENSSL_MODULES"


def interpreter_named(name: str) -> Interpreter | None:
    versioned = r"([-.]?[0-9].*)?(-static)?"
    return next((it for it in INTERPRETERS if re.fullmatch(f"({it.names}){versioned}", name)), None)


def code_variables() -> list[str]:
    """Patterns for every variable that carries code to some program."""
    return " ".join([LINKER_VARIABLES, *(each.variables for each in INTERPRETERS)]).split()


def is_source_file(path: str) -> bool:
    return any(path.endswith(tuple(each.suffixes.split())) for each in INTERPRETERS)
