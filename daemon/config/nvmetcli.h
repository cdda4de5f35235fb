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
 * Moves the keys of an entry of nvmetcli's "hosts" to `config->keys`, and wipes them there. With a
 * `key_folder`, each also gets a private file in that.
 */
int nvmetcli_read_host(struct config *config, json_object *object, struct error *error);

/* Names those keys in the `params` of nvmf_subsystem_add_host. Fails if they may be lost. */
int nvmetcli_name_host_keys(const struct config *config, json_object *params, struct error *error);

/*
 * Adds the transports, the listeners, the referrals and the discovery filter. `ana_groups` has, for
 * each subsystem's NQN, an object whose keys are the ANA groups that its namespaces are in.
 */
int nvmetcli_read_ports(struct config *config, json_object *ports, json_object *ana_groups,
			struct error *error);
