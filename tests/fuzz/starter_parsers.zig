//! Runs the starter's parsers on records from stdin, for tests/unit/test_starter_parsers.py.
//!
//! A record is a letter that picks the parser, a 32-bit size, and the input. Each gets a line:
//! the result in hex, or `!` and the error.
const std = @import("std");
const Answer = @import("answer");
const issuer = @import("issuer");
const jwe = @import("jwe");

pub fn main(init: std.process.Init) !void {
    var buffers: [2][4096]u8 = undefined;
    var stdin = std.Io.File.stdin().readerStreaming(init.io, &buffers[0]);
    var stdout = std.Io.File.stdout().writerStreaming(init.io, &buffers[1]);
    const input = &stdin.interface;
    const pair: jwe.KeyPair = try .fromSecretKey(try .fromBytes((try input.takeArray(32)).*));
    while (input.takeByte() catch null) |letter| {
        var heap: std.heap.ArenaAllocator = .init(std.heap.page_allocator);
        defer heap.deinit();
        const bytes = try input.readAlloc(heap.allocator(), try input.takeInt(u32, .little));
        if (parse(heap.allocator(), letter, pair, bytes)) |result|
            try stdout.interface.print("{x}\n", .{result})
        else |err|
            try stdout.interface.print("!{t}\n", .{err});
        try stdout.interface.flush();
    }
}

fn parse(arena: std.mem.Allocator, letter: u8, pair: jwe.KeyPair, bytes: []const u8) ![]const u8 {
    if (letter == 'j') return jwe.open(arena, pair, bytes);
    if (letter == 'i') return if (try issuer.mayIssue(bytes, 1)) "yes" else "no";
    var source: std.Io.Reader = .fixed(bytes);
    var input = source.limited(.unlimited, try arena.alloc(u8, 2 * Answer.head_limit));
    const answer = try Answer.read(arena, &input.interface);
    const nonce = answer.string(arena, "nonce") orelse "";
    return std.fmt.allocPrint(arena, "{d}\n{s}\n{s}", .{
        answer.status,
        answer.cookie orelse "",
        nonce,
    });
}
