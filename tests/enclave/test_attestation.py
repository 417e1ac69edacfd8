"""/dev/attestation, the way to the quoting enclave, and `verify-quote`."""

import contextlib
import json
import socket
import socketserver
import struct
import threading

import pytest

import sgxrewrite
from sgxrewrite.operations.quotes.verification import verify_quote
from support import build_image, cli, compile_program, run_image, scratch_folder

BUSYBOX = "/bin/busybox"
INTEL_QE_SIGNER = "8c4f5775d796503e96137f77c68a829a0056ac8ded70140b081b094490c57bff"
INIT_QUOTE, GET_QUOTE = 15, 17


def shell(script, build=(), **options):
    script = f"cd /dev/attestation; {script}"
    return run_image(build_image(BUSYBOX, *build), "sh", "-c", script, **options)


def test_the_files_are_gramines_and_one_more(backend):
    outcome = shell("ls . keys; cat attestation_type; echo; wc -c *_info report", backend=backend)
    assert outcome.succeeded().stdout.split() == (
        b".: attestation_type keys my_target_info quote quote_with_profile report target_info "
        b"user_report_data keys: _sgx_mrenclave _sgx_mrsigner "
        b"dcap 512 my_target_info 512 target_info 432 report 1456 total"
    ).split(b" ")


def test_a_report_holds_the_identity_and_the_data_and_is_for_its_target(backend):
    own = "".join(f"\\{byte:03o}" for byte in shell("cat my_target_info").stdout)
    script = f"printf hello > user_report_data; cat report; printf '{own}' > target_info"
    output = shell(f"{script}; cat report target_info", backend=backend).succeeded().stdout
    first, second, target = output[:432], output[432:864], output[864:]
    info = sgxrewrite.inspect(build_image(BUSYBOX))
    assert first[64:96].hex() == target[:32].hex() == info.mrenclave
    assert first[128:160].hex() == info.mrsigner
    assert first[320:384] == b"hello".ljust(64, b"\0")
    assert first[:384] == second[:384]
    assert first[416:] != second[416:]


def test_any_target_is_harmless(backend):
    outcome = shell("printf %512s > target_info; wc -c < report", backend=backend)
    assert outcome.succeeded().stdout == b"432\n"


def test_keys_are_whole_or_absent_and_seal_keys_are_stable(backend):
    script = (
        "printf short > keys/a; wc -c < keys/a; printf 0123456789abcdef > keys/a; cat keys/a | cat"
    )
    assert shell(script, backend=backend).stdout == b"0\n0123456789abcdef"
    keys = shell("cat keys/_sgx_mrenclave keys/_sgx_mrsigner", backend=backend).stdout
    rebuilt = shell("cat keys/_sgx_mrenclave keys/_sgx_mrsigner", ("--include", "/bin/true")).stdout
    assert len(keys) == 32
    assert keys[:16] != rebuilt[:16]
    assert keys[16:] == rebuilt[16:]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo > quote", b"Permission denied"),
        ("echo > keys/_sgx_mrsigner", b"Permission denied"),
        ("cat other", b"No such file"),
        ("head -c 17 /dev/zero | dd status=none > keys/long", b"too large"),
    ],
)
def test_misuse_is_refused(script, error):
    assert error in shell(script).stderr


@pytest.mark.parametrize("writes", [[200], [50, 50, 50], [64, 1]])
def test_longer_report_data_is_cut_short(writes):
    pieces = [letter * size for letter, size in zip("abc", writes, strict=False)]
    script = " && ".join(f"printf {each}" for each in pieces)
    report = shell(f"{{ {script}; }} > user_report_data && cat report").succeeded().stdout
    assert report[320:384] == "".join(pieces)[:64].encode()


def encode_number(value):
    return (
        bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + encode_number(value >> 7)
    )


def encode(fields):
    return b"".join(
        encode_number(field << 3) + encode_number(value)
        if isinstance(value, int)
        else encode_number(field << 3 | 2) + encode_number(len(value)) + value
        for field, value in fields.items()
    )


def decode(message):
    rest = iter(message)

    def number(byte):
        return byte if byte < 0x80 else byte & 0x7F | number(next(rest)) << 7

    fields = {}
    for key in map(number, rest):
        value = number(next(rest))
        fields[key >> 3] = bytes(next(rest) for _ in range(value)) if key & 7 == 2 else value
    return fields


def unsigned_quote(report):
    signature = b"signed by a stand-in"
    return struct.pack("<HH44x384sI", 3, 2, report[:384], len(signature)) + signature


def honest_reply(kind, request):
    key_id = request[1 if kind == INIT_QUOTE else 2]
    assert (len(key_id), key_id[4], key_id[54], key_id[154]) == (256, 32, 1, 2)
    assert key_id[6:38].hex() == INTEL_QE_SIGNER
    if kind == INIT_QUOTE:
        assert (request[3], request[4]) == (1, 32)
        return {1: 0, 3: 32, 2: b"q" * 32 + bytes(480)}
    assert len(request[1]) == 432
    return {1: 0, 2: unsigned_quote(request[1]).ljust(request[4], b"\0")}


@contextlib.contextmanager
def stand_in_for_aesm(reply):
    """Yields the environment that leads to it, and the kinds of request that it has had."""
    kinds = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            [(kind, request)] = decode(
                self.rfile.read(int.from_bytes(self.rfile.read(4), "little"))
            ).items()
            kinds.append(kind)
            answer = reply(kind, decode(request))
            body = answer if isinstance(answer, bytes) else encode({kind: encode(answer)})
            self.wfile.write(len(body).to_bytes(4, "little") + body)

    path = str(scratch_folder() / "aesm")
    with socketserver.UnixStreamServer(path, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield {"SGXREWRITE_AESM_SOCKET": path}, kinds
        finally:
            server.shutdown()


def test_a_quote_comes_from_aesm_which_may_ask_to_start_again(backend):
    def reply(kind, request):
        return {1: 42} if kinds == [INIT_QUOTE, GET_QUOTE] else honest_reply(kind, request)

    with stand_in_for_aesm(reply) as (env, kinds):
        script = "printf nonce > user_report_data; cat report quote"
        output = shell(script, env=env, backend=backend).succeeded().stdout
    assert output[432:] == unsigned_quote(output[:432])
    assert kinds == [INIT_QUOTE, GET_QUOTE] * 2


@pytest.mark.parametrize(("size", "has_room"), [(6384, True), (6385, False)])
def test_a_locked_images_sigstruct_follows_a_quote_if_it_fits(size, has_room, tmp_path):
    def reply(kind, request):
        if kind == INIT_QUOTE:
            return honest_reply(kind, request)
        head = struct.pack("<HH44x384sI", 3, 2, request[1][:384], size - 436)
        return {1: 0, 2: head.ljust(request[4], b"\0")}

    arguments = ["sh", "-c", "cat /dev/attestation/quote_with_profile | cat"]
    manifest = f'profile = "locked"\narguments.fixed = {arguments}\nsignals.allowed = true'
    image = build_image(BUSYBOX, manifest=manifest)
    [sigstruct] = sgxrewrite.export(image, sigstruct=tmp_path / "sigstruct")
    with stand_in_for_aesm(reply) as (env, _):
        outcome = run_image(image, env=env).succeeded()
    assert outcome.stdout[size:] == (sigstruct.read_bytes() if has_room else b"")
    assert (b"no room" in outcome.stderr) != has_room


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ({1: 44}, b"error 44"),
        ({1: 42}, b"Input/output error"),
        ({1: 0}, b"not AESM's"),
        (b"\xff" * 40, b"not AESM's"),
        (bytes(20_000), b"no quote from AESM"),
        ({1: 0, 2: unsigned_quote(bytes(432))}, b"other than this enclave's"),
    ],
    ids=["error", "endless", "empty", "garbage", "huge", "another's"],
)
def test_a_bad_reply_is_an_error_for_the_program(answer, complaint):
    def reply(kind, request):
        return answer if kind == GET_QUOTE else honest_reply(kind, request)

    with stand_in_for_aesm(reply) as (env, _):
        outcome = shell("cat quote", env=env)
    assert (outcome.status, outcome.stdout) == (1, b"")
    assert complaint in outcome.stderr


def test_a_missing_service_is_named():
    outcome = shell("cat quote", env={"SGXREWRITE_AESM_SOCKET": str(scratch_folder() / "none")})
    assert b"start aesmd" in outcome.stderr


@pytest.fixture(scope="module")
def quote():
    path = scratch_folder() / "quote"
    path.write_bytes(shell("printf nonce > user_report_data; cat quote").succeeded().stdout)
    return path


def test_a_simulated_quote_says_so_and_needs_a_flag(quote):
    assert b"SIMULATED" in quote.read_bytes()
    command = ("verify-quote", quote, "--image", build_image(BUSYBOX))
    refused = cli(*command)
    assert refused.status == 1
    assert b"--allow-simulated" in refused.stderr
    allowed = cli(*command, "--allow-simulated", "--report-data", b"nonce".hex(), "--json")
    info = json.loads(allowed.succeeded().stdout)
    assert (info["simulated"], info["platform_status"]) == (True, None)


def test_the_identity_is_compared(quote):
    for expected, complaint in (
        ({"image": build_image(BUSYBOX, "--include", "/bin/true")}, "its mrenclave is"),
        ({"mrsigner": "00" * 32}, "its mrsigner is"),
        ({"image": build_image(BUSYBOX), "report_data": b"nonc"}, "its report data is"),
        ({}, "any enclave"),
    ):
        with pytest.raises(sgxrewrite.SgxRewriteError, match=complaint):
            verify_quote(quote, allow_simulated=True, **expected)


def test_what_is_not_a_quote_is_refused(quote):
    for data in (b"", quote.read_bytes()[:-1], quote.read_bytes().hex().encode()):
        with pytest.raises(sgxrewrite.SgxRewriteError, match="whole and not encoded"):
            verify_quote(data, mrsigner="00" * 32, allow_simulated=True)


def test_a_simulated_quote_without_its_mark_does_not_pass_for_real(quote):
    forged = quote.read_bytes().replace(b"sgxrewrite-model", bytes(16))
    options = {"image": build_image(BUSYBOX), "allow_simulated": True}
    with pytest.raises(sgxrewrite.SgxRewriteError, match="not collateral"):
        verify_quote(forged, collateral=quote, **options)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(sgxrewrite.SgxRewriteError, match="cannot get the quote's collateral"):
            verify_quote(forged, pccs=url, **options)


def test_intels_loader_gets_its_quote_from_intels_library(backend):
    builder = compile_program("enclave_common_stand_in.c", "-shared", "-fPIC")
    library = compile_program("dcap_ql_stand_in.c", "-shared", "-fPIC")

    def read_quote(**variables):
        script = "cd /dev/attestation; cat report quote; wait"
        env = {"SGXREWRITE_ENCLAVE_COMMON": str(builder), "SGXREWRITE_DCAP_QL": str(library)}
        env |= {"SGXREWRITE_STAND_IN_LOG": str(scratch_folder() / "log"), **variables}
        return cli(
            "run",
            "--loader",
            "intel",
            "--backend",
            backend,
            build_image(BUSYBOX),
            "sh",
            "-c",
            script,
            env=env,
        )

    output = read_quote().succeeded().stdout
    assert output[432:] == unsigned_quote(output[:432])
    assert b"error 0xe019" in read_quote(STAND_IN_ERROR="0xe019").stderr
    assert b"install libsgx-dcap-ql" in read_quote(SGXREWRITE_DCAP_QL=f"{library}.none").stderr
