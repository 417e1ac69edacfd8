/* OCALL_COUNT_EVENT. */
#pragma once

void count_event(int fd);
