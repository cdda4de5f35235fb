/* SPDX-License-Identifier: BSD-3-Clause */
/* One flow's ethtool classification rule. Calls return 0 or a negative errno. */
#pragma once

#include "daemon/nic/nic.h"
#include "nvmfx/flow_key.h"

struct ntuple_rule {
	struct flow_key key;
	uint32_t queue;
	uint32_t slot; /* RX_CLS_LOC_ANY until a driver that picks slots has said which */
};

/* Picks the free slot of lowest priority, or leaves it to a driver that insists on picking. */
int ntuple_rule_pick_slot(const struct nic *nic, struct ntuple_rule *rule);

int ntuple_rule_insert(const struct nic *nic, struct ntuple_rule *rule);

/*
 * Confirms that the NIC has exactly this rule, and finds its slot if that is not known. -ENOENT
 * means that it has not, and -EEXIST that someone has pointed the rule at another queue.
 */
int ntuple_rule_find(const struct nic *nic, struct ntuple_rule *rule);

/* Empties the slot, whatever it holds. */
int ntuple_rule_delete(const struct nic *nic, const struct ntuple_rule *rule);
