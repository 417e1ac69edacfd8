//! `[secrets]`: puts each resource of the broker where the manifest says.
const std = @import("std");
const Settings = @import("settings.zig");
const attestation = @import("attestation.zig");
const broker = @import("broker.zig");
const system = @import("system.zig");
const arena = system.arena;

/// Linux's limit for NAME=VALUE.
const variable_limit = 128 * 1024 - 1;

/// Returns the variables, as NAME=VALUE.
pub fn install(secrets: Settings.Secrets) ![]const [:0]const u8 {
    var resources: std.ArrayList([]const u8) = .empty;
    for ([_][]const Settings.Secret{ secrets.keys, secrets.files, secrets.environment }) |group| {
        for (group) |secret| try resources.append(arena, secret.resource);
    }
    var contents = broker.fetch(secrets.server, resources.items);

    // The keys come first, since a file may lie in a directory that one of them opens.
    for (secrets.keys, contents[0..secrets.keys.len]) |secret, key| {
        if (key.len != attestation.key_size) system.fail(
            "the key {s} has {d} bytes; give the broker the 16 that `encrypt --secret` uses",
            .{ secret.resource, key.len },
        );
        attestation.setKey(secret.name, key[0..attestation.key_size]);
    }
    contents = contents[secrets.keys.len..];
    for (secrets.files, contents[0..secrets.files.len]) |secret, content|
        system.createFile(secret.name, 0o600, content);
    contents = contents[secrets.files.len..];

    const variables = try arena.alloc([:0]const u8, contents.len);
    for (secrets.environment, contents, variables) |secret, content, *variable| {
        variable.* = system.print("{s}={s}", .{ secret.name, asTyped(content) });
        if (variable.len > variable_limit or std.mem.findScalar(u8, content, 0) != null)
            system.fail(
                "{s} is too long for a variable, or holds a NUL; use secrets.files",
                .{secret.resource},
            );
    }
    return variables;
}

/// Without what an editor or `echo` adds: a byte-order mark, and the ending of the last line.
fn asTyped(content: []const u8) []const u8 {
    const text = std.mem.cutPrefix(u8, content, "\xef\xbb\xbf") orelse content;
    return std.mem.trimEnd(u8, text, "\r\n");
}
