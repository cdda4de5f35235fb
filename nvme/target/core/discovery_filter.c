/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/discovery_filter.h"

#include "nvme/target/core/events.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <errno.h>
#include <string.h>

#define MATCH_ANY "match_any"
#define SEPARATORS ", "

/* By bit of enum discovery_match. */
static const char *const match_names[] = {"transport", "address", "svcid"};

static unsigned match_named(const char *word, size_t length)
{
	for (unsigned bit = 0; bit < ARRAY_SIZE(match_names); bit++)
		if (strlen(match_names[bit]) == length &&
		    strncasecmp(word, match_names[bit], length) == 0)
			return 1U << bit;
	return 0;
}

int discovery_filter_parse(const char *text, unsigned *filter, struct error *error)
{
	*filter = 0;
	if (strcasecmp(text, MATCH_ANY) == 0)
		return 0;
	for (const char *word = text; *(word += strspn(word, SEPARATORS));) {
		size_t length = strcspn(word, SEPARATORS);
		unsigned match = match_named(word, length);

		if (!match)
			return error_set(error, -EINVAL,
					 "\"%.60s\" is no filter; give " MATCH_ANY
					 " alone, or any of transport, address and svcid",
					 text);
		*filter |= match;
		word += length;
	}
	return 0;
}

const char *discovery_filter_format(unsigned filter, char text[DISCOVERY_FILTER_TEXT_SIZE])
{
	char *end = text;

	for (unsigned bit = 0; bit < ARRAY_SIZE(match_names); bit++)
		if (filter & 1U << bit)
			end = stpcpy(end == text ? end : stpcpy(end, ","), match_names[bit]);
	return end == text ? MATCH_ANY : text;
}

unsigned target_discovery_filter(const struct target *target)
{
	return target->discovery->log_filter;
}

void target_set_discovery_filter(struct target *target, unsigned filter)
{
	if (target->discovery->log_filter == filter)
		return;
	target->discovery->log_filter = filter;
	discovery_note_change(target->discovery, NULL);
}

/* A wildcard is reported as the address that the host reached, which it must cover. */
bool discovery_shows_listener(const struct target_queue *queue,
			      const struct target_address *address)
{
	const struct target_address *reached = &queue->local_address;
	unsigned filter = target_discovery_filter(queue->target);

	if (filter & DISCOVERY_MATCH_TRANSPORT && address->transport != reached->transport)
		return false;
	if (filter & DISCOVERY_MATCH_SVCID && address->port != reached->port)
		return false;
	if (address_is_wildcard(address))
		return wildcard_covers(address, queue);
	/* The host would take the same address on another device for the one that it reached. */
	if (address->transport == reached->transport && address_has_ip(address, reached->host) &&
	    strcmp(address_device(address), address_device(reached)) != 0)
		return false;
	return !(filter & DISCOVERY_MATCH_ADDRESS) || strcmp(address->host, reached->host) == 0;
}

/* As in SPDK, the filter does not apply to referrals. */
bool discovery_shows_referral(const struct target_queue *queue,
			      const struct target_referral *referral)
{
	for (size_t i = 0; i < referral->listen_address_count; i++)
		if (address_serves(&referral->listen_addresses[i], queue))
			return true;
	return !referral->listen_address_count;
}
