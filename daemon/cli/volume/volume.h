/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of `nvmfxd volume` share. They read `stores` and `volumes` of nvmfx_get_exports.
 */
#pragma once

#include "daemon/cli/verbs/verb.h"

/* What a command line can say. */
struct volume_settings {
	struct verb verb;	 /* `argument` is the first */
	const char *second;	 /* argument */
	const char *second_name; /* as in the usage; NULL for a verb that takes only one */
	uint64_t cluster_size, block_size;
	bool is_thick;
	const char *since;
	uint64_t max_rate;
	bool is_raw, allows_plain_text;
};

enum {
	VOLUME_OPTION_THICK = VERB_FIRST_KEY,
	VOLUME_OPTION_CLUSTER_SIZE,
	VOLUME_OPTION_BLOCK_SIZE,
	VOLUME_OPTION_SINCE,
	VOLUME_OPTION_MAX_RATE,
	VOLUME_OPTION_RAW,
	VOLUME_OPTION_PLAIN_TEXT,
};

/* volume.c. The parser of every verb. */
error_t volume_parse_option(int key, char *value, struct argp_state *state);

/* Makes one call, however long it takes. Takes `params`. `result` may be NULL. */
int volume_call(struct verb *verb, const char *method, json_object *params, json_object **result,
		struct error *error);

/* Prints a copy of the row as a JSON array, with --json, and ends the output. */
int volume_finish(const struct verb *verb, json_object *row, struct error *error);

/* store.c. */
extern const struct command volume_store_command;

/* The row of the store with this name or UUID, within `exports`, or NULL. */
json_object *volume_find_store(const struct verb *verb, const char *name, struct error *error);

/* check.c. */
extern const struct command volume_check_command;

/* export.c, import.c and transfer.c. */
extern const struct command volume_export_command, volume_import_command, volume_verify_command,
	volume_cancel_command;

struct backup_header;

/* Fills `row` with what an export's file holds. */
void volume_describe_backup(json_object *row, const char *path, const struct backup_header *header,
			    uint64_t data_size);
