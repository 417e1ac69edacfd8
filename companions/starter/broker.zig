//! The client's side of Trustee's key broker protocol: a challenge, the evidence, the resources.
const std = @import("std");
const Answer = @import("answer.zig");
const Connection = @import("connection.zig");
const Server = @import("settings.zig").Server;
const Socket = @import("socket.zig");
const attestation = @import("attestation.zig");
const jwe = @import("jwe.zig");
const system = @import("system.zig");
const arena = system.arena;

const pauses_ms = [_]i64{ 250, 500, 1000, 2000 };
const time_limit_ms = 30_000;
const detail_limit = 500;

/// The content of each resource, in order. Tries again while the broker is out of reach.
pub fn fetch(server: Server, resources: []const []const u8) []const []const u8 {
    const deadline = Socket.now() +| time_limit_ms;
    var attempts: usize = 1;
    while (true) : (attempts += 1) {
        var session: Session = .{ .server = server, .deadline = deadline };
        const outcome = session.run(resources);
        session.disconnect();
        const cause = if (outcome) |contents| return contents else |err| session.passingCause(err);
        if (attempts > pauses_ms.len or Socket.now() >= deadline) session.fail(
            "is out of reach: {s}, at attempt {d}; check that it runs, and secrets.server",
            .{ cause, attempts },
        );
        system.sleep(pauses_ms[attempts - 1]);
    }
}

const Session = struct {
    server: Server,
    deadline: i64,
    connection: ?*Connection = null,
    cookie: ?[]const u8 = null,
    last_answer: []const u8 = "",

    fn run(session: *Session, resources: []const []const u8) ![]const []const u8 {
        const hello = .{ .version = "0.4.0", .tee = "sgx", .@"extra-params" = struct {}{} };
        const challenge = try session.ask("/kbs/v0/auth", try json(hello), "to begin");
        const nonce = challenge.string(arena, "nonce") orelse return error.NoChallenge;

        const pair = try jwe.KeyPair.generateDeterministic(system.random(jwe.KeyPair.seed_length));
        const proof = try evidence(nonce, try .of(arena, pair));
        _ = try session.ask("/kbs/v0/attest", proof, "this enclave");

        const contents = try arena.alloc([]const u8, resources.len);
        for (resources, contents) |resource, *content| {
            const path = system.print("/kbs/v0/resource/{s}", .{resource});
            const answer = try session.ask(path, null, resource);
            content.* = jwe.open(arena, pair, answer.body) catch |err| session.fail(
                "sent {s} in a form that this enclave cannot open ({t})",
                .{ resource, err },
            );
        }
        return contents;
    }

    /// `subject` ends the sentence "the broker refused".
    fn ask(session: *Session, path: []const u8, body: ?[]const u8, subject: []const u8) !Answer {
        if (session.connection == null)
            session.connection = try Connection.open(session.server, session.deadline);
        const answer = try session.connection.?.request(path, session.cookie, body);
        if (!answer.keeps_connection) session.disconnect();
        session.cookie = answer.cookie orelse session.cookie;
        if (answer.status == 200) return answer;

        const detail = answer.string(arena, "detail") orelse "it gave no reason";
        const shown = detail[0..@min(detail.len, detail_limit)];
        session.last_answer = system.print("HTTP {d}: {s}", .{ answer.status, shown });
        if (answer.status == 408 or answer.status == 429 or answer.status >= 500) return error.Busy;
        session.fail("refused {s} ({s})", .{ subject, session.last_answer });
    }

    fn disconnect(session: *Session) void {
        if (session.connection) |connection| connection.close();
        session.connection = null;
    }

    /// Ends the enclave if another attempt would fail in the same way.
    fn passingCause(session: Session, err: anyerror) []const u8 {
        const clock = @divTrunc(system.untrustedMilliseconds(.REALTIME), std.time.ms_per_s);
        return switch (err) {
            error.Busy => session.last_answer,
            error.UnknownHostName => "the host cannot resolve its name",
            error.Errno, error.ReadFailed, error.WriteFailed => system.errnoName(),
            error.EndOfStream,
            error.TlsConnectionTruncated,
            error.HttpConnectionClosing,
            error.HttpRequestTruncated,
            => "it closed the connection",
            error.CertificateHostMismatch => session.fail(
                "has a certificate for another name; give it one for {s}",
                .{session.server.host},
            ),
            error.CertificateExpired, error.CertificateNotYetValid => session.fail(
                "has a certificate that is not valid at the host's time, @{d}; renew it",
                .{clock},
            ),
            error.NoUsableAuthority => session.fail(
                "cannot be checked: secrets.ca is unsupported, or expired at the host's time, @{d}",
                .{clock},
            ),
            error.TlsCertificateNotVerified,
            error.CertificateSignatureInvalid,
            error.CertificateIssuerMismatch,
            error.CertificateSignatureAlgorithmMismatch,
            => session.fail(
                "has a certificate that secrets.ca did not issue; build with the CA that did",
                .{},
            ),
            error.StreamTooLong => session.fail(
                "sent an answer of more than {d} MiB; put large files in an encrypted directory",
                .{Answer.body_limit >> 20},
            ),
            else => session.fail(
                "does not answer as a key broker on TLS does ({t}); check secrets.server",
                .{err},
            ),
        };
    }

    fn fail(session: Session, comptime format: []const u8, arguments: anytype) noreturn {
        system.fail("the key broker at {s} " ++ format, .{session.server.authority} ++ arguments);
    }
};

/// The quote vouches for the nonce, and for the key that the resources will be encrypted to.
fn evidence(nonce: []const u8, key: jwe.Jwk) ![]const u8 {
    const canonical = try json(.{
        .@"additional-evidence" = "",
        .nonce = nonce,
        .@"tee-pubkey" = key,
    });
    var digest: [48]u8 = undefined;
    std.crypto.hash.sha2.Sha384.hash(canonical, &digest, .{});
    const made = try attestation.attest(&digest);
    const primary = .{
        .quote = system.print("{b64}", .{made.quote}),
        .sigstruct = system.print("{b64}", .{made.sigstruct}),
    };
    return json(.{
        .@"runtime-data" = .{ .nonce = nonce, .@"tee-pubkey" = key },
        .@"tee-evidence" = .{ .primary_evidence = primary, .additional_evidence = "" },
    });
}

fn json(value: anytype) ![]const u8 {
    return std.json.Stringify.valueAlloc(arena, value, .{});
}
