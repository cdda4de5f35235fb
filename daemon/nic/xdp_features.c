/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/xdp_features.h"

#include <errno.h>
#include <linux/genetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <stdlib.h>

/* From <linux/netdev.h>, which is newer than Debian 12's headers. */
#define NETDEV_FAMILY "netdev"
#define NETDEV_GET_DEVICE 1
#define NETDEV_IFINDEX 1
#define NETDEV_XDP_FEATURES 3
#define NETDEV_ZERO_COPY_FRAMES 4
#define NETDEV_GET_QUEUE 10
#define NETDEV_QUEUE_ID 1
#define NETDEV_QUEUE_IFINDEX 2
#define NETDEV_QUEUE_TYPE 3
#define NETDEV_QUEUE_NAPI_ID 4
#define NETDEV_RECEIVE_QUEUE 0
#define XDP_CAN_RUN (1 << 0)
#define XDP_CAN_REDIRECT (1 << 1)
#define XDP_CAN_ZERO_COPY (1 << 3)
#define XDP_CAN_RECEIVE_FRAGMENTS (1 << 5)

/* A list of these ends with a type of 0. */
struct attribute {
	int type;
	const void *value;
	size_t size;
};

/* Sends a generic netlink command. Returns the reply, to be freed, or NULL. */
static struct nlmsghdr *ask(struct nl_sock *socket, int family, uint8_t command,
			    const struct attribute *attributes)
{
	struct genlmsghdr header = {.cmd = command, .version = 1};
	struct nl_msg *request = nlmsg_alloc_simple(family, 0);
	struct sockaddr_nl sender;
	unsigned char *bytes = NULL;
	int length = 0;
	bool built = request && nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO) == 0;

	for (; built && attributes->type; attributes++)
		built = nla_put(request, attributes->type, attributes->size, attributes->value) ==
			0;
	if (built && nl_send_auto(socket, request) >= 0)
		length = nl_recv(socket, &sender, &bytes, NULL);
	nlmsg_free(request);
	if (length <= 0)
		return NULL;

	struct nlmsghdr *reply = (struct nlmsghdr *)bytes;

	if (nlmsg_ok(reply, length) && reply->nlmsg_type == family)
		return reply;
	free(bytes);
	return NULL;
}

/* 0 if the reply has no such number. */
static uint64_t number_in(struct nlmsghdr *reply, int type)
{
	struct nlattr *attribute = reply ? nlmsg_find_attr(reply, GENL_HDRLEN, type) : NULL;

	switch (attribute ? nla_len(attribute) : 0) {
	case sizeof(uint16_t):
		return nla_get_u16(attribute);
	case sizeof(uint32_t):
		return nla_get_u32(attribute);
	case sizeof(uint64_t):
		return nla_get_u64(attribute);
	default:
		return 0;
	}
}

static struct nlmsghdr *ask_netdev(uint8_t command, const struct attribute *attributes)
{
	const struct attribute name[] = {
		{CTRL_ATTR_FAMILY_NAME, NETDEV_FAMILY, sizeof(NETDEV_FAMILY)}, {0}};
	struct nl_sock *socket = nl_socket_alloc();
	struct nlmsghdr *reply = NULL;

	if (!socket)
		return NULL;
	nl_socket_disable_auto_ack(socket);
	if (nl_connect(socket, NETLINK_GENERIC) == 0)
		reply = ask(socket, GENL_ID_CTRL, CTRL_CMD_GETFAMILY, name);

	int family = number_in(reply, CTRL_ATTR_FAMILY_ID);

	free(reply);
	reply = family ? ask(socket, family, command, attributes) : NULL;
	nl_socket_free(socket);
	return reply;
}

int xdp_features_query(unsigned ifindex, struct xdp_features *features)
{
	const struct attribute device[] = {{NETDEV_IFINDEX, &ifindex, sizeof(ifindex)}, {0}};
	struct nlmsghdr *reply = ask_netdev(NETDEV_GET_DEVICE, device);
	uint64_t flags = number_in(reply, NETDEV_XDP_FEATURES);
	int result = reply ? 0 : -EOPNOTSUPP;

	features->native = flags & XDP_CAN_RUN && flags & XDP_CAN_REDIRECT;
	features->zero_copy = flags & XDP_CAN_ZERO_COPY;
	features->multi_buffer = flags & XDP_CAN_RECEIVE_FRAGMENTS;
	features->zero_copy_frames = number_in(reply, NETDEV_ZERO_COPY_FRAMES);
	free(reply);
	return result;
}

bool xdp_may_busy_poll(unsigned ifindex)
{
	const uint32_t first = 0, receive = NETDEV_RECEIVE_QUEUE;
	const struct attribute queue[] = {{NETDEV_QUEUE_IFINDEX, &ifindex, sizeof(ifindex)},
					  {NETDEV_QUEUE_ID, &first, sizeof(first)},
					  {NETDEV_QUEUE_TYPE, &receive, sizeof(receive)},
					  {0}};
	struct nlmsghdr *reply = ask_netdev(NETDEV_GET_QUEUE, queue);
	bool may = !reply || number_in(reply, NETDEV_QUEUE_NAPI_ID);

	free(reply);
	return may;
}
