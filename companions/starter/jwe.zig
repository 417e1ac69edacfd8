//! Opens a flattened JWE (RFC 7516) of the one kind that the starter asks for.
const std = @import("std");
const Allocator = std.mem.Allocator;
const P256 = std.crypto.ecc.P256;
const Aes256Gcm = std.crypto.aead.aes_gcm.Aes256Gcm;
const base64 = std.base64.url_safe_no_pad;

pub const KeyPair = std.crypto.sign.ecdsa.EcdsaP256Sha256.KeyPair;

const key_algorithm = "ECDH-ES+A256KW";
const content_algorithm = "A256GCM";

/// The fields are in the order of canonical JSON (RFC 8785).
pub const Jwk = struct {
    alg: []const u8 = key_algorithm,
    crv: []const u8 = "P-256",
    kty: []const u8 = "EC",
    x: []const u8,
    y: []const u8,

    pub fn of(allocator: Allocator, pair: KeyPair) !Jwk {
        const point = pair.public_key.toUncompressedSec1();
        return .{
            .x = try encode(allocator, point[1..33]),
            .y = try encode(allocator, point[33..]),
        };
    }
};

const Header = struct {
    alg: ?[]const u8 = null,
    enc: ?[]const u8 = null,
    epk: ?Jwk = null,
    zip: ?[]const u8 = null,
    crit: ?[]const []const u8 = null,
};

const Message = struct {
    protected: []const u8,
    /// Trustee protects the whole header. Most libraries put the sender's key here.
    header: Header = .{},
    encrypted_key: []const u8,
    aad: ?[]const u8 = null,
    iv: []const u8,
    ciphertext: []const u8,
    tag: []const u8,
};

pub fn open(allocator: Allocator, pair: KeyPair, text: []const u8) ![]u8 {
    const options: std.json.ParseOptions = .{ .ignore_unknown_fields = true };
    const message = try std.json.parseFromSliceLeaky(Message, allocator, text, options);
    const protected = try decode(allocator, message.protected);
    const header = try std.json.parseFromSliceLeaky(Header, allocator, protected, options);
    if (!std.mem.eql(u8, header.alg orelse message.header.alg orelse "", key_algorithm) or
        !std.mem.eql(u8, header.enc orelse "", content_algorithm) or
        header.zip != null or header.crit != null)
        return error.UnsupportedAlgorithm;

    const sender = header.epk orelse message.header.epk orelse return error.MissingField;
    const x, const y = .{ try decodeArray(32, sender.x), try decodeArray(32, sender.y) };
    const point = try P256.fromSerializedAffineCoordinates(x, y, .big);
    const shared = (try point.mul(pair.secret_key.toBytes(), .big)).affineCoordinates().x;
    const wrapped = try decodeArray(40, message.encrypted_key);
    const key = try unwrap(deriveKey(shared.toBytes(.big)), wrapped);

    const associated = if (message.aad) |aad|
        try std.mem.join(allocator, ".", &.{ message.protected, aad })
    else
        message.protected;
    const ciphertext = try decode(allocator, message.ciphertext);
    const content = try allocator.alloc(u8, ciphertext.len);
    const tag, const iv = .{ try decodeArray(16, message.tag), try decodeArray(12, message.iv) };
    try Aes256Gcm.decrypt(content, ciphertext, tag, associated, iv, key);
    return content;
}

/// RFC 7518, section 4.6.2: the round, the secret, the algorithm, two empty names, the key's bits.
fn deriveKey(shared: [32]u8) [32]u8 {
    var key: [32]u8 = undefined;
    const algorithm = word(key_algorithm.len) ++ key_algorithm.*;
    const input = word(1) ++ shared ++ algorithm ++ word(0) ++ word(0) ++ word(256);
    std.crypto.hash.sha2.Sha256.hash(&input, &key, .{});
    return key;
}

fn word(value: u32) [4]u8 {
    return std.mem.toBytes(std.mem.nativeToBig(u32, value));
}

/// RFC 3394, section 2.2.2. Zig's library has the cipher, but not this mode.
fn unwrap(wrapping_key: [32]u8, wrapped: [40]u8) ![32]u8 {
    const cipher = std.crypto.core.aes.Aes256.initDec(wrapping_key);
    var check = wrapped[0..8].*;
    var key = wrapped[8..].*;
    var step: u8 = 6 * 4;
    while (step > 0) : (step -= 1) {
        const part = key[(step - 1) % 4 * 8 ..][0..8];
        check[7] ^= step;
        var block: [16]u8 = undefined;
        cipher.decrypt(&block, &(check ++ part.*));
        check = block[0..8].*;
        part.* = block[8..].*;
    }
    if (!std.crypto.timing_safe.eql([8]u8, check, @splat(0xa6))) return error.AuthenticationFailed;
    return key;
}

fn encode(allocator: Allocator, bytes: []const u8) ![]const u8 {
    const text = try allocator.alloc(u8, base64.Encoder.calcSize(bytes.len));
    return base64.Encoder.encode(text, bytes);
}

fn decode(allocator: Allocator, text: []const u8) ![]u8 {
    const bytes = try allocator.alloc(u8, try base64.Decoder.calcSizeForSlice(text));
    try base64.Decoder.decode(bytes, text);
    return bytes;
}

fn decodeArray(comptime size: usize, text: []const u8) ![size]u8 {
    var bytes: [size]u8 = undefined;
    if (text.len != base64.Encoder.calcSize(size)) return error.LengthMismatch;
    try base64.Decoder.decode(&bytes, text);
    return bytes;
}
