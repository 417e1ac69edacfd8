//! Whether a certificate that the server sent may issue others. Zig's TLS client does not ask, so
//! whoever held any certificate from the CA could make one for the broker. The build adds the call.
const std = @import("std");
const asn1 = std.crypto.codecs.asn1;

const basic_constraints_id = "\x55\x1d\x13";
const key_usage_id = "\x55\x1d\x0f";
const name_constraints_id = "\x55\x1d\x1e";
const may_sign_certificates = 0x04;

const boolean = 0x01;
const integer = 0x02;
const bit_string = 0x03;
const octet_string = 0x04;
const object_id = 0x06;
const sequence = 0x30;
const extensions_field = 0xa3;

/// `issuers_below` counts those between this certificate and the server's own.
pub fn require(
    certificate: std.crypto.Certificate.Parsed,
    issuers_below: usize,
) error{TlsCertificateNotVerified}!void {
    const bytes = certificate.certificate.buffer;
    const after_key = bytes[certificate.pub_key_slice.end..certificate.message_slice.end];
    if (!(mayIssue(after_key, issuers_below) catch false)) return error.TlsCertificateNotVerified;
}

/// `after_key` is what follows the public key in the signed part of a certificate.
pub fn mayIssue(after_key: []const u8, issuers_below: usize) !bool {
    var rest = after_key;
    var field = try take(&rest, extensions_field);
    var extensions = try take(&field, sequence);
    var is_authority = false;
    while (extensions.len > 0) {
        var extension = try take(&extensions, sequence);
        const id = try take(&extension, object_id);
        _ = take(&extension, boolean) catch {};
        var value = try take(&extension, octet_string);
        // Limits on names are not checked here, so they must not be passed over.
        if (std.mem.eql(u8, id, name_constraints_id)) return false;
        if (std.mem.eql(u8, id, key_usage_id)) {
            const bits = try take(&value, bit_string);
            if (bits.len < 2 or bits[1] & may_sign_certificates == 0) return false;
        }
        if (std.mem.eql(u8, id, basic_constraints_id)) {
            var constraints = try take(&value, sequence);
            if (!std.mem.eql(u8, try take(&constraints, boolean), "\xff")) return false;
            if (constraints.len > 0) {
                const depth = try take(&constraints, integer);
                if (depth.len != 1 or @as(i8, @bitCast(depth[0])) < issuers_below) return false;
            }
            is_authority = true;
        }
    }
    return is_authority;
}

/// The content of the next element. If that has another tag, it stays in `bytes`.
fn take(bytes: *[]const u8, tag: u8) ![]const u8 {
    if (bytes.len == 0 or bytes.*[0] != tag) return error.InvalidEncoding;
    const element = try asn1.Element.decode(bytes.*, 0);
    defer bytes.* = bytes.*[element.slice.end..];
    return element.slice.view(bytes.*);
}
