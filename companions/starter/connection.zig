//! HTTPS to a server whose certificate comes from the measured CA and bears the measured name.
const std = @import("std");
const Bundle = std.crypto.Certificate.Bundle;
const TlsClient = @import("tls_client");
const Answer = @import("answer.zig");
const Server = @import("settings.zig").Server;
const Socket = @import("socket.zig");
const system = @import("system.zig");
const arena = system.arena;
const Connection = @This();

server: Server,
socket: Socket,
tls: TlsClient,

pub fn open(server: Server, deadline: i64) !*Connection {
    const io = std.Io.Threaded.global_single_threaded.io();
    const untrusted_seconds = @divTrunc(system.untrustedMilliseconds(.REALTIME), std.time.ms_per_s);
    var bundle = try loadAuthorities(server, untrusted_seconds);
    var lock: std.Io.RwLock = .init;
    const connection = try arena.create(Connection);
    connection.server = server;
    connection.socket = try .open(io, server.host, server.port, deadline, TlsClient.min_buffer_len);
    errdefer connection.close();
    connection.tls = try .init(&connection.socket.reader, &connection.socket.writer, .{
        .host = .{ .explicit = server.host },
        .ca = .{ .bundle = .{ .gpa = arena, .io = io, .lock = &lock, .bundle = &bundle } },
        .read_buffer = try arena.alloc(u8, TlsClient.min_buffer_len + Answer.head_limit),
        .write_buffer = try arena.alloc(u8, 4096),
        .entropy = &system.random(TlsClient.Options.entropy_len),
        .realtime_now = .fromNanoseconds(@as(i96, untrusted_seconds) * std.time.ns_per_s),
        // Every answer that counts is JSON, which shows when it is cut short.
        .allow_truncation_attacks = true,
    });
    return connection;
}

pub fn close(connection: *Connection) void {
    connection.socket.close();
}

/// A GET, or with a body a POST.
pub fn request(
    connection: *Connection,
    path: []const u8,
    cookie: ?[]const u8,
    body: ?[]const u8,
) !Answer {
    const output = &connection.tls.writer;
    const method = if (body == null) "GET" else "POST";
    try output.print("{s} {s}{s} HTTP/1.1\r\n", .{ method, connection.server.prefix, path });
    try output.print("Host: {s}\r\n", .{connection.server.authority});
    if (cookie) |pair| try output.print("Cookie: {s}\r\n", .{pair});
    if (body) |json|
        try output.print("Content-Type: application/json\r\nContent-Length: {d}\r\n", .{json.len});
    try output.print("\r\n{s}", .{body orelse ""});
    try output.flush();
    try connection.socket.writer.flush();
    return Answer.read(arena, &connection.tls.reader) catch |err| {
        return connection.tls.read_err orelse err;
    };
}

fn loadAuthorities(server: Server, untrusted_seconds: i64) !Bundle {
    var bundle: Bundle = .empty;
    for (server.authorities) |text| {
        const decoder = std.base64.standard.Decoder;
        const start: u32 = @intCast(bundle.bytes.items.len);
        const room = try bundle.bytes.addManyAsSlice(arena, try decoder.calcSizeForSlice(text));
        try decoder.decode(room, text);
        try bundle.parseCert(arena, start, untrusted_seconds);
    }
    return if (bundle.map.count() > 0) bundle else error.NoUsableAuthority;
}
