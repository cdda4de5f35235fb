/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Controller ids go in rotation, across restarts too. Linux refuses a controller whose id it still
 * has on another path, and a late Connect for an old controller should not meet a new one.
 *
 * The record names the end of a block of ids, and moves on when half of them are used. So Connect
 * never waits for the store, and a restart skips what is left of the block.
 */
#include "nvme/target/records/cntlids.h"

#include "nvme/target/core/controller.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/records/record.h"
#include "nvme/target/records/subsystem_records.h"

#define LARGEST_BLOCK 256U
#define KEY "cntlid/%s"

static unsigned range_of(const struct target_subsystem *subsystem)
{
	return subsystem->max_cntlid - subsystem->min_cntlid + 1;
}

/* In a narrow range, a large block would bring a restart round to the ids that were just in use. */
static unsigned block_of(const struct target_subsystem *subsystem)
{
	return MIN(howmany(range_of(subsystem), 4), LARGEST_BLOCK);
}

static uint16_t id_after(const struct target_subsystem *subsystem, unsigned steps)
{
	return subsystem->min_cntlid +
	       (subsystem->last_cntlid - subsystem->min_cntlid + steps) % range_of(subsystem);
}

static void reserve_block(const struct target_subsystem *subsystem)
{
	struct subsystem_records *records = subsystem->records;
	json_object *value = json_object_new_object();

	records->cntlids_left = block_of(subsystem);
	records->reserved_cntlid = id_after(subsystem, records->cntlids_left);
	json_set_text(value, "subsystem", records->nqn);
	json_set_number(value, "reserved", records->reserved_cntlid);
	record_put(records->target, value, KEY, records->nqn);
}

void cntlids_resume(struct target_subsystem *subsystem)
{
	uint16_t reserved = subsystem->records ? subsystem->records->reserved_cntlid : 0;
	bool is_in_range = reserved >= subsystem->min_cntlid && reserved <= subsystem->max_cntlid;

	subsystem->last_cntlid = is_in_range ? reserved : subsystem->max_cntlid;
	if (subsystem->records)
		reserve_block(subsystem);
}

static bool is_avoided(const struct target_subsystem *subsystem, uint16_t id)
{
	return (uint16_t)(id - subsystem->first_avoided_cntlid) < subsystem->avoided_cntlid_count;
}

uint16_t cntlid_take(struct target_subsystem *subsystem)
{
	struct subsystem_records *records = subsystem->records;

	do {
		subsystem->last_cntlid = id_after(subsystem, 1);
		if (records && --records->cntlids_left <= block_of(subsystem) / 2)
			reserve_block(subsystem);
	} while (controller_find(subsystem, subsystem->last_cntlid) ||
		 is_avoided(subsystem, subsystem->last_cntlid));
	return subsystem->last_cntlid;
}

void cntlids_forget(struct subsystem_records *records)
{
	record_put(records->target, NULL, KEY, records->nqn);
}

int cntlids_restore(struct target *target, const json_object *value, struct error *error)
{
	struct subsystem_records *records = record_get_subsystem(target, value, error);
	uint64_t reserved;

	if (!records ||
	    record_get_number(value, "reserved", 1, TARGET_MAX_CNTLID, &reserved, error))
		return error->code;
	records->reserved_cntlid = reserved;
	return 0;
}
