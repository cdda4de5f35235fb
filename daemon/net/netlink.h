/* SPDX-License-Identifier: BSD-3-Clause */
/* Netlink sockets, requests and notifications, on top of libnl. */
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <stdbool.h>

/* NULL with errno set. EPROTONOSUPPORT means that the kernel has no such protocol. */
struct nl_sock *netlink_open(int protocol);

/* A request to one of netfilter's subsystems, or NULL. */
struct nl_msg *netlink_netfilter_request(uint8_t subsystem, uint8_t command, int flags,
					 uint8_t family);

/*
 * Frees `request`, which is sent if it is complete. Returns the one reply, to be freed, or NULL for
 * a refusal or a mere acknowledgement.
 */
struct nlmsghdr *netlink_ask(struct nl_sock *netlink, struct nl_msg *request, bool is_complete);

/* Sends and frees `request`, and visits each message of the reply. Returns whether all came. */
bool netlink_dump(struct nl_sock *socket, struct nl_msg *request, nl_recvmsg_msg_cb_t visit,
		  void *context);

/*
 * Discards the notifications that wait on `fd`, within a budget. Returns whether any had a type
 * other than the two given, or was lost to a full socket. NLMSG_NOOP stands for no type.
 */
bool netlink_drain(int fd, uint16_t ignored_type, uint16_t other_ignored_type);
