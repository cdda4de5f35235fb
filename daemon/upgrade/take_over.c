/* SPDX-License-Identifier: BSD-3-Clause */
/* The successor's side of an upgrade. */
#include "daemon/state/database.h"
#include "daemon/upgrade/inherit.h"
#include "daemon/upgrade/parts.h"
#include "daemon/upgrade/upgrade.h"
#include "nvme/parcel/transfer.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define ANSWER_TIMEOUT (10 * SECOND)
#define EXIT_TIMEOUT (10 * SECOND) /* after which RPC no longer waits for the old daemon */
#define MAX_RESERVED_SIZE (64 * MIB)

static int send_answer(const struct upgrade *upgrade, struct parcel *answer, struct error *error)
{
	int result = parcel_send(answer, upgrade->channel, clock_now() + ANSWER_TIMEOUT, error);

	parcel_free(answer);
	return result;
}

void upgrade_give_up(const struct upgrade *upgrade, const struct error *error)
{
	struct parcel *answer = parcel_create();
	struct error ignored;

	if (answer) {
		parcel_put_text(answer, "error", error->text);
		send_answer(upgrade, answer, &ignored);
	}
	_exit(EXIT_FAILURE);
}

static struct parcel *create_parcel(const struct upgrade *upgrade)
{
	struct parcel *parcel = parcel_create();

	if (!parcel)
		upgrade_give_up(upgrade, &(struct error){-ENOMEM, "out of memory"});
	return parcel;
}

static int greet(const struct upgrade *upgrade, struct error *error)
{
	struct parcel *greeting = create_parcel(upgrade);

	parcel_put_text(greeting, "version", NVMFX_VERSION);
	parcel_put_number(greeting, "oldest_state_version", PARCEL_OLDEST_VERSION);
	parcel_put_number(greeting, "newest_state_version", PARCEL_VERSION);
	parcel_put_number(greeting, "newest_database_version", DATABASE_FORMAT_VERSION);
	return send_answer(upgrade, greeting, error);
}

static bool has_predecessor(struct upgrade *upgrade)
{
	return upgrade->has_predecessor;
}

/* Only the old daemon keeps deadlines. It has us killed when one passes. */
void upgrade_inherit(struct upgrade *upgrade, struct state *state, struct server_options *options,
		     struct privilege_needs *privileges)
{
	struct error error;

	upgrade_block_until(upgrade, has_predecessor, NEVER);
	upgrade->setup = create_parcel(upgrade);
	if (greet(upgrade, &error) < 0 ||
	    parcel_receive(upgrade->setup, upgrade->channel, NEVER, &error) < 0)
		upgrade_give_up(upgrade, &error);
	upgrade->inherited = parcel_root(upgrade->setup);
	upgrade_make_room_for_descriptors(upgrade,
					  parcel_get_number(&upgrade->inherited, "descriptors"));
	if (control_inherit(&upgrade->inherited, upgrade->socket, &error) < 0 ||
	    store_inherit(&upgrade->inherited, state, &error) < 0 ||
	    objects_inherit_cores(&upgrade->inherited, options, &error) < 0 ||
	    parcel_check(upgrade->setup, &error) < 0)
		upgrade_give_up(upgrade, &error);
	options->inherited = &upgrade->inherited;
	/* The kernel is asked, so that a daemon cannot talk its successor into keeping more. */
	privileges->socket_priority = privileges_allow_socket_priority(upgrade->predecessor);
}

static int prepare(struct upgrade *upgrade, struct state *state, struct error *error)
{
	struct rpc_service *service = upgrade->service;

	log_set_serving(true);
	if (upgrade_start(upgrade, error) < 0 || store_prepare_take_over(state->store, error) < 0 ||
	    state_attach(state, service, error) < 0 ||
	    objects_inherit(&upgrade->inherited, service, error) < 0 ||
	    rpc_listener_start(upgrade->listener, service, state_call_start, upgrade->socket->fd,
			       error) < 0 ||
	    parcel_check(upgrade->setup, error) < 0)
		return error->code;
	rpc_listener_hold(upgrade->listener, RPC_HOLD_ALL);
	upgrade->saved = create_parcel(upgrade);
	parcel_reserve(upgrade->saved, MIN(parcel_get_number(&upgrade->inherited, "saved_size"),
					   MAX_RESERVED_SIZE));
	return send_answer(upgrade, create_parcel(upgrade), error);
}

static int load(struct upgrade *upgrade, struct error *error)
{
	struct server *server = upgrade->service->server;
	struct parcel *answer = create_parcel(upgrade);

	if (parcel_receive(upgrade->saved, upgrade->channel, NEVER, error) < 0)
		return error->code;
	server_loop(server)->now = clock_now();
	if (parts_load(server, upgrade->saved, error) < 0)
		return error->code;
	if (upgrade_has_stop_signal())
		return error_set(error, -EINTR, "it was told to stop");
	return send_answer(upgrade, answer, error);
}

static bool is_committed(struct upgrade *upgrade)
{
	return upgrade->is_committed;
}

static bool is_alone(struct upgrade *upgrade)
{
	return !upgrade->has_predecessor;
}

static json_object *describe_outcome(struct upgrade *upgrade, uint64_t served_at)
{
	struct parcel_node saved = parcel_root(upgrade->saved);
	uint64_t pause = time_since(parcel_get_number(&saved, "paused_at"), served_at);
	const char *old_version = parcel_get_text(&upgrade->inherited, "version") ?: "?";
	json_object *result = json_object_new_object();

	log_unlimited("upgraded from %s (pid %d) to " NVMFX_VERSION
		      " (pid %d), with a pause of %.1f ms",
		      old_version, upgrade->predecessor, getpid(), (double)pause / MILLISECOND);
	json_set_text(result, "old_version", old_version);
	json_set_text(result, "new_version", NVMFX_VERSION);
	json_set_number(result, "pid", getpid());
	json_set_number(result, "pause_us", pause / MICROSECOND);
	return result;
}

void upgrade_take_over(struct upgrade *upgrade, struct state *state)
{
	struct server *server = upgrade->service->server;
	struct error error;

	if (prepare(upgrade, state, &error) < 0 || load(upgrade, &error) < 0)
		upgrade_give_up(upgrade, &error);
	upgrade_block_until(upgrade, is_committed, NEVER);
	server_loop(server)->now = clock_now();
	parts_serve(server);

	uint64_t served_at = clock_now();

	/* The old daemon closes the channel when it has released the database, or is killed. */
	upgrade_serve_until(upgrade, upgrade_channel_is_readable, NEVER);
	close(upgrade->channel);
	upgrade->channel = -1;
	store_take_over(state->store, server_loop(server));

	json_object *outcome = describe_outcome(upgrade, served_at);

	if (upgrade_serve_until(upgrade, is_alone, served_at + EXIT_TIMEOUT))
		upgrade_finish(upgrade);
	else
		log_warning("the old daemon, pid %d, has not exited yet; what needs its end, such "
			    "as the fast path, waits for that",
			    upgrade->predecessor);
	rpc_listener_answer_inherited(upgrade->listener, outcome);
	rpc_listener_hold(upgrade->listener, RPC_HOLD_NOTHING);
}

void upgrade_finish(struct upgrade *upgrade)
{
	parts_finish(upgrade->service->server);
	upgrade->inherited = (struct parcel_node){0};
	parcel_free(upgrade->setup);
	parcel_free(upgrade->saved);
	upgrade->setup = upgrade->saved = NULL;
}
