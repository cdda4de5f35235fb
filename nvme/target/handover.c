/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/handover.h"

#include "nvme/target/access_change.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/reservation/file.h"
#include "nvme/target/reservation/records.h"
#include "nvme/target/reservation/reservations.h"

#include <errno.h>
#include <stdlib.h>

/* An eighth of all ids, so that a range comes round again only after several moves. */
#define WIDEST_RANGE 8000U
#define NARROWEST_RANGE 16U

void target_subsystem_force_ana_state(struct target_subsystem *subsystem, uint8_t state,
				      struct access_change *change)
{
	if (subsystem->forced_ana_state != state) {
		subsystem->forced_ana_state = state;
		ns_visibility_update_paths(subsystem, NULL);
	}
	if (change)
		access_change_finish(change, (struct access_scope){.subsystem = subsystem}, state);
}

/* Such a range is left alone as a whole. A wider one has to make room. */
static bool has_narrow_range(const struct target_subsystem *subsystem)
{
	return subsystem->max_cntlid - subsystem->min_cntlid < TARGET_MAX_CNTLID / 2;
}

static bool is_taken(const struct target_subsystem *subsystem, uint16_t id)
{
	if (has_narrow_range(subsystem))
		return id >= subsystem->min_cntlid && id <= subsystem->max_cntlid;
	return controller_find(subsystem, id);
}

/* The last id of the first `width` free ones that follow `after`, going round. 0 if none do. */
static unsigned find_free_range(const struct target_subsystem *subsystem, unsigned after,
				unsigned width)
{
	unsigned length = 0;

	for (unsigned step = 0; step < TARGET_MAX_CNTLID + width; step++) {
		unsigned id = (after + step) % TARGET_MAX_CNTLID + 1;

		length = is_taken(subsystem, id) ? 0 : id == 1 ? 1 : length + 1;
		if (length == width)
			return id;
	}
	return 0;
}

int target_subsystem_choose_other_cntlids(const struct target_subsystem *subsystem, uint16_t *first,
					  uint16_t *last, struct error *error)
{
	/* A host that is reconnecting still has one of the ids that were last given out. */
	unsigned after = has_narrow_range(subsystem) ? subsystem->max_cntlid
						     : subsystem->last_cntlid + WIDEST_RANGE;
	unsigned needed = MAX(subsystem->controller_count, NARROWEST_RANGE);

	for (unsigned width = MAX(WIDEST_RANGE, needed); width >= needed; width /= 2) {
		*last = find_free_range(subsystem, after, width);
		*first = *last - width + 1;
		if (*last)
			return 0;
	}
	return error_set(error, -ENOSPC,
			 "subsystem %s has no %u controller ids in a row that are free; disconnect "
			 "some hosts",
			 subsystem->nqn, needed);
}

void target_subsystem_avoid_cntlids(struct target_subsystem *subsystem, uint16_t first,
				    uint16_t last)
{
	unsigned start = MAX(first, subsystem->min_cntlid), end = MIN(last, subsystem->max_cntlid);

	subsystem->first_avoided_cntlid = start;
	subsystem->avoided_cntlid_count = start <= end ? end - start + 1 : 0;
}

bool target_subsystem_reservations_are_settled(const struct target_subsystem *subsystem)
{
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		if (!list_is_empty(&namespace_state(each)->reservations.changes))
			return false;
	return true;
}

json_object *target_namespace_export_reservations(const struct target_namespace *namespace)
{
	const struct namespace_state *state = namespace_state(namespace);

	return reservation_table_encode(reservations_table(state), reservations_owner(state));
}

static int replace_table(struct namespace_state *state, const struct reservation_table *wanted,
			 struct error *error)
{
	struct reservation_table *old = reservations_table(state);

	if (reservation_table_equals(old, wanted))
		return 0;

	struct reservation_table *table = reservation_table_shrink(wanted);

	if (!table || !reservation_record_take(state)) {
		free(table);
		return error_set(error, -ENOMEM, "out of memory");
	}
	reservations_publish(state, table);
	reservations_free_table(old); /* no worker reads that of an inaccessible namespace */
	reservation_record_put(state, table);
	return 0;
}

int target_namespace_import_reservations(const struct target_namespace *namespace,
					 const json_object *document, struct error *error)
{
	struct reservation_file *decoded = calloc(1, sizeof(*decoded));
	int result = decoded ? reservation_decode(document, decoded, error)
			     : error_set(error, -ENOMEM, "out of memory");

	result = result ?: replace_table(namespace_state(namespace), &decoded->table, error);
	free(decoded);
	return result;
}
