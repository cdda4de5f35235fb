/* SPDX-License-Identifier: BSD-3-Clause */
/* One durable change to the tree of volumes, made by the call that has its turn. */
#pragma once

#include "nvme/bdev/volume/store.h"

struct volume_change {
	enum disk_record_type type;
	struct volume *volume;	 /* the one that it creates, updates or deletes */
	struct volume *source;	 /* of a snapshot */
	struct disk_volume next; /* of an update */
	bool pauses;		 /* the writes of the source, or else of the volume */
};

/* After a failure nothing has changed. It frees a volume that it has deleted, or has not created.
 */
int volume_change_make(const struct volume_change *change, struct error *error);
