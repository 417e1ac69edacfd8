/* Opening an encrypted file or directory. Only a file gets an inode. */
#pragma once
#include "files/file.h"

long encrypted_open(struct file *file, unsigned mode);
