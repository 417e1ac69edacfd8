/* Making, changing and removing names. */
#pragma once
#include "files/file.h"

long encrypted_make_directory(const struct file *file, unsigned mode);
long encrypted_make_link(const struct file *file, const char *target);
long encrypted_change_name(const struct name_change *change);
