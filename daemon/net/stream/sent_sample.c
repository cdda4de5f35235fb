/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/sent_sample.h"

#include <linux/if_ether.h>
#include <linux/net_tstamp.h>
#include <netinet/ip.h>
#include <string.h>

void sent_sample_request(struct msghdr *message, union sample_request *request)
{
	const uint32_t flags = SOF_TIMESTAMPING_TX_SCHED;

	*request = (union sample_request){.bytes = {0}};
	request->header.cmsg_len = CMSG_LEN(sizeof(flags));
	request->header.cmsg_level = SOL_SOCKET;
	request->header.cmsg_type = SO_TIMESTAMPING;
	memcpy(CMSG_DATA(&request->header), &flags, sizeof(flags));
	message->msg_control = request;
	message->msg_controllen = sizeof(*request);
}

static uint16_t load16(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

void sent_sample_take(struct sent_sample *sample, const uint8_t frame[SENT_SAMPLE_SIZE])
{
	const uint8_t *type = frame + offsetof(struct ethhdr, h_proto);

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

bool sent_sample_apply(const struct sent_sample *sample, struct frame_route *route)
{
	if (sample->has_tos)
		route->traffic_class = sample->tos;
	return !sample->has_macs ||
	       (memcmp(sample->next_hop_mac, route->next_hop_mac, ETH_ALEN) == 0 &&
		memcmp(sample->local_mac, route->local_mac, ETH_ALEN) == 0);
}
