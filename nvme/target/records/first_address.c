/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A subsystem may belong to the first address that connects. That lasts as long as its data: after
 * a restart, the recorded address applies only once the subsystem has a namespace whose data was
 * kept.
 */
#include "nvme/target/records/first_address.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/support/log.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/records/record.h"
#include "nvme/target/records/subsystem_records.h"

#include <string.h>

#define KEY "first_address/%s"

void first_address_note_connect(struct target_subsystem *subsystem,
				const struct target_queue *queue)
{
	struct subsystem_records *records = subsystem->records;

	if (!subsystem->admits_first_address || *subsystem->first_address)
		return;
	discovery_note_change(subsystem, NULL); /* while other hosts are still told */
	memcpy(subsystem->first_address, queue->peer_address.host, TARGET_IP_SIZE);
	memcpy(records->first_address, subsystem->first_address, TARGET_IP_SIZE);
	log_info("%s now belongs to %s, the first address to connect", subsystem->nqn,
		 subsystem->first_address);

	json_object *value = json_object_new_object();

	json_set_text(value, "subsystem", records->nqn);
	json_set_text(value, "address", records->first_address);
	record_put(records->target, value, KEY, records->nqn);
}

void first_address_note_device(struct target_subsystem *subsystem, const struct bdev *bdev)
{
	if (!subsystem->admits_first_address || bdev->retention != BDEV_KEEPS_DATA ||
	    strcmp(subsystem->first_address, subsystem->records->first_address) == 0)
		return;
	if (subsystem->listener_count)
		discovery_note_change(subsystem, NULL);
	memcpy(subsystem->first_address, subsystem->records->first_address, TARGET_IP_SIZE);
}

void first_address_forget(struct subsystem_records *records)
{
	if (*records->first_address)
		record_put(records->target, NULL, KEY, records->nqn);
	*records->first_address = '\0';
}

int first_address_restore(struct target *target, const json_object *value, struct error *error)
{
	struct subsystem_records *records = record_get_subsystem(target, value, error);

	if (!records)
		return error->code;
	return record_get_text(value, "address", records->first_address, TARGET_IP_SIZE, error);
}
