/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/nic/xdp_features.h"

#include <errno.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdlib.h>

/* From <linux/netdev.h>, which is newer than Debian 12's headers. */
#define NETDEV_FAMILY "netdev"
#define NETDEV_VERSION 1
#define NETDEV_GET_DEVICE 1
#define NETDEV_IFINDEX 1
#define NETDEV_XDP_FEATURES 3
#define NETDEV_ZERO_COPY_FRAMES 4
#define NETDEV_XSK_FEATURES 6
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
#define XSK_CAN_MAKE_CHECKSUMS (1 << 1)

struct attribute {
	int type;
	uint32_t value;
};

/* Sends a command of the netdev family. Returns the reply, to be freed, or NULL. */
static struct nlmsghdr *ask_netdev(uint8_t command, const struct attribute *attributes,
				   size_t count)
{
	struct nl_sock *socket = nl_socket_alloc();
	struct nl_msg *request = nlmsg_alloc();
	int family = socket && request && genl_connect(socket) == 0
			     ? genl_ctrl_resolve(socket, NETDEV_FAMILY)
			     : -1;
	bool is_built = family >= 0 && genlmsg_put(request, NL_AUTO_PORT, NL_AUTO_SEQ, family, 0, 0,
						   command, NETDEV_VERSION);
	unsigned char *bytes = NULL;

	for (size_t i = 0; is_built && i < count; i++)
		is_built = nla_put_u32(request, attributes[i].type, attributes[i].value) == 0;
	if (is_built && nl_send_auto(socket, request) >= 0)
		nl_recv(socket, &(struct sockaddr_nl){0}, &bytes, NULL);
	nlmsg_free(request);
	nl_socket_free(socket);

	struct nlmsghdr *reply = (struct nlmsghdr *)bytes;

	if (reply && reply->nlmsg_type == family)
		return reply;
	free(reply);
	return NULL;
}

/* Returns 0 if the reply lacks the attribute. */
static uint64_t number_in(struct nlmsghdr *reply, int type)
{
	struct nlattr *attribute = reply ? nlmsg_find_attr(reply, GENL_HDRLEN, type) : NULL;

	if (!attribute)
		return 0;
	return nla_len(attribute) == sizeof(uint64_t) ? nla_get_u64(attribute)
						      : nla_get_u32(attribute);
}

int xdp_features_query(unsigned ifindex, struct xdp_features *features)
{
	const struct attribute device = {NETDEV_IFINDEX, ifindex};
	struct nlmsghdr *reply = ask_netdev(NETDEV_GET_DEVICE, &device, 1);
	uint64_t flags = number_in(reply, NETDEV_XDP_FEATURES);
	int result = reply ? 0 : -EOPNOTSUPP;

	features->native = flags & XDP_CAN_RUN && flags & XDP_CAN_REDIRECT;
	features->zero_copy = flags & XDP_CAN_ZERO_COPY;
	features->multi_buffer = flags & XDP_CAN_RECEIVE_FRAGMENTS;
	features->makes_checksums = number_in(reply, NETDEV_XSK_FEATURES) & XSK_CAN_MAKE_CHECKSUMS;
	features->zero_copy_frames = number_in(reply, NETDEV_ZERO_COPY_FRAMES);
	free(reply);
	return result;
}

bool xdp_may_busy_poll(unsigned ifindex)
{
	const struct attribute queue[] = {{NETDEV_QUEUE_IFINDEX, ifindex},
					  {NETDEV_QUEUE_ID, 0},
					  {NETDEV_QUEUE_TYPE, NETDEV_RECEIVE_QUEUE}};
	struct nlmsghdr *reply = ask_netdev(NETDEV_GET_QUEUE, queue, ARRAY_SIZE(queue));
	bool may = !reply || number_in(reply, NETDEV_QUEUE_NAPI_ID);

	free(reply);
	return may;
}
