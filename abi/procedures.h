/* Split libraries in an image that is audited. docs/internals/libraries.md has the design. */
#pragma once

/* Each thread that calls one connects a blocking stream socket to the abstract Unix address that is
 * a NUL, this, and the library's SONAME, with no NUL at the end. The recorder connects it to the
 * observer instead. The proxy then only uses sendmsg, read and close on it. */
#define PROCEDURES_ADDRESS_PREFIX "sgxrewrite-procedures/"

/* It has a folder for each such library, by its SONAME: in the server's image with all that the
 * observer's needs, and in the observer's with what the library's server reads. */
#define PROCEDURES_FOLDER "/.sgxrewrite-procedures"
