/* Socket constants and structures, which the kernel's exported headers leave to the C library. */
#pragma once
#include <asm/socket.h>
#include <linux/uio.h>
#include <stdint.h>

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define AF_NETLINK 16
#define AF_PACKET 17
#define AF_VSOCK 40
#define SOCK_STREAM 1
#define SOCK_SEQPACKET 5
#define SOCK_TYPE_MASK 0xf
#define SOCK_CLOEXEC 02000000
#define SCM_RIGHTS 1
#define MSG_OOB 0x1
#define MSG_PEEK 0x2
#define MSG_CTRUNC 0x8
#define MSG_DONTWAIT 0x40
#define MSG_WAITALL 0x100
#define MSG_NOSIGNAL 0x4000
#define MSG_CMSG_CLOEXEC 0x40000000

/* struct msghdr */
struct socket_message {
    void *name;
    uint32_t name_size;
    struct iovec *pieces;
    uint64_t piece_count;
    void *control;
    uint64_t control_size;
    uint32_t flags;
};

/* struct cmsghdr */
struct control_header {
    uint64_t size; /* with the header, without padding */
    int level, type;
};
