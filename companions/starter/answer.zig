//! One HTTP answer of the broker.
const std = @import("std");
const Answer = @This();

pub const head_limit = 16 << 10;
pub const body_limit = 16 << 20;
const session_cookie = "kbs-session-id=";

status: u10,
keeps_connection: bool,
/// The session's cookie as NAME=VALUE, if the answer sets it.
cookie: ?[]const u8,
body: []const u8,

/// The buffer of `input` must hold `head_limit` bytes.
pub fn read(allocator: std.mem.Allocator, input: *std.Io.Reader) !Answer {
    var reader: std.http.Reader = .{
        .in = input,
        .interface = undefined,
        .state = .ready,
        .max_head_len = head_limit,
        .side = .response,
    };
    const text = try allocator.dupe(u8, try reader.receiveHead());
    const head = try std.http.Client.Response.Head.parse(text);
    if (head.content_length orelse 0 > body_limit) return error.StreamTooLong;
    var buffer: [64]u8 = undefined;
    const content = reader.bodyReader(&buffer, head.transfer_encoding, head.content_length);
    const body = try content.allocRemaining(allocator, .limited(body_limit + 1));
    if (reader.state != .ready and reader.state != .body_none) return error.EndOfStream;
    return .{
        .status = @backingInt(head.status),
        .keeps_connection = head.keep_alive and reader.state == .ready,
        .cookie = findCookie(text),
        .body = body,
    };
}

fn findCookie(head: []const u8) ?[]const u8 {
    const field = "set-cookie:";
    var lines = std.mem.tokenizeAny(u8, head, "\r\n");
    while (lines.next()) |line| {
        if (!std.ascii.startsWithIgnoreCase(line, field)) continue;
        const pair = std.mem.trim(u8, std.mem.sliceTo(line[field.len..], ';'), " \t");
        if (std.mem.startsWith(u8, pair, session_cookie)) return pair;
    }
    return null;
}

/// A field of the JSON body.
pub fn string(answer: Answer, allocator: std.mem.Allocator, comptime name: []const u8) ?[]const u8 {
    const Fields = struct { nonce: ?[]const u8 = null, detail: ?[]const u8 = null };
    const options: std.json.ParseOptions = .{ .ignore_unknown_fields = true };
    const fields = std.json.parseFromSliceLeaky(Fields, allocator, answer.body, options);
    return @field(fields catch return null, name);
}
