/* Operations on a path, for which no descriptor of the file may be open. */
#pragma once
#include "files/file.h"

long encrypted_stat_path(struct file *file, struct stat *status);
long encrypted_rename(struct file *from, struct file *to, unsigned flags);
