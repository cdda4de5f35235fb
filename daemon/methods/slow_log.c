/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods behind `steerctl slow`. Each is a visit to the workers, which own their logs. */
#include "daemon/worker/slow_log.h"
#include "daemon/methods/methods.h"
#include "daemon/rpc/commands.h"
#include "daemon/steer/steering.h"
#include "daemon/transport/timing.h"
#include "nvme/target/core/target.h"

#include <errno.h>
#include <stdlib.h>

#define LONGEST_THRESHOLD_US (3600 * SECOND / MICROSECOND)

struct slow_log_call {
	bool enable, clear;
	uint64_t threshold_us;
	uint64_t id; /* of the only flow to list, or OBSERVE_ALL_FLOWS */
	uint32_t count;

	struct rpc_call *call;
	struct worker_visit visit;
	struct worker *workers;
	struct command_observer observer; /* of the commands that have not been logged yet */
	bool sets_enable, sets_threshold;

	/* What a reading finds. Each array has room for `count` of each worker's. */
	uint64_t counts[WAIT_CAUSE_COUNT], in_progress_count;
	struct slow_command *ended, *in_progress;
	size_t ended_length, in_progress_length;
	size_t worker_ended, worker_in_progress; /* where the current worker's begin */
};

static struct slow_log_call *from_visit(struct worker_visit *visit)
{
	return container_of(visit, struct slow_log_call, visit);
}

static struct slow_log *current_log(const struct slow_log_call *state)
{
	return state->workers[state->visit.worker].slow_log;
}

/* Returns false if it has failed the call. */
static bool prepare(struct rpc_call *call, struct slow_log_call *state)
{
	const struct flows *flows = &server_steering(call->service->server)->flows;

	state->call = call;
	state->workers = flows->workers;
	if (!flows->worker_count) {
		rpc_fail(call, -EINVAL, "only a running daemon has a slow-command log");
		return false;
	}
	for (unsigned i = 0; i < flows->worker_count; i++) {
		if (slow_log_create(&flows->workers[i]) < 0) {
			rpc_fail(call, -ENOMEM, "out of memory for the slow-command log");
			return false;
		}
	}
	return true;
}

static void visit_workers(struct slow_log_call *state, worker_visit_step *run,
			  worker_visit_step *done)
{
	struct server *server = state->call->service->server;

	target_visit_workers(server_target(server), &state->visit, run,
			     &server_loop(server)->mailbox, done);
}

/* Switching. */

static void log_if_answered(struct command_observer *observer, const struct target_queue *queue,
			    const struct command_record *record)
{
	struct slow_log *log = current_log(container_of(observer, struct slow_log_call, observer));

	if (record->outcome == COMMAND_ANSWERED)
		log->observer.observe(&log->observer, queue, record);
}

static void set_on_worker(struct worker_visit *visit)
{
	struct slow_log_call *state = from_visit(visit);
	struct worker *worker = &state->workers[visit->worker];

	/* The last answers before the end would otherwise be lost, for want of their ACKs. */
	if (state->sets_enable && !state->enable && slow_log_is_on(worker->slow_log))
		transport_report_in_progress(worker, &state->observer);
	if (state->sets_enable)
		slow_log_switch(worker, state->enable);
	if (state->sets_threshold)
		worker->slow_log->threshold = state->threshold_us * MICROSECOND;
	if (state->clear)
		slow_log_clear(worker->slow_log);
	worker_visit_continue(visit);
}

static void reply_with_true(struct worker_visit *visit)
{
	rpc_succeed_with_true(from_visit(visit)->call);
}

static void set_slow_log(struct rpc_call *call, void *argument)
{
	struct slow_log_call *state = argument;

	state->sets_enable = json_get(call->params, "enable");
	state->sets_threshold = json_get(call->params, "threshold_us");
	state->observer.observe = log_if_answered;
	if (!state->sets_enable && !state->sets_threshold && !state->clear)
		rpc_fail(call, RPC_INVALID_PARAMS, "give enable, threshold_us or clear");
	else if (state->threshold_us > LONGEST_THRESHOLD_US)
		rpc_fail(call, RPC_INVALID_PARAMS, "threshold_us: give at most an hour");
	else if (prepare(call, state))
		visit_workers(state, set_on_worker, reply_with_true);
}

/* Reading. Of those that have ended the newest are kept, and of the others the oldest. */

static uint64_t ended_at(const struct command_record *record)
{
	return record->arrived_at + command_record_time(record);
}

static int compare_worth(const struct command_record *left, const struct command_record *right)
{
	bool by_age = left->outcome == COMMAND_IN_PROGRESS;
	uint64_t one = by_age ? ~left->arrived_at : ended_at(left);
	uint64_t other = by_age ? ~right->arrived_at : ended_at(right);

	return (one > other) - (one < other);
}

/* Room for the record among the current worker's, which begin at `first`. NULL if it loses. */
static struct slow_command *find_room(const struct slow_log_call *state, struct slow_command *all,
				      size_t first, size_t *length,
				      const struct command_record *record)
{
	struct slow_command *least = &all[first];

	if (*length - first < state->count)
		return &all[(*length)++];
	for (size_t i = first + 1; i < *length; i++) {
		if (compare_worth(&all[i].record, &least->record) < 0)
			least = &all[i];
	}
	return compare_worth(record, &least->record) > 0 ? least : NULL;
}

static bool lists_flow(const struct slow_log_call *state, uint64_t flow_id)
{
	return state->id == OBSERVE_ALL_FLOWS || state->id == flow_id;
}

static void take_unlogged(struct command_observer *observer, const struct target_queue *queue,
			  const struct command_record *record)
{
	struct slow_log_call *state = container_of(observer, struct slow_log_call, observer);
	const struct slow_log *log = current_log(state);
	struct slow_command *entry = NULL;

	if (!slow_log_takes(log, record))
		return;
	if (record->outcome == COMMAND_IN_PROGRESS)
		state->in_progress_count++;
	else if (slow_log_is_on(log))
		state->counts[command_record_cause(record)]++;
	if (!lists_flow(state, queue->flow_id))
		return;
	if (record->outcome == COMMAND_IN_PROGRESS) {
		entry = find_room(state, state->in_progress, state->worker_in_progress,
				  &state->in_progress_length, record);
	} else if (slow_log_is_on(log)) {
		entry = find_room(state, state->ended, state->worker_ended, &state->ended_length,
				  record);
	}
	if (entry)
		slow_command_fill(entry, log->core, queue, record);
}

static void read_on_worker(struct worker_visit *visit)
{
	struct slow_log_call *state = from_visit(visit);
	const struct slow_log *log = current_log(state);

	state->enable = slow_log_is_on(log);
	state->threshold_us = log->threshold / MICROSECOND;
	state->worker_ended = state->ended_length;
	state->worker_in_progress = state->in_progress_length;
	for (unsigned cause = 0; cause < WAIT_CAUSE_COUNT; cause++)
		state->counts[cause] += log->counts[cause];
	/* They were added as their ACKs came, which is not the order in which they ended. */
	for (size_t i = 0; i < MIN(log->added, SLOW_LOG_ENTRIES); i++) {
		if (!lists_flow(state, log->entries[i].flow_id))
			continue;

		struct slow_command *copy =
			find_room(state, state->ended, state->worker_ended, &state->ended_length,
				  &log->entries[i].record);

		if (copy)
			*copy = log->entries[i];
	}
	transport_report_in_progress(&state->workers[visit->worker], &state->observer);
	worker_visit_continue(visit);
}

static json_object *describe_entry(const struct slow_command *entry, uint64_t wall_clock_offset)
{
	json_object *object = rpc_describe_command(&entry->record, entry->core, wall_clock_offset);
	char peer[ADDRESS_TEXT_SIZE];

	json_set_text(object, "bdev", *entry->bdev ? entry->bdev : NULL);
	json_set_number(object, "flow", entry->flow_id);
	json_set_text(object, "peer", address_format(&entry->peer, peer));
	json_set_text(object, "host_nqn", entry->host_nqn);
	json_set_text(object, "subsystem_nqn", entry->subsystem_nqn);
	json_set_number(object, "cntlid", entry->cntlid);
	json_set_number(object, "qid", entry->qid);
	return object;
}

static int compare_entries(const void *left, const void *right)
{
	return compare_worth(&((const struct slow_command *)left)->record,
			     &((const struct slow_command *)right)->record);
}

static json_object *describe_entries(struct slow_command *entries, size_t length, size_t count)
{
	json_object *list = json_object_new_array();
	uint64_t offset = rpc_wall_clock_offset();

	qsort(entries, length, sizeof(*entries), compare_entries);
	for (size_t i = length - MIN(length, count); i < length; i++)
		json_append(list, describe_entry(&entries[i], offset));
	return list;
}

static void reply_with_entries(struct worker_visit *visit)
{
	struct slow_log_call *state = from_visit(visit);
	json_object *result = json_object_new_object();

	json_set_flag(result, "enabled", state->enable);
	json_set_number(result, "threshold_us", state->threshold_us);
	json_set(result, "counts", rpc_describe_cause_counts(state->counts));
	json_set(result, "commands",
		 describe_entries(state->ended, state->ended_length, state->count));
	json_set_number(result, "in_progress_count", state->in_progress_count);
	json_set(result, "in_progress",
		 describe_entries(state->in_progress, state->in_progress_length, state->count));
	free(state->ended);
	rpc_succeed(state->call, result);
}

static void get_slow_commands(struct rpc_call *call, void *argument)
{
	struct slow_log_call *state = argument;

	state->count = MIN(state->count ?: SLOW_LOG_ENTRIES, SLOW_LOG_ENTRIES);
	if (!prepare(call, state))
		return;

	size_t room = (size_t)state->count * call->service->options->core_count;

	state->ended = malloc(2 * room * sizeof(*state->ended));
	if (!state->ended) {
		rpc_fail(call, -ENOMEM, "out of memory for a copy of the slow-command log");
		return;
	}
	state->in_progress = state->ended + room;
	state->observer.observe = take_unlogged;
	visit_workers(state, read_on_worker, reply_with_entries);
}

static const struct rpc_param set_params[] = {
	{"enable", RPC_FLAG(struct slow_log_call, enable)},
	{"threshold_us", RPC_NUMBER(struct slow_log_call, threshold_us)},
	{"clear", RPC_FLAG(struct slow_log_call, clear)},
	{0},
};

static const struct rpc_param get_params[] = {
	{"count", RPC_NUMBER(struct slow_log_call, count), .minimum = 1},
	{"id", RPC_NUMBER(struct slow_log_call, id), .minimum = 1},
	{0},
};

const struct rpc_method rpc_slow_log_methods[] = {
	{"nvmfx_set_slow_log", set_slow_log, set_params, sizeof(struct slow_log_call),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{"nvmfx_get_slow_commands", get_slow_commands, get_params, sizeof(struct slow_log_call),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
