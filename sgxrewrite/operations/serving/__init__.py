"""What `keyserver` and `audit witness` share: an HTTPS server that judges enclaves' quotes."""
