/* SPDX-License-Identifier: BSD-3-Clause */
/* The netlink calls that this folder shares. */
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <stdbool.h>

/* NULL with errno set. EPROTONOSUPPORT means that the kernel has no such rules at all. */
struct nl_sock *netlink_open(int protocol);

/* A request to one of netfilter's subsystems, or NULL. */
struct nl_msg *netlink_netfilter_request(uint8_t subsystem, uint8_t command, int flags,
					 uint8_t family);

/* Sends and frees `request`, and visits each message of the reply. Returns whether all came. */
bool netlink_dump(struct nl_sock *socket, struct nl_msg *request, nl_recvmsg_msg_cb_t visit,
		  void *context);
