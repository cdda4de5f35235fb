/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/netlink.h"

#include <errno.h>
#include <linux/netfilter/nfnetlink.h>

#define MESSAGE_BUDGET 64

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

struct nlmsghdr *netlink_ask(struct nl_sock *netlink, struct nl_msg *request, bool is_complete)
{
	struct sockaddr_nl sender;
	unsigned char *bytes = NULL;
	bool answered = is_complete && nl_send_auto(netlink, request) >= 0 &&
			nl_recv(netlink, &sender, &bytes, NULL) > 0;
	struct nlmsghdr *reply = (struct nlmsghdr *)bytes;

	nlmsg_free(request);
	if (answered && reply->nlmsg_type != NLMSG_ERROR)
		return reply;
	free(bytes);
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

bool netlink_drain(int fd, uint16_t ignored_type, uint16_t other_ignored_type)
{
	bool found = false;

	for (unsigned i = 0; i < MESSAGE_BUDGET; i++) {
		struct nlmsghdr header = {0}; /* a lost message leaves its type at 0 */

		if (recv(fd, &header, sizeof(header), MSG_DONTWAIT) < 0 && errno != ENOBUFS)
			break;
		found |= header.nlmsg_type != ignored_type &&
			 header.nlmsg_type != other_ignored_type;
	}
	return found;
}
