/* SPDX-License-Identifier: BSD-3-Clause */
/* A namespace's reservations: where they come from, and what they keep out. */
#include "nvme/target/controller.h"
#include "nvme/target/gates.h"
#include "nvme/target/reservation_file.h"

#include <errno.h>

static const struct reservation_table empty_table;

void reservations_init(struct namespace_state *state)
{
	atomic_init(&state->reservations.table, &empty_table);
	list_init(&state->reservations.changes);
	list_init(&state->reservations.in_target);
}

void reservations_free_table(const struct reservation_table *table)
{
	if (table != &empty_table)
		free((void *)table);
}

void reservations_destroy(struct namespace_state *state)
{
	reservations_free_table(reservations_table(state));
	list_remove(&state->reservations.in_target);
	free(state->reservations.path);
	free(state->reservations.real_path);
}

const struct reservation_table *reservations_table(const struct namespace_state *state)
{
	/* Acquire: the table was filled in before it was published. */
	return atomic_load_explicit(&state->reservations.table, memory_order_acquire);
}

void reservations_publish(struct namespace_state *state, const struct reservation_table *table)
{
	atomic_store(&state->reservations.table, table);
	namespace_set_gate(state, GATE_RESERVATION, table->type != RESERVATION_NONE);
}

bool reservations_conflict(const struct target_request *request)
{
	uint8_t opcode = request->sqe.opcode;
	bool is_write =
		opcode == nvme_cmd_flush || (io_command_effects(opcode) & NVME_CMD_EFFECTS_LBCC);

	return !is_reservation_command(opcode) &&
	       !reservation_table_admits(reservations_table(namespace_state(request->namespace)),
					 request->queue->controller->host_id, is_write);
}

uint32_t reservations_aborts(const struct target_request *request)
{
	/* Relaxed: the Preempt and Abort completes only after a barrier's message. */
	return atomic_load_explicit(&request->queue->controller->view.aborts[request->sqe.nsid - 1],
				    memory_order_relaxed);
}

uint8_t reservations_capabilities(const struct target_namespace *namespace)
{
	if (namespace->is_shared)
		return 0;
	return NVME_NS_RESCAP_WE | NVME_NS_RESCAP_EA | NVME_NS_RESCAP_WERO | NVME_NS_RESCAP_EARO |
	       NVME_NS_RESCAP_WEAR | NVME_NS_RESCAP_EAAR | NVME_NS_RESCAP_IEK_13 |
	       (target_namespace_reservation_file(namespace) ? NVME_NS_RESCAP_PTPL : 0);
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
			 bdev->kind == BDEV_RAM ? " (a RAM disk gets a new UUID at each start, "
						  "unless it is given one)"
						: "");
}

int reservations_restore(struct namespace_state *state,
			 const struct target_namespace_options *options, struct error *error)
{
	const struct reservation_file *file = options->reservation_file;
	struct reservations *reservations = &state->reservations;
	struct target *target = state->subsystem->target;

	if (!file)
		return 0;
	if (options->is_shared || options->bdev->is_shared)
		return error_set(error, -EINVAL,
				 "%s: a shared namespace offers no reservations, since the other "
				 "daemon would not know of them; omit ptpl_file",
				 state->namespace.bdev->name);
	if (target_check_reservation_file_is_free(target, file, error) < 0 ||
	    check_owner(state, file, error) < 0)
		return error->code;

	struct reservation_table *table = malloc(sizeof(*table));

	reservations->path = strdup(file->path);
	reservations->real_path = strdup(file->real_path);
	if (!table || !reservations->path || !reservations->real_path) {
		free(table);
		return error_set(error, -ENOMEM, "%s: out of memory", file->path);
	}
	*table = file->table;
	reservations_publish(state, table);
	list_append(&target->reservation_files, &reservations->in_target);
	return 0;
}
