//! The starter's part of the measured policy, as sgxrewrite/manifest/starter_settings.py writes it.

secrets: ?Secrets = null,
tls: ?Tls = null,

pub const Secrets = struct {
    server: Server,
    keys: []const Secret,
    environment: []const Secret,
    files: []const Secret,
};

pub const Server = struct {
    host: []const u8,
    port: u16,
    /// The host and the port, as a URL spells them.
    authority: []const u8,
    /// What comes before /kbs/v0 in a path.
    prefix: []const u8,
    /// In base64 of DER.
    authorities: []const []const u8,
};

pub const Secret = struct {
    /// Of a key, a variable or a file.
    name: [:0]const u8,
    resource: []const u8,
};

pub const Tls = struct {
    key: [:0]const u8,
    certificate: [:0]const u8,
    dns_names: []const []const u8,
    /// Of 4 or 16 bytes each.
    addresses: []const []const u8,
};
