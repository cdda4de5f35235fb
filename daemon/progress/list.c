/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/progress/list.h"

#include "daemon/mirror_set.h"

#include "daemon/move/move.h"
#include "daemon/progress/transfers.h"
#include "daemon/subsystem_move/report.h"

#include <stdio.h>

json_object *progress_add(json_object *list, const struct long_work *work)
{
	json_object *object = json_append(list, json_object_new_object());

	json_set_text(object, "kind", work->kind);
	json_set_text(object, "name", work->name);
	json_set_text(object, "state", work->state);
	json_set_number(object, "done", work->done);
	json_set_number(object, "total", work->total);
	return object;
}

/* A namespace may have a second move while the destination of its first is being erased. */
static void add_move(json_object *list, struct move *move)
{
	const struct move_record *record = &move->record;
	bool is_erasing = record->stage == MOVE_ERASING;
	char name[sizeof(record->destination.backend)];

	if (is_erasing)
		snprintf(name, sizeof(name), "%s", record->destination.name);
	else
		snprintf(name, sizeof(name), "%s/%u", record->nqn, record->nsid);
	progress_add(list, &(struct long_work){is_erasing ? "erase" : "move", name,
					       move_state_name(move), move_bytes_done(move),
					       record->block_count * record->block_size});
}

static void add_mirrors(json_object *list, struct rpc_service *service)
{
	struct mirror_info info;

	mirror_set_for_each(mirror, server_mirrors(service->server)) {
		const struct bdev *bdev = mirror_bdev(mirror);

		mirror_get_info(mirror, &info);

		const struct mirror_work work = mirror_work_of(bdev, &info);
		bool is_scrub = work.kind && strcmp(work.kind, "scrub") == 0;

		if (work.kind)
			progress_add(list, &(struct long_work){work.kind, bdev->name,
							       is_scrub ? "comparing" : "copying",
							       work.done, work.total});
	}
}

static void add_subsystem_moves(struct rpc_service *service, json_object *list)
{
	json_object *moves = subsystem_moves_report(service);

	for (size_t i = 0; i < json_count(moves); i++) {
		json_object *move = json_at(moves, i);
		const char *state = json_get_flag(move, "in_step") ? "in step" : "copying";

		if (json_get(move, "total"))
			progress_add(list,
				     &(struct long_work){
					     "subsystem-move", json_get_text(move, "nqn"),
					     json_get(move, "cause") ? json_get_text(move, "cause")
								     : state,
					     json_get_number(move, "done"),
					     json_get_number(move, "total")});
	}
	json_object_put(moves);
}

json_object *progress_list(struct rpc_service *service)
{
	json_object *list = json_object_new_array();

	progress_add_transfers(service, list);
	list_for_each(struct move, move, moves_all(), in_all)
		if (!move_has_ended(&move->record))
			add_move(list, move);
	add_mirrors(list, service);
	add_subsystem_moves(service, list);
	return list;
}
