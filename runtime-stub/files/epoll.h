/* What the descriptor table owes epoll. */
#pragma once
#include "files/file.h"

/* As on Linux, a file's registrations end with its last descriptor, and so do an epoll's. */
void epoll_forget(struct file *file);
