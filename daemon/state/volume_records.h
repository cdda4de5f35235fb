/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the state directory knows about volume stores. A store describes itself on its device, so
 * these records only say where one may be believed, and what to stand in for while it is missing.
 *
 * A host that can write to a device can write what looks like a store. So a device that has been
 * exported is marked for good, with all that it lies on, and a store there is believed only if it
 * is on record as *trusted*: this daemon made it, or was told to open it. An export that could have
 * overwritten such a store ends that trust.
 *
 * `state` may be NULL, and then nothing is on record.
 */
#pragma once

#include "daemon/state/state.h"
#include "nvme/bdev/volume/volume.h"

struct store_record {
	uint8_t uuid[16]; /* zero if it cannot be read */
	char name[VOLUME_NAME_SIZE];
	bool is_trusted;
	struct error cause; /* why it is not open, if its code is not 0 */
};

/* At a start. Hosts may have written to whatever served before there were such records. */
void volume_records_begin(struct state *state);

/* For a device that has become a namespace which hosts can write. */
void volume_records_note_export(struct state *state, const struct bdev *bdev);

/* For one that has got what hosts wrote in another way. `state` must not be NULL. */
void volume_records_note_written(struct state *state, const struct bdev *bdev);

/* Whether hosts may have written to the device, or to one that it lies on. */
bool volume_records_is_written(const struct state *state, const struct bdev *bdev);

/* Zeroes `record` and returns false if the device has none. */
bool volume_records_find_store(const struct state *state, const struct bdev *device,
			       struct store_record *record);
void volume_records_put_store(struct state *state, const struct bdev *device,
			      const struct store_record *record);
void volume_records_forget_store(struct state *state, const struct bdev *device);
/* Also where the store with this UUID has shown on a device under that one. */
void volume_records_forget_deleted(struct state *state, const struct bdev *device,
				   const uint8_t uuid[16]);

/* By the UUID of a device, which need not be open. */
bool volume_records_has_trusted_store(const struct state *state, const char *device);

/* Whether the store with this UUID is on record for a bdev that lay on `base`. */
bool volume_records_is_above(const struct state *state, const struct bdev *base,
			     const uint8_t uuid[16]);

/* Whether the device has the RAID members that held this store, but in another layout. */
bool volume_records_is_rearranged(const struct state *state, const struct bdev *device,
				  const uint8_t uuid[16]);

/* The devices that are in the set and have a record, as an array of their names. */
json_object *volume_records_list_devices(const struct state *state);

/* A volume has a record only if its store's device keeps data. Its name is its UUID. */
void volume_records_put_volume(struct state *state, const struct bdev *volume);
void volume_records_forget_volume(struct state *state, const char *name);

/* The names of the volumes on record for the device, as an array. */
json_object *volume_records_list_volumes(const struct state *state, const struct bdev *device);

/* Whether the name could be a volume's, and no bdev or record has it. */
bool volume_records_is_gone(const struct state *state, const char *name);

/* The device that has the volume on record, if that is in the set; or NULL. */
struct bdev *volume_records_find_device(const struct state *state, const char *name);

/* With the recorded size and alias. */
struct bdev *volume_records_open_placeholder(const struct state *state, const char *name,
					     struct error *error);

/*
 * The bdev's name for a name in the flags or a file. An alias that leads nowhere now still means
 * the volume that it last led to, so neither renaming nor deleting that keeps the daemon from
 * starting.
 */
const char *volume_records_resolve(struct state *state, const char *name);
/* The name of the volume that such an alias last led to, or NULL. */
const char *volume_records_find_alias(const struct state *state, const char *alias);
