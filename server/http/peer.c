#include "http/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/disk.h"

/* The client's socket, as the kernel names it: its source is the server's peer. */
typedef struct Peer {
    uint8_t family;
    struct inet_diag_sockid id;
} Peer;

static bool end_read(int fd, bool far, uint8_t *family, __be32 address[4], __be16 *port) {
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } end = {0};
    socklen_t size = sizeof end;
    if ((far ? getpeername(fd, &end.any, &size) : getsockname(fd, &end.any, &size)) != 0)
        return false;
    *family = (uint8_t)end.any.sa_family;
    *port = end.four.sin_port;
    if (*family == AF_INET6)
        memcpy(address, &end.six.sin6_addr, sizeof end.six.sin6_addr);
    else
        address[0] = end.four.sin_addr.s_addr;
    return *family == AF_INET || *family == AF_INET6;
}

/* A socket that has been closed has no inode, and passes for root's. */
static bool is_own(unsigned long user, unsigned long inode) {
    return inode && user == geteuid();
}

static bool netlink_says_own(const Peer *peer) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                  {peer->family, IPPROTO_TCP, .idiag_states = ~0U, .id = peer->id}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    CLEANUP(descriptor_close) int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    /* Without such a connection, the kernel answers with any socket that listens on its port. */
    return fd >= 0 && send(fd, &question, sizeof question, 0) > 0 &&
           recv(fd, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
           answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && answer.body.idiag_state != TCP_LISTEN &&
           is_own(answer.body.idiag_uid, answer.body.idiag_inode);
}

static bool table_says_own(const Peer *peer) {
    const __be32 *from = peer->id.idiag_src, *to = peer->id.idiag_dst;
    unsigned from_port = ntohs(peer->id.idiag_sport), to_port = ntohs(peer->id.idiag_dport);
    char ends[96], line[256], user[16], inode[24];
    if (peer->family == AF_INET)
        snprintf(ends, sizeof ends, ": %08X:%04X %08X:%04X ", from[0], from_port, to[0], to_port);
    else
        snprintf(ends, sizeof ends, ": %08X%08X%08X%08X:%04X %08X%08X%08X%08X:%04X ", from[0], from[1],
                 from[2], from[3], from_port, to[0], to[1], to[2], to[3], to_port);
    CLEANUP(stream_close)
    FILE *table = fopen(peer->family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    while (table && fgets(line, sizeof line, table))
        if (strstr(line, ends) && sscanf(line, "%*s %*s %*s %*s %*s %*s %*s %15s %*s %23s", user, inode) == 2)
            return is_own(strtoul(user, NULL, 10), strtoul(inode, NULL, 10));
    return false;
}

/* Netlink takes microseconds and the table milliseconds, but some sandboxes offer only the table. */
bool peer_is_own_user(int socket) {
    Peer peer = {.id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    return end_read(socket, true, &peer.family, peer.id.idiag_src, &peer.id.idiag_sport) &&
           end_read(socket, false, &peer.family, peer.id.idiag_dst, &peer.id.idiag_dport) &&
           (netlink_says_own(&peer) || table_says_own(&peer));
}
