/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Moves, across an upgrade. The successor starts them again from the state directory, as after a
 * restart, but with the old daemon's mirrors.
 */
#include "daemon/move/inherited.h"
#include "daemon/move/move.h"
#include "daemon/subsystem_move/copies.h"
#include "daemon/upgrade/parts.h"
#include "nvme/support/log.h"

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)server, (void)parcel;
	return moves_check_are_stored(error);
}

static int pause_moves(struct server *server, uint64_t deadline, struct error *error)
{
	(void)server;
	return moves_pause(deadline, error);
}

static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)server;
	return ns_copies_save(parcel, error);
}

static void resume(struct server *server)
{
	(void)server;
	ns_copies_resume();
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	return moves_check_records(server_service(server)->state, error)
		       ?: inherited_mirrors_load(server_bdevs(server), saved, error);
}

static void serve(struct server *server)
{
	struct error error;

	if (moves_restore(server_service(server)->state, true, &error) < 0)
		log_error("a move cannot go on: %s", error.text);
	if (subsystem_copies_restore(server_service(server), &error) < 0)
		log_error("%s", error.text);
	inherited_mirrors_drop();
}

const struct upgrade_part moves_part = {
	.name = "moves",
	.describe = describe,
	.pause = pause_moves,
	.save = save,
	.resume = resume,
	.load = load,
	.serve = serve,
};
