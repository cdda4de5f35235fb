/* SPDX-License-Identifier: BSD-3-Clause */
/* The kernel's IPsec policies, as far as they keep a connection from being lifted. */
#pragma once

#include "nvmfx/flow_key.h"
#include "nvmfx/util.h"

struct ipsec_policy;

/* Starts zeroed. */
struct ipsec_policies {
	struct ipsec_policy *policies; /* those that protect or block */
	size_t count;
	bool is_incomplete;
};

/* Reads the kernel's policies. If that fails, every connection counts as covered. */
void ipsec_policies_read(struct ipsec_policies *policies);
void ipsec_policies_free(struct ipsec_policies *policies);

/* Whether a policy matches in either direction, even if one of higher priority exempts the flow. */
bool ipsec_policies_cover(const struct ipsec_policies *policies, const struct flow_key *key);
