/* The end of the server, by its own doing or by a signal. A replay gives its verdict instead. */
#pragma once

[[noreturn]] void end_with_status(int status);
[[noreturn]] void end_by_signal(int signal);
