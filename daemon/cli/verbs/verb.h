/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the verbs share. A verb reads nvmfx_get_exports, checks what it was asked against that, and
 * makes its change in one nvmfx_transaction, which the daemon finishes or undoes by itself.
 */
#pragma once

#include "daemon/cli/client.h"
#include "nvme/support/table.h"

/* The first member of a verb's settings. */
struct verb {
	struct client client;
	const char *argument, *subsystem_name;
	bool force;

	json_object *exports;
	json_object *subsystem; /* within `exports`; NULL until one is chosen */
	json_object *results;	/* of the transaction: an array for each call */
};

enum {
	VERB_OPTION_SUBSYSTEM = 's',
	VERB_OPTION_FORCE = CLIENT_FIRST_KEY,
	VERB_FIRST_KEY, /* for a verb's own options */
};

/* clang-format off */
#define VERB_SUBSYSTEM_OPTION \
	{"subsystem", VERB_OPTION_SUBSYSTEM, "NAME", \
	 .doc = "its NQN, or what follows the NQN's last colon; not needed if there is only one"}
#define VERB_FORCE_OPTION(help) {"force", VERB_OPTION_FORCE, .doc = (help)}
/* clang-format on */

/* The way out of a subsystem that is open to any host although nobody has asked for that. */
#define VERB_CLOSE_OR_FORCE                                                                        \
	"use `nvmfxd host add NQN` and `nvmfxd host remove --any`, or add --force"

/* For `list`. */
extern const struct argp_option verb_list_options[];

/* Reads those and CLIENT_OPTIONS, and one argument if the second is used. */
error_t verb_parse_option(int key, char *value, struct argp_state *state);
error_t verb_parse_with_argument(int key, char *value, struct argp_state *state);

/* Reads `exports` anew, and finds the subsystem that was named or chosen, if any. */
int verb_fetch(struct verb *verb, struct error *error);

/* Unless one was named, it takes the only subsystem. */
int verb_choose_subsystem(struct verb *verb, struct error *error);

/* Whether it is the chosen subsystem, or none is chosen. */
bool verb_concerns(const struct verb *verb, json_object *subsystem);

bool subsystem_is_discovery(json_object *subsystem);

/*
 * For a change, after verb_fetch() has shown that the daemon answers. It may wait for a device for
 * any time, and a timeout would report a failure for what the daemon then completes.
 */
int verb_call_patiently(struct verb *verb, const char *method, json_object *params,
			json_object **result, struct error *error);

/* Appends to `calls` what the verb must do to the daemon as `exports` has it. */
typedef int verb_plan_t(struct verb *verb, json_object *calls, struct error *error);

/* Afterwards `exports` is still from before the change. */
int verb_change(struct verb *verb, verb_plan_t *plan, struct error *error);

/* Appends a call whose `nqn` is that subsystem's, and returns its parameters. */
json_object *verb_add_call(json_object *calls, const char *method, const char *nqn);

static inline const char *verb_nqn(const struct verb *verb)
{
	return json_get_text(verb->subsystem, "nqn");
}

/* Makes the call be made once for each value that is appended to the array which this returns. */
json_object *verb_set_each(json_object *params, const char *name);

/* The first object of the array whose `key` is `text`, or NULL. */
json_object *verb_find(json_object *array, const char *key, const char *text);
bool verb_has_text(json_object *array, const char *text);

/*
 * Fails, naming them, if there are `hosts` (an array of NQNs) and --force was not given. The format
 * says what they are using. It puts `hosts`.
 */
int verb_check_unused(const struct verb *verb, json_object *hosts, struct error *error,
		      const char *format, ...) PRINTF_LIKE(4);

/* The NQNs of the subsystem's connected hosts; with a `key`, of the controllers that have `text`.
 */
json_object *verb_connected_hosts(json_object *subsystem, const char *key, const char *text);

/* What one of the verbs' nouns is listed as. */
struct noun {
	const char *plural;
	const struct column
		*columns; /* the first is left out unless subsystems must be told apart */
	void (*add_rows)(const struct verb *verb, json_object *subsystem, json_object *rows);
	void (*add_cells)(json_object *row); /* those that only the table has */
};

/* A row of that subsystem, as a copy of `object`, which may be NULL. */
json_object *verb_add_row(json_object *rows, json_object *subsystem, json_object *object);

/* Those of the chosen subsystem, or of all. */
json_object *verb_get_rows(const struct verb *verb, const struct noun *noun);

/* Prints them as JSON or as a table, and puts them. */
int verb_print_rows(const struct verb *verb, const struct noun *noun, json_object *rows,
		    struct error *error);

/* Ends a change. With --json, it prints the rows whose `key` is `text`. */
int verb_finish(const struct verb *verb, const struct noun *noun, const char *key, const char *text,
		struct error *error);

/* Prints a line, with control characters escaped, unless --json was given. */
void verb_say(const struct verb *verb, const char *format, ...) PRINTF_LIKE(2);

/* Says how hosts connect to the chosen subsystem, or what it still lacks for that. */
void verb_say_how_to_connect(const struct verb *verb, const char *only_address);

/* Adds `connect` to the row: the commands for the subsystem's listeners, or for one of them. */
void verb_set_connect_commands(json_object *row, json_object *subsystem, const char *only_address);
