/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A configuration file or the flags, as a list of steps, each of which is one RPC call.
 *
 * config_dry_run() makes those calls to a server that has no
 * workers, devices or sockets, so a file meets the very checks that a real start applies. What
 * that server then holds is the model (see model.h) from which the real one is made.
 */
#pragma once

#include "daemon/rpc/call.h"
#include "nvme/auth/keyring.h"

/* Steps run stage by stage, and within a stage in the file's order. */
enum config_stage {
	STAGE_NO_EFFECT,
	STAGE_SETTINGS,
	STAGE_DEVICES,
	STAGE_STACKS, /* devices that lie on others */
	STAGE_SUBSYSTEMS,
	STAGE_CONTENTS,
	STAGE_NAMESPACE_SETTINGS,
	/* After the namespaces: a host that reconnects and misses one takes it for deleted. */
	STAGE_LISTENERS,
	STAGE_ANA_STATES,
	STAGE_COUNT
};

struct config_step {
	struct list in_stage;
	const char *method;
	json_object *params;
	json_object *origin; /* the part of the file, or a string for the flag, to blame; or NULL */
};

struct config {
	const char *path;   /* NULL for flags */
	const char *format; /* whose it is: "SPDK", "nvmetcli" or "nvmfxd" */
	uint64_t version;   /* of nvmfxd's format; 0 for the others */
	json_object *root;
	struct list stages[STAGE_COUNT];
	struct keyring keys;  /* those that the file itself holds; no step adds them */
	json_object *notes;   /* strings that say what is left out or differs here */
	json_object *ignored; /* as keys: the settings, outside of calls, that have no effect */
	json_object *flags;   /* owns the origins that are flags */
	json_object *model;   /* after the dry run */

	/* A start sets these before it reads the file. */
	json_object *served;	/* by path, the block size of each file that may be missing */
	const char *key_folder; /* for the keys that are in the file itself */
};

/* Makes a configuration without steps. `path` must outlast it. */
struct config *config_create(const char *path, struct error *error);

/* Reads the file and checks each call's parameters. */
int config_load(struct config *config, struct error *error);

/* config_create() and config_load() in one. */
struct config *config_read(const char *path, struct error *error);
void config_free(struct config *config);

/*
 * For --listen. Each subsystem that has listeners gets these addresses instead. If no subsystem has
 * any, all get them. Fails where that would publish an open subsystem that the file keeps on
 * loopback.
 */
int config_replace_listeners(struct config *config, const struct target_address *addresses,
			     unsigned count, struct error *error);

/*
 * Finds what would fail on a daemon with these options, short of what only opening a device or a
 * port can show. Pins to other cores get notes. If `exports` is not NULL it gets an object
 * with the `subsystems` and `bdevs` that there would be, which the caller puts.
 */
int config_dry_run(struct config *config, const struct server_options *options,
		   json_object **exports, struct error *error);

/* Gives a server the keys that are in the file itself. */
int config_add_inline_keys(const struct config *config, struct server *server, struct error *error);

/* Logs the settings that have no effect. The start's own calls cannot: the model omits them. */
void config_log_ignored(const struct config *config);

/* The `save_id` of a file that nvmfxd saved, or "". */
const char *config_save_id(const struct config *config);

/* Prefixes `error` with the line or flag that asked for this call. False if none did. */
bool config_blame_call(const struct config *config, const char *method, json_object *params,
		       struct error *error);
