/* Split libraries: the peers that are the observer's own children, one for each library. */
#pragma once

/* The server's threads connect there, and each first sends a line with a library's SONAME. */
void libraries_prepare(int listener_fd);

/* To be called every so often: listens again after a lack of descriptors. */
void libraries_tick(void);
