/* SPDX-License-Identifier: BSD-3-Clause */
/* What the state directory keeps of a namespace's move. */
#pragma once

#include "daemon/state/state.h"
#include "nvme/bdev/core/kind.h"

#define MOVE_RECORD_VERSION 1

enum move_stage {
	MOVE_COPYING,
	MOVE_SWITCHED, /* the namespace is on the destination, and the source may have to be closed
			*/
	MOVE_ERASING,  /* it was given up, and the destination may have part of the data */

	/* Those that have ended are kept for a while, for whoever asks how. */
	MOVE_DONE,
	MOVE_CANCELLED,
	MOVE_FAILED,
	MOVE_STAGE_COUNT
};

extern const char *const move_stage_names[MOVE_STAGE_COUNT + 1];

struct move_end {
	char name[BDEV_NAME_SIZE];
	char backend[BDEV_LOCATION_SIZE]; /* as --ns would name it */
	uuid_t uuid;
	uint64_t instance;
	bool is_to_be_closed; /* once the namespace is known to stay on the other */
	bool was_closed;
};

struct move_record {
	char id[UUID_STR_LEN];
	enum move_stage stage;
	char nqn[TARGET_NQN_SIZE];
	uint32_t nsid;
	uuid_t uuid; /* the namespace's */
	uint64_t block_count, block_size, max_rate;
	struct move_end source, destination;
	bool is_transient;    /* of a daemon that stores no objects: only a successor goes on */
	struct error failure; /* why it was given up; the code is 0 if it was cancelled */
};

static inline bool move_has_ended(const struct move_record *record)
{
	return record->stage >= MOVE_DONE;
}

void move_end_describe(struct move_end *end, const struct bdev *bdev);

/* The device or its placeholder. NULL if it is gone, or other data has its name. */
struct bdev *move_end_find(const struct state *state, const struct move_end *end);

/* Also keeps others from the destination for as long as that has part of the data. */
void move_record_put(struct state *state, const struct move_record *record);
void move_record_delete(struct state *state, const struct move_record *record);

/* Lets others have the destination, until the next move_record_put(). */
void move_record_free_destination(struct state *state, const struct move_record *record);

/* The ids as keys, oldest first, to be read only. May be NULL. */
json_object *move_record_list(const struct state *state);
int move_record_get(const struct state *state, const char *id, struct move_record *record,
		    struct error *error);

/* The file that says what has been copied. Returns `path`, or NULL without a state directory. */
const char *move_progress_path(const struct state *state, const struct move_record *record,
			       char path[PATH_MAX]);

/* Deletes that file durably, so that the copy starts from the beginning. It blocks. */
int move_progress_forget(const struct state *state, const struct move_record *record,
			 struct error *error);
