/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/deletion.h"

#include "daemon/state/mirror_records.h"

static void erase_labels(void *state)
{
	struct mirror_deletion *deletion = state;
	struct bdev_set *set = server_bdevs(deletion->call->service->server);

	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
		if (deletion->labelled[slot])
			mirror_erase_label(set, deletion->labelled[slot], &deletion->error);
}

static void finish(struct rpc_call *call, void *state)
{
	struct mirror_deletion *deletion = state;

	mirror_records_note_deleted(call->service->state, deletion->mirror,
				    json_get_flag(call->params, "clear_sb"));
	deletion->done(deletion);
}

static void stopped(struct mirror_call *call)
{
	struct mirror_deletion *deletion = container_of(call, struct mirror_deletion, stop);
	struct mirror_info info;

	if (call->result < 0)
		deletion->error = call->error;
	mirror_get_info(deletion->mirror, &info);
	if (!info.has_superblock || !json_get_flag(deletion->call->params, "clear_sb")) {
		finish(deletion->call, deletion);
		return;
	}
	/* One that has failed may hang. Its row keeps its label from being believed. */
	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
		if (info.members[slot].state != MIRROR_FAILED)
			deletion->labelled[slot] = info.members[slot].bdev;
	rpc_run_in_background(deletion->call, &deletion->background, erase_labels, finish);
}

static void stop(struct rpc_call *call, void *state)
{
	struct mirror_deletion *deletion = state;

	deletion->stop.reply_to = &server_loop(call->service->server)->mailbox;
	deletion->stop.done = stopped;
	mirror_stop(deletion->mirror, &deletion->stop);
}

static void close_store(void *state)
{
	struct mirror_deletion *deletion = state;

	volume_store_close(deletion->store, &deletion->error);
}

void mirror_deletion_start(struct mirror_deletion *deletion)
{
	if (deletion->store)
		rpc_run_in_background(deletion->call, &deletion->background, close_store, stop);
	else
		stop(deletion->call, deletion);
}
