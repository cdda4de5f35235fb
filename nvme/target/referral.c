/* SPDX-License-Identifier: BSD-3-Clause */
/* Referrals: entries of the discovery log for other targets. */
#include "nvme/support/error.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/text.h"
#include "nvme/target/target.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_referrals(const void *left_key, const void *right_key)
{
	const struct target_referral *left = left_key, *right = right_key;

	return left->address.port - right->address.port
		       ?: (int)left->address.transport - (int)right->address.transport
		       ?: strcmp(left->address.host, right->address.host)
				  ?: strcmp(left->nqn, right->nqn);
}

struct target_referral *target_find_referral(const struct target *target,
					     const struct target_address *address, const char *nqn)
{
	struct target_referral key = {.address = *address};

	if (snprintf(key.nqn, sizeof(key.nqn), "%s", nqn ?: NVME_DISC_SUBSYS_NAME) >=
	    (int)sizeof(key.nqn))
		return NULL;

	struct target_referral **found = tfind(&key, &target->referral_tree, compare_referrals);

	return found ? *found : NULL;
}

int target_add_referral(struct target *target, const struct target_address *address,
			const struct target_referral_options *options, struct error *error)
{
	const char *nqn = options->nqn;

	if (nqn && nqn_check("subsystem NQN", nqn, error))
		return error->code;
	if (target_find_referral(target, address, nqn))
		return 0;
	if (target->referral_count == TARGET_MAX_REFERRALS)
		return error_set(
			error, -ENOSPC,
			"referral to %s: the limit of %d referrals is reached; remove some",
			address->host, TARGET_MAX_REFERRALS);

	struct target_referral *referral =
		calloc(1, sizeof(*referral) + options->listen_address_count * sizeof(*address));

	if (!referral)
		return error_set(error, -ENOMEM, "referral to %s: out of memory", address->host);
	referral->address = *address;
	referral->secure_channel = options->secure_channel;
	referral->listen_address_count = options->listen_address_count;
	for (size_t i = 0; i < options->listen_address_count; i++)
		referral->listen_addresses[i] = options->listen_addresses[i];
	snprintf(referral->nqn, sizeof(referral->nqn), "%s", nqn ?: NVME_DISC_SUBSYS_NAME);
	if (!tsearch(referral, &target->referral_tree, compare_referrals)) {
		free(referral);
		return error_set(error, -ENOMEM, "referral to %s: out of memory", address->host);
	}
	list_append(&target->referrals, &referral->in_target);
	target->referral_count++;
	discovery_note_change(target->discovery, NULL);
	return 0;
}

int target_remove_referral(struct target *target, const struct target_address *address,
			   const char *nqn, struct error *error)
{
	struct target_referral *referral = target_find_referral(target, address, nqn);

	if (!referral)
		return error_set(error, -ENOENT,
				 "there is no referral to %.250s at %s port %u; "
				 "nvmf_discovery_get_referrals lists them",
				 nqn ?: NVME_DISC_SUBSYS_NAME, address->host, address->port);
	tdelete(referral, &target->referral_tree, compare_referrals);
	list_remove(&referral->in_target);
	target->referral_count--;
	free(referral);
	discovery_note_change(target->discovery, NULL);
	return 0;
}

struct list *target_referrals(struct target *target)
{
	return &target->referrals;
}
