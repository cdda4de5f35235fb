/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/drain.h"

#include "nvme/support/log.h"
#include "nvme/target/access.h"

#define SECTION "daemon"
#define NAME "drain"

json_object *drain_get_record(const struct state *state)
{
	return state && state->keeps_objects ? store_get_json(state->store, SECTION, NAME) : NULL;
}

void drain_put_record(struct state *state, json_object *hosts)
{
	if (state && state->keeps_objects)
		store_put_json(state->store, SECTION, NAME, hosts);
}

void drain_restore(struct state *state, bool resets)
{
	if (!state->keeps_objects || !store_get(state->store, SECTION, NAME))
		return;
	if (resets) {
		drain_put_record(state, NULL);
		return;
	}
	target_set_drained(server_target(state->service->server), true, NULL);
	log_info("the daemon is still drained; `nvmfxd drain --undo` lets hosts use it again");
}
