/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A configuration file, as the calls that it stands for.
 *
 * Both formats are read into the same steps. config_rehearse() makes those calls to a server that
 * has no workers, devices or sockets, so a file meets the very checks that a real start applies.
 */
#pragma once

#include "daemon/rpc/call.h"
#include "nvme/auth/keyring.h"

/* Steps run stage by stage, and within a stage in the file's order. */
enum config_stage {
	STAGE_NO_EFFECT,
	STAGE_SETTINGS,
	STAGE_DEVICES,
	STAGE_SUBSYSTEMS,
	STAGE_CONTENTS,
	STAGE_NAMESPACE_SETTINGS,
	/* Last: a host that reconnects and misses a namespace takes it for deleted. */
	STAGE_LISTENERS,
	STAGE_ANA_STATES,
	STAGE_COUNT
};

struct config_step {
	struct list in_stage;
	const char *method;
	json_object *params;
	json_object *origin; /* the part of the file to blame; NULL for --listen */
};

struct config {
	const char *path;
	const char *format; /* whose it is: "SPDK", "nvmetcli" or "nvmfxd" */
	json_object *root;
	struct list stages[STAGE_COUNT];
	struct keyring keys;  /* those that are in the file itself, and so in no step */
	json_object *notes;   /* strings that say what is left out or differs here */
	json_object *ignored; /* as keys: the settings, outside of calls, that have no effect */
};

/* Reads the file and checks each call's parameters. `path` must outlast the result. */
struct config *config_read(const char *path, struct error *error);
void config_free(struct config *config);

/* Subsystems that listen anywhere listen at these instead. If none does, all of them do. */
int config_replace_listeners(struct config *config, const struct target_address *addresses,
			     unsigned count, struct error *error);

/*
 * Finds what would fail on a daemon with these options, short of what only opening a device or a
 * port can show. Pins to other cores become notes. If `exports` is not NULL it gets an object
 * with the `subsystems` and `bdevs` that there would be, which the caller puts.
 */
int config_rehearse(struct config *config, const struct server_options *options,
		    json_object **exports, struct error *error);

/* Ends early, with -EINTR, if a stop is requested. After a failure, destroy the server. */
int config_apply(const struct config *config, struct rpc_service *service, struct error *error);
