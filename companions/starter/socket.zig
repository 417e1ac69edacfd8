//! A TCP connection with a deadline. The host chooses where it leads, and sees all its bytes.
const std = @import("std");
const linux = std.os.linux;
const Io = std.Io;
const system = @import("system.zig");
const Socket = @This();

/// So that an address which drops packets leaves time for the next.
const connect_limit_ms = 5_000;

fd: i32,
/// On the monotonic clock, in milliseconds.
deadline: i64,
reader: Io.Reader,
writer: Io.Writer,

/// Asks the host's /etc/hosts and name servers, and tries each address in turn.
pub fn open(io: Io, host: []const u8, port: u16, deadline: i64, buffer_size: usize) !Socket {
    var results: [64]Io.net.HostName.LookupResult = undefined;
    var untrusted_addresses: Io.Queue(Io.net.HostName.LookupResult) = .init(&results);
    const name: Io.net.HostName = .{ .bytes = host };
    name.lookup(io, &untrusted_addresses, .{ .port = port }) catch return error.UnknownHostName;
    var failure: error{ UnknownHostName, Errno } = error.UnknownHostName;
    while (untrusted_addresses.getOne(io) catch null) |result| {
        if (result != .address) continue;
        const fd = connect(result.address, @min(deadline, now() +| connect_limit_ms)) catch |err| {
            failure = err;
            continue;
        };
        return .{
            .fd = fd,
            .deadline = deadline,
            .reader = .{
                .vtable = &.{ .stream = receive },
                .buffer = try system.arena.alloc(u8, buffer_size),
                .seek = 0,
                .end = 0,
            },
            .writer = .{
                .vtable = &.{ .drain = send },
                .buffer = try system.arena.alloc(u8, buffer_size),
            },
        };
    }
    return failure;
}

pub fn close(socket: Socket) void {
    _ = linux.close(socket.fd);
}

pub fn now() i64 {
    return system.untrustedMilliseconds(.MONOTONIC);
}

fn connect(address: Io.net.IpAddress, deadline: i64) error{Errno}!i32 {
    var storage: Io.Threaded.PosixAddress = undefined;
    const size = Io.Threaded.addressToPosix(&address, &storage);
    const kind = linux.SOCK.STREAM | linux.SOCK.NONBLOCK | linux.SOCK.CLOEXEC;
    const fd: i32 = @intCast(try system.call(linux.socket, .{ storage.any.family, kind, 0 }));
    errdefer _ = linux.close(fd);
    // The end of the handshake and the first request go out with no answer between them.
    const on = std.mem.toBytes(@as(i32, 1));
    _ = linux.setsockopt(fd, linux.IPPROTO.TCP, linux.TCP.NODELAY, &on, on.len);
    _ = system.call(linux.connect, .{ fd, &storage, size }) catch |err| {
        if (system.errno != .INPROGRESS) return err;
        try wait(fd, linux.POLL.OUT, deadline);
        // The second call gives the result of the first.
        _ = system.call(linux.connect, .{ fd, &storage, size }) catch
            if (system.errno != .ISCONN) return err;
    };
    return fd;
}

fn wait(fd: i32, events: i16, deadline: i64) error{Errno}!void {
    var wanted = [1]linux.pollfd{.{ .fd = fd, .events = events, .revents = 0 }};
    const left = std.math.lossyCast(i32, deadline -| now());
    if (left > 0 and try system.call(linux.poll, .{ &wanted, 1, left }) > 0) return;
    system.errno = .TIMEDOUT;
    return error.Errno;
}

fn receive(
    reader: *Io.Reader,
    destination: *Io.Writer,
    limit: Io.Limit,
) Io.Reader.StreamError!usize {
    const socket: *Socket = @alignCast(@fieldParentPtr("reader", reader));
    const room = limit.slice(try destination.writableSliceGreedy(1));
    wait(socket.fd, linux.POLL.IN, socket.deadline) catch return error.ReadFailed;
    const size = system.call(linux.read, .{ socket.fd, room.ptr, room.len }) catch
        return error.ReadFailed;
    destination.advance(size);
    return if (size == 0) error.EndOfStream else size;
}

fn send(writer: *Io.Writer, data: []const []const u8, _: usize) Io.Writer.Error!usize {
    const socket: *Socket = @alignCast(@fieldParentPtr("writer", writer));
    const bytes = if (writer.end > 0) writer.buffered() else data[0];
    wait(socket.fd, linux.POLL.OUT, socket.deadline) catch return error.WriteFailed;
    const arguments = .{ socket.fd, bytes.ptr, bytes.len, linux.MSG.NOSIGNAL, null, 0 };
    return writer.consume(system.call(linux.sendto, arguments) catch return error.WriteFailed);
}
