/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which devices belong, or belonged, to which mirror. A mirror's own record says which of them are
 * current. These rows say which may be offered to it at all, so that nothing is assembled from what
 * a host wrote, and they keep a member's copy from being used as if it were the mirror.
 *
 * `state` may be NULL, and then nothing is on record.
 */
#pragma once

#include "daemon/state/state.h"
#include "nvme/bdev/mirror/kind.h"

enum membership {
	MEMBER_NONE,
	MEMBER_JOINING, /* nothing is known of what it holds */
	MEMBER_JOINED,
	MEMBER_LEFT_CURRENT, /* when the mirror was deleted */
	MEMBER_LEFT_STALE,   /* likewise */
	MEMBER_REMOVED,
	MEMBER_DIVERGED, /* the mirror was started without it, though it may have had more */
};

struct member_record {
	enum membership membership;
	uint8_t mirror[16];
	char mirror_name[BDEV_NAME_SIZE];
	bool has_superblock;
	bool is_copy; /* other storage has adopted the member's identity, and may be older */
};

/* Whether the mirror's own record may still list the device. */
static inline bool member_record_is_listed(const struct member_record *record)
{
	return record->membership != MEMBER_NONE && record->membership < MEMBER_REMOVED;
}

/* Zeroes `record` and returns false if the device has none. It may be a placeholder. */
bool mirror_records_find(const struct state *state, const struct bdev *device,
			 struct member_record *record);

/* Whether a mirror's own record may list any device. */
bool mirror_records_has_mirror(const struct state *state, const uint8_t uuid[16]);

/* The file of a mirror's own record. NULL without a state directory, or else `path`. */
const char *mirror_records_path(const struct state *state, const uint8_t uuid[16],
				char path[PATH_MAX]);

/* Before anything is written to a new member. */
void mirror_records_note_joining(struct state *state, struct mirror *mirror,
				 const struct bdev *device);

/* After the members have changed. Those that the mirror no longer lists become removed. */
void mirror_records_update(struct state *state, struct mirror *mirror);

/* For a mirror that has been forced to start: its missing members must not be overwritten. */
void mirror_records_note_forced(struct state *state, struct mirror *mirror);

/* For a mirror that has stopped. With `is_final` it can never be made again from its record. */
void mirror_records_note_deleted(struct state *state, struct mirror *mirror, bool is_final);

/* Fails with -EBUSY unless the device's content may be used by itself. */
int mirror_records_check_use(const struct state *state, const struct bdev *device,
			     struct error *error);

/* The device, with what it lies on, is about to be written as something else. */
void mirror_records_note_use(struct state *state, const struct bdev *device);

void mirror_records_forget(struct state *state, const struct bdev *device);
