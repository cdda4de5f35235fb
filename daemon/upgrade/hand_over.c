/* SPDX-License-Identifier: BSD-3-Clause */
/* The old daemon's side of an upgrade, and the method that starts one. */
#include "daemon/drive/job.h"
#include "daemon/metrics/metrics.h"
#include "daemon/mirrors/supervisor.h"
#include "daemon/move/move.h"
#include "daemon/state/database.h"
#include "daemon/state/retry.h"
#include "daemon/subsystem_move/copies.h"
#include "daemon/upgrade/link.h"
#include "daemon/upgrade/parts.h"
#include "daemon/upgrade/upgrade.h"
#include "nvme/parcel/transfer.h"
#include "nvme/support/log.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Hosts are served during all of these waits. */
#define CALLS_TIMEOUT (10 * SECOND)
#define SCRAPE_TIMEOUT SECOND
#define GREETING_TIMEOUT (20 * SECOND)
#define SETUP_TIMEOUT (120 * SECOND)
#define EXIT_TIMEOUT (5 * SECOND)

/* Resuming does not need the successor's exit, but is simpler to trust after it. */
#define PAUSED_EXIT_TIMEOUT (100 * MILLISECOND)
#define SPARE_DESCRIPTORS 1024
#define SAVED_BYTES_PER_DESCRIPTOR (4 * KIB)
#define SAVED_BYTES (4 * MIB)

struct request {
	bool is_dry_run;
	uint32_t max_pause_ms;

	struct upgrade *upgrade;
	char version[64];    /* the successor's */
	uint64_t saved_size; /* a guess */
	bool has_lost_successor;
};

static uint64_t max_pause(const struct request *request)
{
	return request->max_pause_ms * MILLISECOND;
}

static int explain_wait(const struct request *request, const char *what, uint64_t timeout,
			struct error *error)
{
	if (request->upgrade->service->stop_requested)
		return error_set(error, -ECANCELED, "the daemon is stopping");
	return error_set(error, -ETIMEDOUT, "%s within %g s", what, (double)timeout / SECOND);
}

static bool has_no_other_call(struct upgrade *upgrade)
{
	return upgrade->service->calls_in_progress == 1;
}

static bool has_no_scrape(struct upgrade *upgrade)
{
	return !metrics_is_busy(server_metrics(upgrade->service->server));
}

static int hold_calls(const struct request *request, enum rpc_hold hold, struct error *error)
{
	rpc_listener_hold(request->upgrade->listener, hold);
	if (upgrade_serve_until(request->upgrade, has_no_other_call, clock_now() + CALLS_TIMEOUT))
		return 0;
	return explain_wait(request,
			    "an RPC call, or an attempt to open what is pending, has not ended",
			    CALLS_TIMEOUT, error);
}

static int send_to_successor(struct request *request, struct parcel *parcel, uint64_t deadline,
			     struct error *error)
{
	int result = parcel_send(parcel, request->upgrade->channel, deadline, error);

	request->has_lost_successor = result == -EPIPE;
	if (result == -ETIMEDOUT)
		explain_wait(request, "it did not take the state", max_pause(request), error);
	return result;
}

/* Each answer of the successor's is a parcel, which has an "error" if it gives up. */
static struct parcel *receive_answer(struct request *request, uint64_t deadline,
				     struct error *error)
{
	struct parcel *answer = parcel_create();
	int result = answer ? parcel_receive(answer, request->upgrade->channel, deadline, error)
			    : error_set(error, -ENOMEM, "out of memory");

	request->has_lost_successor = result == -EPIPE;
	if (result == -ETIMEDOUT)
		explain_wait(request, "it did not take the state", max_pause(request), error);
	if (result == 0) {
		struct parcel_node root = parcel_root(answer);
		const char *text = parcel_get_text(&root, "error");

		if (!text)
			return answer;
		error_set(error, -EIO, "%s", text);
	}
	parcel_free(answer);
	return NULL;
}

/* A program that has exited may have left its socket to a child. */
static bool has_answer(struct upgrade *upgrade)
{
	return upgrade_channel_is_readable(upgrade) || !upgrade->has_successor;
}

static struct parcel *await_answer(struct request *request, const char *failure, uint64_t timeout,
				   struct error *error)
{
	struct upgrade *upgrade = request->upgrade;

	if (!upgrade_serve_until(upgrade, has_answer, clock_now() + timeout)) {
		explain_wait(request, failure, timeout, error);
		return NULL;
	}
	if (upgrade_channel_is_readable(upgrade))
		return receive_answer(request, clock_now() + max_pause(request), error);
	request->has_lost_successor = true;
	error_set(error, -EPIPE, "it has ended");
	return NULL;
}

static bool has_spawn_answer(struct upgrade *upgrade)
{
	return *upgrade->program || upgrade->refusal.code || upgrade->successor_status;
}

static int spawn(struct request *request, struct error *error)
{
	struct upgrade *upgrade = request->upgrade;

	upgrade->successor_status = 0;
	link_send(upgrade->link.fd, LINK_SPAWN, 0, NULL, -1);
	if (!upgrade_serve_until(upgrade, has_spawn_answer, clock_now() + GREETING_TIMEOUT))
		return explain_wait(request, "the parent process did not answer", GREETING_TIMEOUT,
				    error);
	if (upgrade->channel < 0)
		return error_set(error, -EMFILE,
				 "cannot get a socket to it; raise `ulimit -n` or LimitNOFILE=");
	return 0;
}

static int check_greeting(struct request *request, struct parcel *greeting, struct error *error)
{
	struct parcel_node root = parcel_root(greeting);
	const char *version = parcel_get_text(&root, "version");
	uint64_t oldest = parcel_get_number(&root, "oldest_state_version");
	uint64_t newest = parcel_get_number(&root, "newest_state_version");
	uint64_t database = parcel_get_number(&root, "newest_database_version");

	log_escape(request->version, sizeof(request->version), version && *version ? version : "?");
	if (oldest > PARCEL_VERSION || newest < PARCEL_VERSION)
		return error_set(error, -ENOTSUP,
				 "nvmfxd %s reads versions %" PRIu64 " to %" PRIu64
				 " of the state, and this daemon hands over version %d; restart it "
				 "instead",
				 request->version, oldest, newest, PARCEL_VERSION);
	if (database < DATABASE_FORMAT_VERSION)
		return error_set(error, -ENOTSUP,
				 "nvmfxd %s cannot read the state directory, which has format %d",
				 request->version, DATABASE_FORMAT_VERSION);
	return 0;
}

static int greet(struct request *request, struct error *error)
{
	struct parcel *greeting =
		await_answer(request, "it did not answer as nvmfxd does", GREETING_TIMEOUT, error);
	int result = greeting ? check_greeting(request, greeting, error) : error->code;

	parcel_free(greeting);
	return result;
}

static uint64_t count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	uint64_t count = 0;

	if (!folder)
		return 0;
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static int send_setup(struct request *request, struct parcel *setup, struct error *error)
{
	struct server *server = request->upgrade->service->server;
	/* A lifted flow has no socket yet. */
	uint64_t descriptors = count_descriptors() + server_flow_count(server);

	request->saved_size = SAVED_BYTES + descriptors * SAVED_BYTES_PER_DESCRIPTOR;
	upgrade_make_room_for_descriptors(request->upgrade, descriptors + SPARE_DESCRIPTORS);
	parcel_put_number(setup, "state_version", PARCEL_VERSION);
	parcel_put_text(setup, "version", NVMFX_VERSION);
	parcel_put_number(setup, "descriptors", descriptors + SPARE_DESCRIPTORS);
	parcel_put_number(setup, "saved_size", request->saved_size);
	if (parts_describe(server, setup, error) < 0)
		return error->code;
	return send_to_successor(request, setup, clock_now() + max_pause(request), error);
}

static int prepare(struct request *request, struct error *error)
{
	struct parcel *setup = parcel_create();
	int result = setup ? send_setup(request, setup, error)
			   : error_set(error, -ENOMEM, "out of memory");

	parcel_free(setup);
	if (result < 0)
		return result;

	struct parcel *answer = await_answer(request, "it was not ready", SETUP_TIMEOUT, error);

	parcel_free(answer);
	return answer ? 0 : error->code;
}

static bool is_decided(struct upgrade *upgrade)
{
	return upgrade->is_committed || !upgrade->has_successor;
}

static bool has_no_successor(struct upgrade *upgrade)
{
	return !upgrade->has_successor;
}

static _Noreturn void leave(struct upgrade *upgrade)
{
	/* The successor opens the database when it sees the channel closed. */
	store_release(upgrade->service->state->store);
	close(upgrade->channel);
	/* A stop that was sent to this very process during the pause is for the successor now. */
	if (upgrade_has_stop_signal())
		kill(getppid(), SIGTERM);
	log_report_muted(true);
	log_flush();
	_exit(EXIT_SUCCESS);
}

/* Once it has asked for the commit, only the parent's answer may decide: no deadline does. */
static int commit(struct request *request, struct error *error)
{
	struct upgrade *upgrade = request->upgrade;
	int result = link_send(upgrade->link.fd, LINK_COMMIT, 0, NULL, -1);

	if (result < 0)
		return error_set(error, result, "cannot ask the parent process: %s",
				 strerror(-result));
	upgrade_block_until(upgrade, is_decided, NEVER);
	if (upgrade->is_committed)
		leave(upgrade);
	request->has_lost_successor = true;
	return error_set(error, -EPIPE, "it has ended");
}

static int pause_and_commit(struct request *request, struct parcel *saved, size_t *paused,
			    struct error *error)
{
	struct rpc_service *service = request->upgrade->service;
	uint64_t start = clock_now(), deadline = start + max_pause(request);

	parcel_put_number(saved, "paused_at", start);
	if (parts_pause(service->server, start + max_pause(request) / 2, paused, error) < 0 ||
	    parts_save(service->server, saved, error) < 0 ||
	    send_to_successor(request, saved, deadline, error) < 0)
		return error->code;

	struct parcel *answer = receive_answer(request, deadline, error);

	if (!answer)
		return error->code;
	parcel_free(answer);
	if (service->stop_requested || upgrade_has_stop_signal())
		return error_set(error, -ECANCELED, "the daemon is stopping");
	return commit(request, error);
}

/* Returns only if it has failed. */
static int switch_over(struct request *request, struct error *error)
{
	struct upgrade *upgrade = request->upgrade;
	struct server *server = upgrade->service->server;
	size_t paused = 0;

	metrics_hold(server_metrics(server), true);
	upgrade_serve_until(upgrade, has_no_scrape, clock_now() + SCRAPE_TIMEOUT);
	if (hold_calls(request, RPC_HOLD_ALL, error) < 0)
		return error->code;

	struct parcel *saved = parcel_create();

	if (!saved)
		return error_set(error, -ENOMEM, "out of memory");
	parcel_reserve(saved, request->saved_size);
	pause_and_commit(request, saved, &paused, error);
	/* One that is exiting is left to it, so that its status tells the cause. */
	if (!request->has_lost_successor)
		link_send(upgrade->link.fd, LINK_ABORT, 0, NULL, -1);
	upgrade_block_until(upgrade, has_no_successor, clock_now() + PAUSED_EXIT_TIMEOUT);
	server_loop(server)->now = clock_now();
	parts_resume(server, paused);
	parcel_free(saved);
	return error->code;
}

static void explain_end(const struct request *request, struct error *error)
{
	int status = request->upgrade->successor_status;

	if (WIFSIGNALED(status))
		error_set(error, -EIO, "it has crashed or was killed: %s",
			  strsignal(WTERMSIG(status)));
	else if (*request->version)
		error_set(error, -EIO, "it has exited with status %d; see the daemon's log",
			  WEXITSTATUS(status));
	else
		error_set(error, -ENOEXEC,
			  "it has exited with status %d, so it is not nvmfxd, is too old to take "
			  "over, or refuses this daemon's options; see the daemon's log",
			  WEXITSTATUS(status));
}

static void dismiss_successor(const struct request *request, struct error *error)
{
	struct upgrade *upgrade = request->upgrade;

	/* One that has closed its socket may be about to exit, and its status says why. */
	if (request->has_lost_successor)
		upgrade_serve_until(upgrade, has_no_successor, clock_now() + EXIT_TIMEOUT);
	link_send(upgrade->link.fd, LINK_ABORT, 0, NULL, -1);
	if (!upgrade_serve_until(upgrade, has_no_successor, clock_now() + EXIT_TIMEOUT) &&
	    upgrade->service->stop_requested)
		upgrade_block_until(upgrade, has_no_successor, clock_now() + EXIT_TIMEOUT);
	if (upgrade->channel >= 0)
		close(upgrade->channel);
	upgrade->channel = -1;
	if (upgrade->service->stop_requested)
		error_set(error, -ECANCELED, "the daemon is stopping");
	else if (upgrade->refusal.code)
		*error = upgrade->refusal;
	else if (request->has_lost_successor && !upgrade->has_successor)
		explain_end(request, error);
	if (error->code && *upgrade->program && !upgrade->service->stop_requested)
		error_prefix(error, "the upgrade to %.200s has failed", upgrade->program);
}

static json_object *describe_dry_run(const struct request *request)
{
	json_object *result = json_object_new_object();

	json_set_text(result, "old_version", NVMFX_VERSION);
	json_set_text(result, "new_version", request->version);
	json_set_text(result, "program", request->upgrade->program);
	return result;
}

/* Returns only after a failure or a dry run. */
static int attempt(struct request *request, struct error *error)
{
	if (drive_jobs_check_idle(error) < 0 || hold_calls(request, RPC_HOLD_CHANGES, error) < 0 ||
	    spawn(request, error) < 0 || greet(request, error) < 0)
		return error->code;
	request->upgrade->must_abandon = true;
	if (prepare(request, error) < 0)
		return error->code;
	return request->is_dry_run ? 0 : switch_over(request, error);
}

void upgrade_hand_over(struct upgrade *upgrade)
{
	struct rpc_call *call = upgrade->call;
	struct request *request = (struct request *)call->state;
	struct state *state = upgrade->service->state;
	struct error error;

	upgrade->is_committed = false;
	upgrade->refusal.code = 0;
	upgrade->program[0] = '\0';
	supervisor_stop(state->service);
	retry_stop(state);
	moves_hold(state, true);
	subsystem_copies_pause();
	if (attempt(request, &error) == 0)
		error.code = 0;
	dismiss_successor(request, &error);
	upgrade_abandon_if_due(upgrade);
	metrics_hold(server_metrics(upgrade->service->server), false);
	rpc_listener_hold(upgrade->listener, RPC_HOLD_NOTHING);
	retry_start(state);
	supervisor_start(state->service);
	moves_hold(state, false);
	subsystem_copies_resume(upgrade->service);
	upgrade->call = NULL;
	if (error.code)
		rpc_fail(call, error.code, "%s", error.text);
	else
		rpc_succeed(call, describe_dry_run(request));
}

/* The work needs to run the loop, so it starts when the loop has stopped. */
static void request_upgrade(struct rpc_call *call, void *state)
{
	struct upgrade *upgrade = call->service->upgrade;
	struct request *request = state;

	request->upgrade = upgrade;
	request->max_pause_ms = request->max_pause_ms ?: UPGRADE_DEFAULT_MAX_PAUSE_MS;
	if (!upgrade || !call->service->caller) {
		rpc_fail(call, -EINVAL,
			 "only a client of a running daemon's control socket can call this");
	} else if (request->max_pause_ms > UPGRADE_LONGEST_PAUSE_MS) {
		rpc_fail(call, RPC_INVALID_PARAMS, "max_pause_ms: give at most a minute");
	} else if (upgrade->call) {
		rpc_fail(call, -EBUSY, "another upgrade is under way; wait for its end");
	} else if (upgrade->setup || upgrade->has_successor) {
		rpc_fail(call, -EBUSY,
			 "a process of the last upgrade has not exited yet, and may be waiting for "
			 "a device; try again when it has");
	} else {
		upgrade->call = call;
		loop_stop(server_loop(call->service->server));
	}
}

static const struct rpc_param upgrade_params[] = {
	{"dry_run", RPC_FLAG(struct request, is_dry_run)},
	{"max_pause_ms", RPC_NUMBER(struct request, max_pause_ms), .minimum = 1},
	{0},
};

const struct rpc_method rpc_upgrade_methods[] = {
	{UPGRADE_METHOD, request_upgrade, upgrade_params, sizeof(struct request),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
