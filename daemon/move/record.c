/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/move/record.h"

#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/stacks.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define MOVES "ns_moves" /* by id */

const char *const move_stage_names[] = {
	[MOVE_COPYING] = "copying", [MOVE_SWITCHED] = "switching",  [MOVE_ERASING] = "erasing",
	[MOVE_DONE] = "done",	    [MOVE_CANCELLED] = "cancelled", [MOVE_FAILED] = "failed",
	[MOVE_STAGE_COUNT] = NULL,
};

void move_end_describe(struct move_end *end, const struct bdev *bdev)
{
	json_object *description = json_object_new_object();

	rpc_describe_backend(bdev, description);
	snprintf(end->backend, sizeof(end->backend), "%s", json_get_text(description, "backend"));
	json_object_put(description);
	snprintf(end->name, sizeof(end->name), "%s", bdev->name);
	uuid_copy(end->uuid, bdev->uuid);
	end->instance = bdev->instance;
}

struct bdev *move_end_find(const struct state *state, const struct move_end *end)
{
	struct bdev *bdev = bdev_set_find_by_uuid(server_bdevs(state->service->server), end->uuid);

	return bdev && !bdev->is_leaving && bdev->instance == end->instance ? bdev : NULL;
}

static json_object *encode_end(const struct move_end *end)
{
	json_object *object = json_object_new_object();

	json_set_text(object, "name", end->name);
	json_set_text(object, "backend", end->backend);
	json_set(object, "uuid", rpc_new_uuid(end->uuid));
	json_set_number(object, "instance", end->instance);
	json_set_flag(object, "is_to_be_closed", end->is_to_be_closed);
	json_set_flag(object, "was_closed", end->was_closed);
	return object;
}

static bool decode_end(json_object *object, struct move_end *end)
{
	snprintf(end->name, sizeof(end->name), "%s", json_get_text(object, "name"));
	snprintf(end->backend, sizeof(end->backend), "%s", json_get_text(object, "backend"));
	end->instance = json_get_number(object, "instance");
	end->is_to_be_closed = json_get_flag(object, "is_to_be_closed");
	end->was_closed = json_get_flag(object, "was_closed");
	return uuid_parse(json_get_text(object, "uuid"), end->uuid) == 0;
}

/* A later move may have the destination by now, so only this one's row is deleted. */
static void reserve_destination(struct state *state, const struct move_record *record,
				bool is_reserved)
{
	char uuid[UUID_STR_LEN];

	uuid_unparse_lower(record->destination.uuid, uuid);
	if (is_reserved)
		store_put(state->store, MOVE_DESTINATIONS, uuid, record->id);
	else if (strcmp(store_get(state->store, MOVE_DESTINATIONS, uuid) ?: "", record->id) == 0)
		store_put(state->store, MOVE_DESTINATIONS, uuid, NULL);
}

void move_record_free_destination(struct state *state, const struct move_record *record)
{
	reserve_destination(state, record, false);
}

void move_record_put(struct state *state, const struct move_record *record)
{
	json_object *object = json_object_new_object();

	json_set_number(object, "version", MOVE_RECORD_VERSION);
	json_set_text(object, "stage", move_stage_names[record->stage]);
	json_set_text(object, "nqn", record->nqn);
	json_set_number(object, "nsid", record->nsid);
	json_set(object, "uuid", rpc_new_uuid(record->uuid));
	json_set_number(object, "num_blocks", record->block_count);
	json_set_number(object, "block_size", record->block_size);
	json_set_number(object, "max_rate", record->max_rate);
	json_set(object, "source", encode_end(&record->source));
	json_set(object, "destination", encode_end(&record->destination));
	json_set_flag(object, "is_transient", record->is_transient);
	if (record->failure.code)
		json_set_text(object, "failure", record->failure.text);
	store_put_json(state->store, MOVES, record->id, object);
	json_object_put(object);
	reserve_destination(state, record,
			    record->stage == MOVE_COPYING || record->stage == MOVE_ERASING);
}

void move_record_delete(struct state *state, const struct move_record *record)
{
	reserve_destination(state, record, false);
	store_put(state->store, MOVES, record->id, NULL);
}

json_object *move_record_list(const struct state *state)
{
	return store_find_section(state->store, MOVES);
}

static int decode(json_object *object, struct move_record *record, struct error *error)
{
	if (json_get_number(object, "version") > MOVE_RECORD_VERSION)
		return error_set(error, -EPROTONOSUPPORT,
				 "a newer nvmfxd has stored a move in format %" PRIu64
				 "; upgrade nvmfxd",
				 json_get_number(object, "version"));

	int stage = parse_choice(json_get_text(object, "stage"), move_stage_names, error);

	snprintf(record->nqn, sizeof(record->nqn), "%s", json_get_text(object, "nqn"));
	record->nsid = json_get_number(object, "nsid");
	record->block_count = json_get_number(object, "num_blocks");
	record->block_size = json_get_number(object, "block_size");
	record->max_rate = json_get_number(object, "max_rate");
	record->is_transient = json_get_flag(object, "is_transient");
	if (json_get(object, "failure"))
		error_set(&record->failure, -EIO, "%s", json_get_text(object, "failure"));
	if (stage < 0 || uuid_parse(json_get_text(object, "uuid"), record->uuid) != 0 ||
	    !decode_end(json_get(object, "source"), &record->source) ||
	    !decode_end(json_get(object, "destination"), &record->destination))
		return error_set(error, -EBADMSG, "the record of a move is damaged");
	record->stage = stage;
	return 0;
}

int move_record_get(const struct state *state, const char *id, struct move_record *record,
		    struct error *error)
{
	json_object *object = store_get_json(state->store, MOVES, id);

	*record = (struct move_record){0};
	snprintf(record->id, sizeof(record->id), "%s", id);

	int result = decode(object, record, error);

	json_object_put(object);
	return result;
}

const char *move_progress_path(const struct state *state, const struct move_record *record,
			       char path[PATH_MAX])
{
	return *state->directory.path && snprintf(path, PATH_MAX, "%s/move-%s",
						  state->directory.path, record->id) < PATH_MAX
		       ? path
		       : NULL;
}

int move_progress_forget(const struct state *state, const struct move_record *record,
			 struct error *error)
{
	char path[PATH_MAX];

	if (!move_progress_path(state, record, path))
		return 0;
	if (unlink(path) < 0 ? errno != ENOENT : fsync(state->directory.fd) < 0)
		return error_set(error, -errno, "%.300s: cannot delete it: %m", path);
	return 0;
}
