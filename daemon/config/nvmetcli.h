/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * nvmetcli's format: a copy of the Linux target's configfs tree. Its defaults are Linux's, so that
 * hosts see what they saw before. A key that is not known here is refused, as a newer kernel may
 * guard data with it.
 */
#pragma once

#include "daemon/config/reader.h"

#define NVMETCLI_PROTECTION "protection information"
#define NVMETCLI_DEFAULT_ANA_GROUP 1

/*
 * Adds the transport, the listeners and the referrals. `ana_groups` has, for each subsystem's NQN,
 * an object whose keys are the ANA groups that its namespaces are in.
 */
int nvmetcli_read_ports(struct config *config, json_object *ports, json_object *ana_groups,
			struct error *error);
