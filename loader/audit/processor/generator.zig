//! The generator behind RDRAND. This file is built once for each processor level.
const std = @import("std");
const builtin = @import("builtin");

var generator: std.Random.ChaCha = undefined;

comptime {
    const features = builtin.cpu.features;
    if (!std.Target.x86.featureSetHasAny(features, .{ .sha, .aes })) {
        @export(&seed, .{ .name = "generator_seed", .visibility = .hidden });
        @export(&fill, .{ .name = "generator_fill", .visibility = .hidden });
    }
}

fn seed(bytes: *const [std.Random.ChaCha.secret_seed_length]u8) callconv(.c) void {
    generator = std.Random.ChaCha.init(bytes.*);
}

fn fill(bytes: [*]u8, size: usize) callconv(.c) void {
    generator.fill(bytes[0..size]);
}
