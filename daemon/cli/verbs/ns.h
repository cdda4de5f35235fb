/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of `nvmfxd ns` share. */
#pragma once

#include "daemon/cli/verbs/verb.h"
#include "nvme/bdev/core/bdev.h"

/* Before a bdev's name, in place of a SPEC. */
#define NS_BDEV_PREFIX "bdev:"

/* What a command line can say. Each verb's options fill their own part. */
struct ns_settings {
	struct verb verb;
	uint64_t nsid, block_size, ana_group;
	const char *uuid, *nguid, *eui64;
	bool read_only, shared, keep_open;
	struct option_list shown_to, hidden_from;
	uint64_t limits[BDEV_LIMIT_COUNT];
	unsigned given_limits; /* a bit for each */
};

enum {
	NS_OPTION_LIMIT = VERB_FIRST_KEY, /* and an enum bdev_limit */
	NS_OPTION_NSID = NS_OPTION_LIMIT + BDEV_LIMIT_COUNT,
	NS_OPTION_BLOCK_SIZE,
	NS_OPTION_UUID,
	NS_OPTION_NGUID,
	NS_OPTION_EUI64,
	NS_OPTION_READ_ONLY,
	NS_OPTION_SHARED,
	NS_OPTION_ANA_GROUP,
	NS_OPTION_SHOW_TO,
	NS_OPTION_HIDE_FROM,
	NS_OPTION_KEEP_OPEN,
};

/* clang-format off */
#define NS_LIMIT_OPTIONS \
	{.doc = "Rate limits, for all hosts together; 0 is no limit:"}, \
	{"max-iops", NS_OPTION_LIMIT + BDEV_LIMIT_IOS, "N", \
	 .doc = "commands a second"}, \
	{"max-bandwidth", NS_OPTION_LIMIT + BDEV_LIMIT_MIB, "SIZE", \
	 .doc = "bytes read and written in a second, as in 200M"}, \
	{"max-read-bandwidth", NS_OPTION_LIMIT + BDEV_LIMIT_READ_MIB, "SIZE", \
	 .doc = "bytes read in a second"}, \
	{"max-write-bandwidth", NS_OPTION_LIMIT + BDEV_LIMIT_WRITE_MIB, "SIZE", \
	 .doc = "bytes written in a second"}
/* clang-format on */

/* clang-format off */
#define NS_ARGUMENT \
	{"NS", .flags = OPTION_DOC, .doc = "its NSID, its bdev's name, or the path or vfio:PCI-ADDR " \
					   "that it was added as"}
/* clang-format on */

/* ns.c. The rows that the argument names, of which a drive may have several; or NULL. */
json_object *ns_find_named(struct verb *verb, struct error *error);

/* ns_move.c. */
extern const struct command ns_move_command;

/* ns_options.c. The parser of every verb of `ns`. */
error_t ns_parse_option(int key, char *value, struct argp_state *state);

/* Appends the call that sets the limits which were given, if any. It takes `name`. */
void ns_plan_limits(const struct ns_settings *settings, json_object *name, json_object *calls);

/* ns_list.c. */
extern const struct noun ns_noun;

/* The rows of all namespaces and, unless a subsystem is chosen, of the bdevs that are in none. */
json_object *ns_get_rows(const struct verb *verb);

/* The rows of the namespaces and bdevs that a SPEC stands for. RAM and null have none. */
json_object *ns_find_rows(const struct verb *verb, const char *text);

/* Whether the SPEC is bdev:NAME or a volume, so that there is nothing to open. */
bool ns_names_open_bdev(const char *spec);

/* Ends a change, and puts `rows`, which it prints with --json. */
int ns_finish(const struct verb *verb, json_object *rows, struct error *error);

/* ns_add.c. */
extern const struct command ns_add_command;

/* Appends the call that opens the storage of the SPEC in `verb.argument`. */
int ns_plan_opening(const struct ns_settings *settings, json_object *calls, struct error *error);
