/* What this layer needs from the one above: the types of file. filesystems/ defines them. */
#pragma once
#include "files/file.h"

/* The image's own files and directories. */
extern const struct file_operations measured_operations;
/* A file of the host's that has an `original`: all but its status comes from that. */
extern const struct file_operations copy_operations;

/* The others, asked in order whether they serve a path. NULL ends the list. */
extern const struct file_operations *const file_types[];
