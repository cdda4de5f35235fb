/* SPDX-License-Identifier: BSD-3-Clause */
/* Which listeners and referrals the discovery log shows to a host, by the address that it reached.
 */
#pragma once

#include "nvme/target/core/listener.h"

#define DISCOVERY_FILTER_TEXT_SIZE sizeof("transport,address,svcid")

/* What a listener must have in common with that address. A filter is a set of these. */
enum discovery_match {
	DISCOVERY_MATCH_TRANSPORT = 1 << 0,
	DISCOVERY_MATCH_ADDRESS = 1 << 1,
	DISCOVERY_MATCH_SVCID = 1 << 2,
};

/* In SPDK's words: "match_any", or some of "transport,address,svcid". */
int discovery_filter_parse(const char *text, unsigned *filter, struct error *error);
const char *discovery_filter_format(unsigned filter, char text[DISCOVERY_FILTER_TEXT_SIZE]);

unsigned target_discovery_filter(const struct target *target);
void target_set_discovery_filter(struct target *target, unsigned filter);

bool discovery_shows_listener(const struct target_queue *queue,
			      const struct target_address *address);
bool discovery_shows_referral(const struct target_queue *queue,
			      const struct target_referral *referral);
