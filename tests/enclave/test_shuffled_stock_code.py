"""Debian's programs give native results while they and their libraries move every millisecond."""

import re
import shutil

import pytest

from support import PROGRAMS, assert_same_as_native, run

pytestmark = pytest.mark.corpus

PERL = r"""
use strict; my (%seen, $died);
for my $n (1 .. 60000) {
    my $text = sprintf("%05d %s %.3f %x", $n, "ab" x ($n % 7), $n / 7, $n);
    $seen{$1}++ if $text =~ /(?:ab){2,}\s+(\d)\d*\.(?=\d)/;
    eval { die { code => $n } if $n % 3; 1 } or $died += $@->{code};
    $seen{unpack("H2", pack("w", $n))}++;
}
print "$died ", join(",", map { "$_=$seen{$_}" } sort { $a cmp $b } keys %seen), "\n";
"""
PYTHON = r"""
import decimal, json, pickle, re, struct, threading, zlib
def work(seed, out):
    for n in range(seed, seed + 4000):
        value = {"n": n, "text": f"{n:>9,}|{n / 7:.4e}", "parts": [n**5, str(n).encode().hex()]}
        assert pickle.loads(pickle.dumps(value)) == json.loads(json.dumps(value))
        try:
            out.append(int(re.sub(r"[^\d]|0+", "", value["text"])) // (n % 5))
        except (ZeroDivisionError, ValueError):
            out.append(zlib.crc32(struct.pack("<qd", n, float(decimal.Decimal(n).sqrt()))))
results = [[], [], []]
threads = [threading.Thread(target=work, args=each) for each in enumerate(results)]
[each.start() for each in threads], [each.join() for each in threads]
print([sum(each) for each in results])
"""
LUA = r"""
local total = 0
for n = 1, 100000 do
    local step = coroutine.wrap(function(a) error({code = coroutine.yield(a * 2) // 3}) end)
    local _, failure = pcall(step, step(n))
    total = total + failure.code + #string.format("%q %5.2f", n, n ^ 0.5):gsub("%d", "%0%0")
end
print(total, load("return 1 << 40 | 5")())
"""
BASH = r"""
declare -A seen; trap 'echo left' EXIT
for ((n = 0; n < 9000; n++)); do
    printf -v text '%04x-%s' $n "${n//1/one}"; [[ $text =~ (one)+ ]] && ((seen[${text:3:1}]++))
    case $((n % 1500)) in 0) echo "$(echo $n | { read -r x; echo $((x / 7)); })" ;; esac
done
echo "${seen[@]}"; (: $((1 / 0))) 2>&-
"""
SQL = """
create table t as with recursive c(n) as (values (1) union all select n + 1 from c where n < 60000)
    select n, printf('%x-%.2f', n * 7919 % 1000, n / 3.0) s, json_object('k', n % 9) j from c;
create index i on t(s);
select j ->> 'k', count(*), max(s), sum(length(s)) from t where s like '%a%' group by 1;
select sum(r) from (select rank() over (partition by n % 7 order by s) r from t);
"""
LINES = "".join(f"{n * 7919 % 10007} line {n % 97}\n" for n in range(200_000)).encode()
HEADERS = ("/usr/include/elf.h", "/usr/include/unistd.h")
KEY = "00112233445566778899aabbccddeeff"
# The command, and its input.
RUNS = {
    "perl": (("perl", "-e", PERL), b""),
    "python": (("/usr/bin/python3", "-c", PYTHON), b""),
    "lua": (("lua5.4", "-e", LUA), b""),
    "bash": (("bash", "-c", BASH), b""),
    "sqlite": (("sqlite3",), SQL.encode()),
    "git": (("git", "diff", "--no-index", "--word-diff", "--patience", *HEADERS), b""),
    "gawk": (("gawk", "-M", "{ s[$3] += $1 ^ 9 } END { for (k in s) print k, s[k] }"), LINES),
    "busybox": (("busybox", "sort", "-n"), LINES),
    "openssl": (("openssl", "enc", "-aes-128-cbc", "-K", KEY, "-iv", KEY, "-a"), LINES),
    "primes": (("openssl", "prime", str(2**1279 - 1), str(2**2281 - 3)), b""),
    "gdb": (("gdb", "-nx", "-batch", *("-ex", "print 1 +", "-ex", "print 6 * 7") * 20), b""),
}


def check(program, *arguments, **options):
    listed = run("ldd", program).stdout.decode()
    # gdb has some sixty libraries, of which it runs few.
    wanted = r"lib(?:c|stdc\+\+|gcc_s)\.\S+" if program.endswith("gdb") else r"\S+"
    objects = [program, *re.findall(rf"\t{wanted} => (\S+)", listed)]
    manifest = f"[shuffle]\nobjects = {objects}\ninterval_ms = 1\n"
    outcome = assert_same_as_native(
        program, *arguments, backend="sim", manifest=manifest, **options
    )
    assert outcome.stdout and outcome.total("shuffles") >= 3


@pytest.mark.parametrize("name", RUNS)
def test_a_program_with_all_its_libraries(name):
    (program, *arguments), stdin = RUNS[name]
    check(shutil.which(program), *arguments, stdin=stdin)


def test_the_c_compiler():
    compiler = run("gcc", "-print-prog-name=cc1").stdout.decode().strip()
    source = run("gcc", "-E", PROGRAMS / "shuffle" / "mechanism.c").succeeded().stdout
    check(compiler, "-quiet", "-w", "-O2", "-fpreprocessed", "-o", "-", stdin=source)
