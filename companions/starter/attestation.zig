//! /dev/attestation.
const std = @import("std");
const system = @import("system.zig");

pub const key_size = 16;

// As in abi/quote.h.
const quote_capacity = 8192;
const signature_size_offset = 432;
const signature_offset = 436;

pub const Evidence = struct {
    quote: []const u8,
    /// Tells a verifier the image's profile. Empty if the host left it out.
    sigstruct: []const u8,
};

/// Leaves the report data as a program expects to find it.
pub fn attest(report_data: []const u8) !Evidence {
    write("/dev/attestation/user_report_data", report_data);
    defer write("/dev/attestation/user_report_data", &.{0});
    const buffer = try system.arena.alloc(u8, quote_capacity);
    const both = system.readFile("/dev/attestation/quote_with_profile", buffer) catch
        system.fail("the host gave no quote ({s}); run `sgxrewrite doctor`", .{system.errnoName()});
    // The runtime has checked that the sizes add up.
    const signature_size = both[signature_size_offset..signature_offset];
    const end = signature_offset + std.mem.readInt(u32, signature_size, .little);
    return .{ .quote = both[0..end], .sigstruct = both[end..] };
}

pub fn setKey(name: []const u8, key: *const [key_size]u8) void {
    write(system.print("/dev/attestation/keys/{s}", .{name}), key);
}

fn write(path: [:0]const u8, content: []const u8) void {
    system.writeFile(path, .{ .ACCMODE = .WRONLY }, 0, content) catch
        system.fail("cannot write {s} ({s})", .{ path, system.errnoName() });
}
