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

/* Replaces them with the kernel's. Those that could not be read cover every connection. */
void ipsec_policies_read(struct ipsec_policies *policies);
void ipsec_policies_free(struct ipsec_policies *policies);

/* In either direction, even if a policy of higher priority exempts it. */
bool ipsec_policies_cover(const struct ipsec_policies *policies, const struct flow_key *key);
