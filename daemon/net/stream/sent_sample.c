/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/sent_sample.h"

#include "daemon/net/socket_option.h"

#include <linux/if_ether.h>
#include <linux/net_tstamp.h>
#include <netinet/ip.h>
#include <string.h>

void sent_sample_request(struct sent_sample *sample, struct msghdr *message,
			 union sample_request *request)
{
	const uint32_t flags = SOF_TIMESTAMPING_TX_SCHED;

	*request = (union sample_request){.bytes = {0}};
	request->header.cmsg_len = CMSG_LEN(sizeof(flags));
	request->header.cmsg_level = SOL_SOCKET;
	request->header.cmsg_type = SO_TIMESTAMPING;
	memcpy(CMSG_DATA(&request->header), &flags, sizeof(flags));
	message->msg_control = request;
	message->msg_controllen = sizeof(*request);
	sample->awaits_device = true;
}

void sent_sample_show_devices(int fd, bool shows)
{
	if (get_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6) {
		set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, shows);
	} else {
		set_option(fd, IPPROTO_IP, IP_PKTINFO, shows);
		set_option(fd, SOL_SOCKET, SO_TIMESTAMPING, shows ? SOF_TIMESTAMPING_OPT_CMSG : 0);
	}
}

static unsigned find_device(struct msghdr *message)
{
	unsigned device = 0;

	for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each;
	     each = CMSG_NXTHDR(message, each)) {
		if (each->cmsg_level == IPPROTO_IP && each->cmsg_type == IP_PKTINFO)
			memcpy(&device, CMSG_DATA(each) + offsetof(struct in_pktinfo, ipi_ifindex),
			       sizeof(device));
		else if (each->cmsg_level == IPPROTO_IPV6 && each->cmsg_type == IPV6_PKTINFO)
			memcpy(&device,
			       CMSG_DATA(each) + offsetof(struct in6_pktinfo, ipi6_ifindex),
			       sizeof(device));
	}
	return device;
}

static uint16_t load16(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

void sent_sample_take(struct sent_sample *sample, const uint8_t frame[SENT_SAMPLE_SIZE],
		      struct msghdr *message)
{
	const uint8_t *type = frame + offsetof(struct ethhdr, h_proto);

	/* Each device on the way down reports the frame, and the route's own comes first. */
	if (sample->awaits_device)
		sample->device = find_device(message);
	sample->awaits_device = false;
	for (unsigned tags = 0; tags < FRAME_MAX_VLAN_TAGS; tags++)
		if (load16(type) == ETH_P_8021Q || load16(type) == ETH_P_8021AD)
			type += FRAME_VLAN_TAG_SIZE;
	if (load16(type) != ETH_P_IP && load16(type) != ETH_P_IPV6)
		return;

	uint16_t first_word = load16(type + 2);

	sample->tos = IPTOS_DSCP(load16(type) == ETH_P_IP ? first_word : first_word >> 4);
	memcpy(sample->next_hop_mac, frame, ETH_ALEN);
	memcpy(sample->local_mac, frame + ETH_ALEN, ETH_ALEN);
	sample->has_macs = sample->has_tos = true;
}

/* Two VLANs often have the same link addresses at both ends, so those alone are not enough. */
bool sent_sample_went_by(const struct sent_sample *sample, const struct route *route,
			 unsigned bound)
{
	return !sample->has_macs ||
	       ((!sample->device || sample->device == route->device || sample->device == bound) &&
		memcmp(sample->next_hop_mac, route->frame.next_hop_mac, ETH_ALEN) == 0 &&
		memcmp(sample->local_mac, route->frame.local_mac, ETH_ALEN) == 0);
}
