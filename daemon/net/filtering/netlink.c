/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/filtering/netlink.h"

#include <errno.h>
#include <linux/netfilter/nfnetlink.h>

struct nl_sock *netlink_open(int protocol)
{
	struct nl_sock *socket = nl_socket_alloc();

	if (socket && nl_connect(socket, protocol) == 0) {
		nl_socket_disable_seq_check(socket);
		return socket;
	}

	int cause = errno;

	nl_socket_free(socket);
	errno = cause;
	return NULL;
}

struct nl_msg *netlink_netfilter_request(uint8_t subsystem, uint8_t command, int flags,
					 uint8_t family)
{
	struct nfgenmsg header = {.nfgen_family = family, .version = NFNETLINK_V0};
	struct nl_msg *request = nlmsg_alloc_simple(subsystem << 8 | command, flags);

	if (request && nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO) == 0)
		return request;
	nlmsg_free(request);
	return NULL;
}

bool netlink_dump(struct nl_sock *socket, struct nl_msg *request, nl_recvmsg_msg_cb_t visit,
		  void *context)
{
	nl_socket_disable_auto_ack(socket);
	nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, visit, context);

	bool is_whole =
		request && nl_send_auto(socket, request) >= 0 && nl_recvmsgs_default(socket) >= 0;

	nlmsg_free(request);
	return is_whole;
}
