/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/reservation/reservations.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/support/error.h"
#include "nvme/support/log.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/reservation/changes.h"
#include "nvme/target/reservation/file.h"
#include "nvme/target/reservation/records.h"
#include "nvme/target/reservation/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

static struct reservation_table empty_table; /* never written */

void reservations_init(struct namespace_state *state)
{
	atomic_init(&state->reservations.table, &empty_table);
	list_init(&state->reservations.changes);
	list_init(&state->reservations.in_target);
}

void reservations_free_table(struct reservation_table *table)
{
	if (table != &empty_table)
		free(table);
}

void reservations_destroy(struct namespace_state *state)
{
	struct reservation_table *table = reservations_table(state);

	if (state->reservations.record)
		reservation_record_give_back(state, table == &empty_table ? NULL : table);
	list_remove(&state->reservations.in_target);
	free(state->reservations.path);
	free(state->reservations.real_path);
}

struct reservation_table *reservations_table(const struct namespace_state *state)
{
	/* Acquire: the table was filled in before it was published. */
	return atomic_load_explicit(&state->reservations.table, memory_order_acquire);
}

void reservations_publish(struct namespace_state *state, struct reservation_table *table)
{
	atomic_store(&state->reservations.table, table);
	namespace_set_flag(state, NS_RESERVED, table->type != RESERVATION_NONE);
}

struct reservation_host reservation_host_of(const struct target_controller *controller)
{
	return (struct reservation_host){controller->host_id, controller->host->nqn};
}

void reservations_bind(const struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;
	struct reservation_host host = reservation_host_of(controller);

	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		const struct namespace_state *state = namespace_state(each);

		if (!reservation_table_bind(reservations_table(state), host))
			continue;

		struct reservation_table *next = reservations_table_being_stored(state);

		if (next)
			reservation_table_bind(next, host);
		reservation_record_put(state, next ?: reservations_table(state));
	}
}

bool reservations_conflict(const struct target_request *request)
{
	uint8_t opcode = request->sqe.opcode;
	bool is_write =
		opcode == nvme_cmd_flush || (io_command_effects(opcode) & NVME_CMD_EFFECTS_LBCC);

	return !is_reservation_command(opcode) &&
	       !reservation_table_admits(reservations_table(namespace_state(request->namespace)),
					 reservation_host_of(request->queue->controller), is_write);
}

uint32_t reservations_aborts(const struct target_request *request)
{
	/* Relaxed: the Preempt and Abort completes only after a drain's message. */
	return atomic_load_explicit(
		&request->queue->controller->visibility.aborts[request->sqe.nsid - 1],
		memory_order_relaxed);
}

uint8_t reservations_capabilities(const struct target_namespace *namespace)
{
	if (namespace->is_shared)
		return 0;
	return NVME_NS_RESCAP_WE | NVME_NS_RESCAP_EA | NVME_NS_RESCAP_WERO | NVME_NS_RESCAP_EARO |
	       NVME_NS_RESCAP_WEAR | NVME_NS_RESCAP_EAAR | NVME_NS_RESCAP_IEK_13 |
	       NVME_NS_RESCAP_PTPL;
}

const char *target_namespace_reservation_file(const struct target_namespace *namespace)
{
	return namespace_state(namespace)->reservations.path;
}

/* A namespace may have been imported without a UUID. */
const uint8_t *reservations_owner(const struct namespace_state *state)
{
	const struct target_namespace *namespace = &state->namespace;

	return uuid_is_null(namespace->uuid) ? namespace->bdev->uuid : namespace->uuid;
}

/* No later run has a namespace with a UUID that was made up in this one. */
bool reservations_can_outlast(const struct namespace_state *state)
{
	const struct bdev *bdev = state->namespace.bdev;

	return bdev->uuid_origin != BDEV_UUID_RANDOM ||
	       uuid_compare(reservations_owner(state), bdev->uuid) != 0;
}

int target_check_reservation_file_is_free(struct target *target,
					  const struct reservation_file *file, struct error *error)
{
	list_for_each(struct namespace_state, user, &target->reservation_files,
		      reservations.in_target) {
		if (strcmp(user->reservations.path, file->path) == 0 ||
		    strcmp(user->reservations.real_path, file->real_path) == 0)
			return error_set(error, -EBUSY,
					 "%s: namespace %u of %s keeps its reservations there; "
					 "give each namespace a file of its own",
					 file->path, user->namespace.nsid, user->subsystem->nqn);
	}
	return 0;
}

static int check_owner(const struct namespace_state *state, const struct reservation_file *file,
		       struct error *error)
{
	const struct bdev *bdev = state->namespace.bdev;
	char theirs[UUID_STR_LEN], ours[UUID_STR_LEN];

	if (uuid_is_null(file->owner) ||
	    uuid_compare(file->owner, reservations_owner(state)) == 0 ||
	    (file->is_from_spdk && uuid_compare(file->owner, bdev->uuid) == 0))
		return 0;
	uuid_unparse_lower(file->owner, theirs);
	uuid_unparse_lower(reservations_owner(state), ours);
	return error_set(error, -EINVAL,
			 "%s: holds the reservations of another namespace, %s, and %s is %s%s; if "
			 "they are one disk, give the namespace the first as its uuid; otherwise "
			 "name another file or remove this one",
			 file->path, theirs, bdev->name, ours,
			 bdev->retention == BDEV_LOSES_DATA
				 ? " (a RAM disk gets a new UUID at each start, "
				   "unless it is given one)"
				 : "");
}

static int take_file(struct namespace_state *state, const struct reservation_file *file,
		     bool is_shared, struct error *error)
{
	struct reservations *reservations = &state->reservations;
	struct target *target = state->subsystem->target;

	if (is_shared)
		return error_set(error, -EINVAL,
				 "%s: a shared namespace offers no reservations, since the other "
				 "daemon would not know of them; omit ptpl_file",
				 state->namespace.bdev->name);
	if (target_check_reservation_file_is_free(target, file, error) < 0 ||
	    check_owner(state, file, error) < 0)
		return error->code;
	reservations->path = strdup(file->path);
	reservations->real_path = strdup(file->real_path);
	if (!reservations->path || !reservations->real_path)
		return error_set(error, -ENOMEM, "%s: out of memory", file->path);
	if (!reservations_can_outlast(state))
		log_info("%s: ptpl_file has no effect, since %s is a new disk at each start",
			 file->path, state->namespace.bdev->name);
	list_append(&target->reservation_files, &reservations->in_target);
	return 0;
}

/*
 * Gives registrants that lack an NQN the one that an earlier run learnt, or else that of a
 * connected host with their identifier.
 */
static void bind_all(const struct namespace_state *state, struct reservation_table *table,
		     const struct reservation_table *recorded)
{
	for (unsigned i = 0; recorded && i < recorded->count; i++) {
		if (recorded->registrants[i].has_nqn)
			reservation_table_bind(table, registrant_host(&recorded->registrants[i]));
	}
	list_for_each(struct target_controller, controller, &state->subsystem->controllers,
		      in_subsystem) {
		if (controller->was_enabled)
			reservation_table_bind(table, reservation_host_of(controller));
	}
}

int reservations_restore(struct namespace_state *state, const struct reservation_file *file,
			 bool is_shared, struct error *error)
{
	const char *name = state->namespace.bdev->name;
	bool was_in_file;
	const struct reservation_table *recorded = reservation_record_find(state, &was_in_file);

	if (file && take_file(state, file, is_shared, error) < 0)
		return error->code;
	if (is_shared && recorded && recorded->type != RESERVATION_NONE)
		return error_set(error, -EBUSY,
				 "%s: a host has reserved it, and a shared namespace offers no "
				 "reservations; add it unshared, and have a host clear them first",
				 name);

	/*
	 * The file may be newer than the record, if it came from another machine, or older, if it
	 * was not named for a while.
	 */
	bool file_is_current =
		file && file->table.persists &&
		(!recorded || was_in_file || file->table.generation > recorded->generation);

	if (is_shared || (!file_is_current && !recorded))
		return 0;

	struct reservation_table *table =
		reservation_table_shrink(file_is_current ? &file->table : recorded);

	if (table)
		bind_all(state, table, recorded);

	bool is_recorded = table && recorded && reservation_table_equals(table, recorded);

	if (!table || !reservation_record_take(state)) {
		free(table);
		return error_set(error, -ENOMEM, "%s: out of memory", name);
	}
	state->reservations.is_in_file = file_is_current || was_in_file;
	reservations_publish(state, table);
	if (!is_recorded)
		reservation_record_put(state, table);
	return 0;
}
