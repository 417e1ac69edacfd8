//! What the starter asks of the runtime, and how it gives up.
const std = @import("std");
const linux = std.os.linux;

const failure_status = 125;

/// Nothing is freed: the exec takes all of the starter's memory away.
var heap: std.heap.ArenaAllocator = .init(std.heap.page_allocator);
pub const arena = heap.allocator();

/// The host reads the message, so it must hold nothing of a secret.
pub fn fail(comptime format: []const u8, arguments: anytype) noreturn {
    var buffer: [8192]u8 = undefined;
    var line: std.Io.Writer = .fixed(&buffer);
    line.print("sgxrewrite: the program was not started: " ++ format, arguments) catch {};
    for (line.buffered()) |*byte| {
        if (std.ascii.isControl(byte.*)) byte.* = ' ';
    }
    line.end = @min(line.end, buffer.len - 1);
    line.writeByte('\n') catch {};
    _ = linux.write(linux.STDERR_FILENO, &buffer, line.end);
    linux.exit_group(failure_status);
}

pub fn print(comptime format: []const u8, arguments: anytype) [:0]u8 {
    return std.fmt.allocPrintSentinel(arena, format, arguments, 0) catch fail("out of memory", .{});
}

/// That of the last call that returned `error.Errno`.
pub var errno: linux.E = .SUCCESS;

pub fn errnoName() []const u8 {
    return print("E{s}", .{std.enums.tagName(linux.E, errno) orelse "UNKNOWN"});
}

pub fn call(comptime function: anytype, arguments: anytype) error{Errno}!usize {
    while (true) {
        const result = @call(.auto, function, arguments);
        errno = linux.errno(result);
        if (errno != .INTR) return if (errno == .SUCCESS) result else error.Errno;
    }
}

/// The runtime takes these from the processor, never from the host.
pub fn random(comptime size: usize) [size]u8 {
    var bytes: [size]u8 = undefined;
    if (linux.getrandom(&bytes, size, 0) != size) fail("there are no random bytes", .{});
    return bytes;
}

/// By the host's clocks.
pub fn untrustedMilliseconds(clock: linux.clockid_t) i64 {
    var time: linux.timespec = .{ .sec = 0, .nsec = 0 };
    _ = linux.clock_gettime(clock, &time);
    return time.sec *| std.time.ms_per_s +| @divTrunc(time.nsec, std.time.ns_per_ms);
}

pub fn sleep(milliseconds: i64) void {
    const seconds = @divTrunc(milliseconds, std.time.ms_per_s);
    const nanoseconds = @mod(milliseconds, std.time.ms_per_s) * std.time.ns_per_ms;
    _ = linux.nanosleep(&.{ .sec = seconds, .nsec = nanoseconds }, null);
}

pub fn readFile(path: [:0]const u8, buffer: []u8) error{Errno}![]u8 {
    const fd: i32 = @intCast(try call(linux.open, .{ path.ptr, linux.O{}, 0 }));
    defer _ = linux.close(fd);
    return buffer[0..try call(linux.read, .{ fd, buffer.ptr, buffer.len })];
}

pub fn writeFile(
    path: [:0]const u8,
    flags: linux.O,
    mode: linux.mode_t,
    content: []const u8,
) error{Errno}!void {
    const fd: i32 = @intCast(try call(linux.open, .{ path.ptr, flags, mode }));
    var rest = content;
    while (rest.len > 0) {
        rest = rest[call(linux.write, .{ fd, rest.ptr, rest.len }) catch |err| {
            _ = linux.close(fd);
            return err;
        } ..];
    }
    _ = try call(linux.close, .{fd});
}

/// Replaces what an earlier run left there, without following it if it is a link.
pub fn createFile(path: [:0]const u8, mode: linux.mode_t, content: []const u8) void {
    const flags: linux.O = .{ .ACCMODE = .WRONLY, .CREAT = true, .EXCL = true };
    if (linux.errno(linux.unlink(path)) == .NOENT) createParent(path);
    writeFile(path, flags, mode, content) catch fail(
        "cannot write {s} ({s}); check that the host has its directory, and may write there",
        .{ path, errnoName() },
    );
}

fn createParent(path: []const u8) void {
    const parent = arena.dupeSentinel(u8, std.fs.path.dirname(path) orelse return, 0) catch return;
    if (linux.errno(linux.access(parent, linux.F_OK)) != .NOENT) return;
    createParent(parent);
    _ = linux.mkdir(parent, 0o755);
}
