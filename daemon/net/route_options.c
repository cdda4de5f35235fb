/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/route_options.h"

#include "daemon/net/socket_option.h"

#include <netinet/in.h>
#include <netinet/ip.h>
#include <string.h>

struct tos_names {
	int level, tos, receive_tos, packet_options;
};

static struct tos_names tos_names_of(int family)
{
	if (family == AF_INET6)
		return (struct tos_names){IPPROTO_IPV6, IPV6_TCLASS, IPV6_RECVTCLASS,
					  IPV6_2292PKTOPTIONS};
	return (struct tos_names){IPPROTO_IP, IP_TOS, IP_RECVTOS, IP_PKTOPTIONS};
}

/* Setting some options takes a capability, even to the value that they have. */
static bool change_option(int fd, int level, int name, int value)
{
	return get_option(fd, level, name) == value || set_option(fd, level, name, value);
}

/* Of the packet that completed the handshake. */
static uint8_t received_tos(int fd, const struct tos_names *names)
{
	union {
		struct cmsghdr header;
		uint8_t bytes[CMSG_SPACE(sizeof(int))];
	} control;
	socklen_t size = sizeof(control);
	int tos = 0;

	if (set_option(fd, names->level, names->receive_tos, 1) &&
	    getsockopt(fd, names->level, names->packet_options, &control, &size) == 0 &&
	    size >= CMSG_LEN(sizeof(tos)) && control.header.cmsg_type == names->tos)
		memcpy(&tos, CMSG_DATA(&control.header), sizeof(tos));
	/* While this is on, IPv6 clones every packet. */
	set_option(fd, names->level, names->receive_tos, 0);
	return IPTOS_DSCP(tos);
}

struct route_options route_options_adopt(int fd, int family, uint32_t dscp, uint32_t priority)
{
	const struct tos_names names = tos_names_of(family);
	struct route_options options = {
		.ifindex = get_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX),
		.mark = get_option(fd, SOL_SOCKET, SO_MARK),
		.priority = priority ?: (uint32_t)get_option(fd, SOL_SOCKET, SO_PRIORITY),
		.tos = dscp << DSCP_SHIFT,
	};

	if (dscp == DSCP_OF_HOST)
		options.tos = IPTOS_DSCP(get_option(fd, names.level, names.tos))
				      ?: received_tos(fd, &names);
	if (!route_options_apply(fd, family, &options))
		options.priority = get_option(fd, SOL_SOCKET, SO_PRIORITY);
	return options;
}

bool route_options_apply(int fd, int family, const struct route_options *options)
{
	const struct tos_names names = tos_names_of(family);

	/* The priority comes last, because IP_TOS changes it. */
	return socket_bind_to_ifindex(fd, options->ifindex) &&
	       change_option(fd, SOL_SOCKET, SO_MARK, options->mark) &&
	       change_option(fd, names.level, names.tos, options->tos) &&
	       change_option(fd, SOL_SOCKET, SO_PRIORITY, options->priority);
}

/* A change of the traffic class drops the socket's route. */
void route_options_reroute(int fd, int family, const struct route_options *options)
{
	if (family == AF_INET6 && options->tos && set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, 0))
		set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, options->tos);
}

bool socket_bind_to_ifindex(int fd, unsigned ifindex)
{
	return change_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, ifindex);
}
