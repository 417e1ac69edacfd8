//! The functions of crypto.h. This file is built once for each processor level.
const std = @import("std");
const builtin = @import("builtin");
const Sha256 = std.crypto.hash.sha2.Sha256;
const big = std.math.big;

const modulus_size = 384;
const limb_count = modulus_size / @sizeOf(big.Limb);

comptime {
    std.debug.assert(@sizeOf(Sha256) <= 128 and @alignOf(Sha256) <= 16);
    if (std.Target.x86.featureSetHas(builtin.cpu.features, .sha)) {
        @export(&update, .{ .name = "model_sha256_update_fast", .visibility = .hidden });
    } else if (std.Target.x86.featureSetHas(builtin.cpu.features, .aes)) {
        @export(&cmac, .{ .name = "model_cmac_fast", .visibility = .hidden });
    } else {
        @export(&start, .{ .name = "model_sha256_start", .visibility = .hidden });
        @export(&update, .{ .name = "model_sha256_update", .visibility = .hidden });
        @export(&digest, .{ .name = "model_sha256_digest", .visibility = .hidden });
        @export(&cmac, .{ .name = "model_cmac", .visibility = .hidden });
        @export(&cube, .{ .name = "model_rsa_cube", .visibility = .hidden });
    }
}

fn start(hash: *Sha256) callconv(.c) void {
    hash.* = Sha256.init(.{});
}

fn update(hash: *Sha256, bytes: [*]const u8, size: usize) callconv(.c) void {
    hash.update(bytes[0..size]);
}

fn digest(hash: *const Sha256, out: *[32]u8) callconv(.c) void {
    var copy = hash.*;
    copy.final(out);
}

fn cmac(key: *const [16]u8, bytes: [*]const u8, size: usize, mac: *[16]u8) callconv(.c) void {
    std.crypto.auth.cmac.CmacAes128.create(mac, bytes[0..size], key);
}

const Storage = [2 * limb_count + 2]big.Limb;
const Number = *const [modulus_size]u8;

fn read(storage: *Storage, bytes: Number) big.int.Const {
    var number = big.int.Mutable.init(storage, 0);
    number.readTwosComplement(bytes, 8 * modulus_size, .little, .unsigned);
    return number.toConst();
}

/// a * b - quotient * modulus, if that is the remainder.
fn remainder(
    storage: *Storage,
    a: big.int.Const,
    b: big.int.Const,
    quotient: big.int.Const,
    modulus: big.int.Const,
) ?big.int.Const {
    var scratch: Storage = undefined;
    var multiple = big.int.Mutable.init(&scratch, 0);
    multiple.mulNoAlias(quotient, modulus, null);
    var result = big.int.Mutable.init(storage, 0);
    result.mulNoAlias(a, b, null);
    if (result.toConst().order(multiple.toConst()) == .lt) return null;
    result.sub(result.toConst(), multiple.toConst());
    return if (result.toConst().order(modulus) == .lt) result.toConst() else null;
}

fn cube(signature: Number, modulus: Number, q1: Number, q2: Number, out: *[modulus_size]u8) callconv(.c) bool {
    var storage: [6]Storage = undefined;
    const s = read(&storage[0], signature);
    const n = read(&storage[1], modulus);
    const square = remainder(&storage[2], s, s, read(&storage[3], q1), n) orelse return false;
    const result = remainder(&storage[4], square, s, read(&storage[5], q2), n) orelse return false;
    result.writeTwosComplement(out, .big);
    return true;
}
