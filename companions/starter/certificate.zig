//! `[tls]`: a new P-256 key, and a self-signed certificate whose quotes vouch for it.
const std = @import("std");
const Ecdsa = std.crypto.sign.ecdsa.EcdsaP256Sha256;
const Tls = @import("settings.zig").Tls;
const attestation = @import("attestation.zig");
const system = @import("system.zig");
const arena = system.arena;

const key_algorithm = &.{ id("1.2.840.10045.2.1"), id("1.2.840.10045.3.1.7") };
const ecdsa_with_sha256 = id("1.2.840.10045.4.3.2");
const common_name = id("2.5.4.3");
const alternative_names = id("2.5.29.17");
const basic_constraints = id("2.5.29.19");
const tagged_evidence = id("2.23.133.5.4.9");
const gramine_quote = id("0.6.9.42.840.113741.1337.6");
/// Made from a UUID, in parts: Go refuses a certificate with an arc of more than 31 bits.
const sigstruct = id("1.2.840.113556.1.8000.2554.36383.41518.59816.60646.54193.3087000.7172737");

const Tag = enum(u8) {
    integer = 0x02,
    bit_string = 0x03,
    octet_string = 0x04,
    utf8_string = 0x0c,
    utc_time = 0x17,
    generalized_time = 0x18,
    sequence = 0x30,
    set = 0x31,
    dns_name = 0x82,
    ip_address = 0x87,
    field_0 = 0xa0,
    field_1 = 0xa1,
    field_3 = 0xa3,
};

pub fn install(tls: Tls) !void {
    const pair = try Ecdsa.KeyPair.generateDeterministic(system.random(Ecdsa.KeyPair.seed_length));
    const key = try pem("PRIVATE KEY", privateKey(pair));
    const certificate = try pem("CERTIFICATE", try selfSigned(pair, tls));
    if (std.mem.eql(u8, tls.key, tls.certificate))
        return system.createFile(tls.key, 0o600, join(&.{ certificate, key }));
    system.createFile(tls.key, 0o600, key);
    system.createFile(tls.certificate, 0o644, certificate);
}

/// PKCS #8 around RFC 5915.
fn privateKey(pair: Ecdsa.KeyPair) []const u8 {
    const secret = der(.octet_string, &.{&pair.secret_key.toBytes()});
    const public = der(.field_1, &.{point(pair)});
    const key = der(.sequence, &.{ der(.integer, &.{"\x01"}), secret, public });
    return der(.sequence, &.{
        der(.integer, &.{"\x00"}),
        der(.sequence, key_algorithm),
        der(.octet_string, &.{key}),
    });
}

fn point(pair: Ecdsa.KeyPair) []const u8 {
    return der(.bit_string, &.{ "\x00", &pair.public_key.toUncompressedSec1() });
}

fn selfSigned(pair: Ecdsa.KeyPair, tls: Tls) ![]const u8 {
    const public_key = der(.sequence, &.{ der(.sequence, key_algorithm), point(pair) });
    const key_hash = sha256(public_key);
    // Each has a name of its own, so that a client's file of trusted certificates can hold many.
    const label = der(.utf8_string, &.{system.print("sgxrewrite enclave {x}", .{key_hash[0..8]})});
    const name = der(.sequence, &.{der(.set, &.{der(.sequence, &.{ common_name, label })})});
    const algorithm = der(.sequence, &.{ecdsa_with_sha256});
    const signed = der(.sequence, &.{
        der(.field_0, &.{der(.integer, &.{"\x02"})}),
        der(.integer, &.{ "\x01", key_hash[0..16] }),
        algorithm,
        name,
        // The only clock is the host's, so the dates claim nothing.
        der(.sequence, &.{
            der(.utc_time, &.{"010101000000Z"}),
            der(.generalized_time, &.{"99991231235959Z"}),
        }),
        name,
        public_key,
        der(.field_3, &.{try extensions(key_hash, tls)}),
    });
    var buffer: [Ecdsa.Signature.der_encoded_length_max]u8 = undefined;
    const signature = (try pair.sign(signed, system.random(Ecdsa.noise_length))).toDer(&buffer);
    return der(.sequence, &.{ signed, algorithm, der(.bit_string, &.{ "\x00", signature }) });
}

fn extensions(key_hash: [32]u8, tls: Tls) ![]const u8 {
    var names: std.ArrayList([]const u8) = .empty;
    for (tls.dns_names) |name| try names.append(arena, der(.dns_name, &.{name}));
    for (tls.addresses) |address| try names.append(arena, der(.ip_address, &.{address}));

    // In CBOR: {"pubkey-hash": the bytes of [1, hash]}, where 1 stands for SHA-256.
    const hash_entry = join(&.{ "\x82\x01", cborBytes(&key_hash) });
    const claims = join(&.{ "\xa1\x6bpubkey-hash", cborBytes(hash_entry) });
    // The two forms want different report data, so each has a quote of its own.
    const of_claims = try attestation.attest(&sha256(claims));
    const of_key = try attestation.attest(&key_hash);
    // In CBOR: tag 60000 around [quote, claims].
    const evidence = join(&.{ "\xd9\xea\x60\x82", cborBytes(of_claims.quote), cborBytes(claims) });
    return der(.sequence, &.{
        extension(basic_constraints, der(.sequence, &.{})),
        extension(alternative_names, der(.sequence, names.items)),
        extension(tagged_evidence, evidence),
        extension(gramine_quote, of_key.quote),
        if (of_claims.sigstruct.len > 0) extension(sigstruct, of_claims.sigstruct) else "",
    });
}

fn extension(kind: []const u8, value: []const u8) []const u8 {
    return der(.sequence, &.{ kind, der(.octet_string, &.{value}) });
}

fn id(comptime dotted: []const u8) []const u8 {
    @setEvalBranchQuota(100_000);
    const bytes = std.crypto.codecs.asn1.Oid.fromDotComptime(dotted).encoded;
    return [_]u8{ 0x06, bytes.len } ++ bytes;
}

fn der(tag: Tag, parts: []const []const u8) []const u8 {
    const content = join(parts);
    const size = std.mem.toBytes(std.mem.nativeToBig(usize, content.len));
    const digits = std.mem.trimStart(u8, &size, "\x00");
    if (content.len < 0x80)
        return join(&.{ &.{ @backingInt(tag), @intCast(content.len) }, content });
    return join(&.{ &.{ @backingInt(tag), @intCast(0x80 + digits.len) }, digits, content });
}

/// For 24 to 65,535 bytes.
fn cborBytes(content: []const u8) []const u8 {
    const size = std.mem.toBytes(std.mem.nativeToBig(u16, @intCast(content.len)));
    const head: []const u8 =
        if (size[0] == 0) &.{ 0x58, size[1] } else &.{ 0x59, size[0], size[1] };
    return join(&.{ head, content });
}

/// With the encoder that takes the same time for any bytes, since one of them is the key.
fn pem(label: []const u8, content: []const u8) ![]const u8 {
    var text: std.ArrayList(u8) = .empty;
    var lines = std.mem.window(u8, content, 48, 48);
    while (lines.next()) |line| {
        var buffer: [64]u8 = undefined;
        const encoded = try std.crypto.codecs.base64.encode(&buffer, line, .standard);
        try text.print(arena, "{s}\n", .{encoded});
    }
    return system.print("-----BEGIN {0s}-----\n{1s}-----END {0s}-----\n", .{ label, text.items });
}

fn sha256(bytes: []const u8) [32]u8 {
    var digest: [32]u8 = undefined;
    std.crypto.hash.sha2.Sha256.hash(bytes, &digest, .{});
    return digest;
}

fn join(parts: []const []const u8) []const u8 {
    return std.mem.concat(arena, u8, parts) catch system.fail("out of memory", .{});
}
