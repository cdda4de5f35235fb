/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of `nvmfxd mirror` share. They read `mirrors` of nvmfx_get_exports. */
#pragma once

#include "daemon/cli/verbs/verb.h"

/* What a command line can say. */
struct mirror_settings {
	struct verb verb;	  /* `argument` is the first */
	struct option_list words; /* the other arguments */
	unsigned min_words, max_words;
	uint64_t block_size;
	bool has_superblock, returns_at_once, cancels, repairs, keeps_open;
};

enum {
	MIRROR_OPTION_BLOCK_SIZE = VERB_FIRST_KEY,
	MIRROR_OPTION_SUPERBLOCK,
	MIRROR_OPTION_NO_WAIT,
	MIRROR_OPTION_CANCEL,
	MIRROR_OPTION_REPAIR,
	MIRROR_OPTION_KEEP_OPEN,
};

/* clang-format off */
#define MIRROR_NO_WAIT_OPTION \
	{"no-wait", MIRROR_OPTION_NO_WAIT, .doc = "return at once, while the daemon works"}
#define MIRROR_KEEP_OPEN_OPTION \
	{"keep-open", MIRROR_OPTION_KEEP_OPEN, .doc = "leave what is no member any more open"}
/* clang-format on */

/* verbs.c. The parser of every verb. */
error_t mirror_verb_parse(int key, char *value, struct argp_state *state);

/* Reads `exports` anew. Returns the row of the mirror that the first argument names, or NULL. */
json_object *mirror_verb_fetch(struct verb *verb, struct error *error);

/* Takes `params`, and waits however long the call takes. */
int mirror_verb_call(struct verb *verb, const char *method, json_object *params,
		     struct error *error);

/* Shows progress until the mirror has no work of that kind, or with NULL of any. Returns its row.
 */
json_object *mirror_verb_wait(struct verb *verb, const char *kind, struct error *error);

/* Says how the mirror is, or with --json prints its row. */
int mirror_verb_finish(struct verb *verb, struct error *error);

/* members.c. */
extern const struct command mirror_create_command, mirror_add_command, mirror_remove_command,
	mirror_replace_command, mirror_start_command, mirror_forget_command, mirror_delete_command;
