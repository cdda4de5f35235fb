/* SPDX-License-Identifier: BSD-3-Clause */
/* What `subsystem` takes from the verbs for a subsystem's parts. */
#pragma once

#include "daemon/cli/verbs/verb.h"

/* listen.c. Appends the calls that add a listener, and its transport. `ana_state` may be NULL. */
int plan_listener(struct verb *verb, const char *nqn, const char *address, const char *ana_state,
		  json_object *calls, struct error *error);

/*
 * host_keys.c. For an array of the chosen subsystem's hosts, which are being removed. It takes
 * their TLS keys from discovery, and removes the keys that verbs added, unless others have them.
 */
int plan_removing_keys(struct verb *verb, json_object *leaving, json_object *calls,
		       struct error *error);

/*
 * ns.c. Closes the devices of `namespaces`, an array of those that are being removed. A drive stays
 * attached while another of its namespaces is exported.
 */
void plan_closing_devices(const struct verb *verb, json_object *namespaces, json_object *calls);
