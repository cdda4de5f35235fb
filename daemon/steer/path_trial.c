/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/path_trial.h"

#include "daemon/steer/tcp_flow.h"
#include "daemon/steer/wanted_path.h"
#include "nvme/support/log.h"

/* After a move, TCP needs some round trips to open its windows again. */
#define MIN_SETTLING_TIME (15 * MILLISECOND)
#define MAX_SETTLING_TIME (250 * MILLISECOND)
#define SETTLING_ROUND_TRIPS 10
#define WINDOW_IN_SETTLING_TIMES 2

static bool is_left_to_measurement(const struct flow *flow)
{
	return flow_is_live_io(flow) && flow_is_tcp(flow) &&
	       wanted_path_chooser(flow) <= PATH_BY_MEASUREMENT;
}

/* A flow that is on a socket for any other reason, or is in trouble, is the path monitor's. */
static bool is_where_it_is_wanted(const struct flow *flow)
{
	const struct stream *stream = &flow_tcp_connection(flow)->stream;

	return flow_is_lifted(flow) == !wanted_path_socket_reason(flow) &&
	       !stream->must_leave_engine && !flow->stalls.has_stalled &&
	       !stalls_forbid_lifting(flow);
}

static bool may_take_part(const struct flow *flow)
{
	return is_left_to_measurement(flow) && flow->destination == flow->worker &&
	       is_where_it_is_wanted(flow) && flows_find(flow->flows, flow->id);
}

static bool is_undisturbed(const struct path_trial *trial)
{
	for (unsigned i = 0; i < trial->flow_count; i++) {
		const struct flow *flow = flows_find(trial->flows, trial->ids[i]);

		if (!flow || flow->worker != trial->worker || !may_take_part(flow))
			return false;
	}
	return !trial->flows->is_closing;
}

static void finish(struct path_trial *trial, enum path_verdict verdict)
{
	trial->phase = TRIAL_IDLE;
	for (unsigned i = 0; i < trial->flow_count; i++) {
		struct flow *flow = flows_find(trial->flows, trial->ids[i]);

		if (!flow)
			continue;

		bool is_in_hand = may_take_part(flow);

		path_choice_conclude(&flow->choice, &trial->comparison, verdict,
				     trial->flows->control->loop.now);
		if (verdict != PATH_UNDECIDED)
			log_debug("%s: %s: a socket has %.2f times XDP's speed, and %.2f times its "
				  "cost",
				  flow->peer, flow->choice.prefers_socket ? "socket" : "xdp",
				  flow->choice.speed, flow->choice.cost);
		if (is_in_hand || (is_left_to_measurement(flow) && flow->choice.prefers_socket))
			wanted_path_follow(flow, NULL, NULL);
	}
}

static void wait_for(struct path_trial *trial, uint64_t duration)
{
	loop_timer_set(&trial->flows->control->loop, &trial->timer, clock_now() + duration);
}

/* A move that failed shows when the flows are next checked. */
static void note_moved(void *context, const struct error *failure)
{
	struct path_trial *trial = context;

	(void)failure;
	if (--trial->pending_moves)
		return;
	trial->phase = TRIAL_SETTLING;
	wait_for(trial, trial->settling_time);
}

static void move_to_next_path(struct path_trial *trial)
{
	bool to_socket = path_comparison_next(&trial->comparison) == FLOW_PATH_SOCKET;

	trial->phase = TRIAL_MOVING;
	trial->pending_moves = 1;
	for (unsigned i = 0; i < trial->flow_count; i++) {
		struct flow *flow = flows_find(trial->flows, trial->ids[i]);

		flow->choice.is_on_trial = true;
		flow->choice.tries_socket = to_socket;
		if (flow_is_lifted(flow) != to_socket)
			continue;
		trial->pending_moves++;
		wanted_path_follow(flow, note_moved, trial);
	}
	note_moved(trial, NULL);
}

static struct path_window read_counters(const struct path_trial *trial)
{
	struct path_window reading = {
		.duration = (double)clock_now(),
		.busy_time = (double)counter_read(&trial->worker->loop.busy_time),
		.work = (double)worker_commands(trial->worker) * trial->size_of_others,
	};

	for (unsigned i = 0; i < trial->flow_count; i++) {
		const struct flow *flow = flows_find(trial->flows, trial->ids[i]);

		reading.work += flow_effort(flow) -
				(double)counter_read(flow->commands) * trial->size_of_others;
	}
	return reading;
}

static void begin_window(struct path_trial *trial)
{
	trial->phase = TRIAL_MEASURING;
	/* Sockets are measured as they would run, which may be without the program. */
	wanted_paths_review_program(trial->flows);
	trial->start = read_counters(trial);
	wait_for(trial, WINDOW_IN_SETTLING_TIMES * trial->settling_time);
}

static void end_window(struct path_trial *trial)
{
	const struct path_window end = read_counters(trial), *start = &trial->start;
	const struct path_window window = {end.duration - start->duration,
					   end.busy_time - start->busy_time,
					   end.work - start->work};
	enum flow_path path = path_comparison_next(&trial->comparison);
	enum path_verdict verdict = path_comparison_add(&trial->comparison, &window);

	if (verdict != PATH_UNDECIDED)
		finish(trial, verdict);
	else if (path_comparison_next(&trial->comparison) == path)
		begin_window(trial);
	else
		move_to_next_path(trial);
}

static void step(struct loop_timer *timer)
{
	struct path_trial *trial = container_of(timer, struct path_trial, timer);

	if (!is_undisturbed(trial))
		finish(trial, PATH_UNDECIDED);
	else if (trial->phase == TRIAL_SETTLING)
		begin_window(trial);
	else
		end_window(trial);
}

static void start(struct path_trial *trial, struct flow *busy, unsigned kind,
		  const struct load_group *group)
{
	double other_work = 0, other_commands = 0;
	uint64_t round_trip = 0;

	trial->flow_count = 0;
	for (const struct flow *flow = busy; flow; flow = flow->load.next_busy) {
		const struct load_mix *mix = &flow->load.mix;

		if (flow->worker != trial->worker)
			continue;
		if (trial->flow_count < MAX_TRIAL_FLOWS && load_mix_kind(mix) == kind &&
		    may_take_part(flow) && !flow->choice.is_on_trial) {
			trial->ids[trial->flow_count++] = flow->id;
			round_trip += flow_tcp_connection(flow)->stream.rtt_us * MICROSECOND;
		} else {
			other_work += mix->rate;
			other_commands += mix->rate / mix->size;
		}
	}
	round_trip /= MAX(trial->flow_count, 1);
	trial->size_of_others = other_commands > 0 ? other_work / other_commands : 0;
	trial->settling_time =
		MIN(MAX(SETTLING_ROUND_TRIPS * round_trip, MIN_SETTLING_TIME), MAX_SETTLING_TIME);
	trial->comparison = (struct path_comparison){
		.incumbent =
			2 * group->socket_rate > group->rate ? FLOW_PATH_SOCKET : FLOW_PATH_XDP};
	move_to_next_path(trial);
}

void path_trials_tick(struct path_trial *trials, struct flow *busy, uint64_t now)
{
	if (!busy)
		return;

	struct {
		struct load_group groups[LOAD_KINDS];
		unsigned counts[LOAD_KINDS];
		double rate;
	} workers[MAX_WORKERS] = {0};

	for (struct flow *flow = busy; flow; flow = flow->load.next_busy) {
		const struct load_mix *mix = &flow->load.mix;
		unsigned index = flow->worker->index, kind = load_mix_kind(mix);
		struct load_group *group = &workers[index].groups[kind];
		bool is_due = path_choice_note_load(&flow->choice, mix, now);

		workers[index].rate += mix->rate;
		if (!may_take_part(flow) || flow->choice.is_on_trial ||
		    ++workers[index].counts[kind] > MAX_TRIAL_FLOWS)
			continue;
		group->rate += mix->rate;
		group->due_rate += is_due ? mix->rate : 0;
		group->socket_rate += flow->choice.prefers_socket ? mix->rate : 0;
	}
	for (unsigned i = 0; i < trials->flows->worker_count; i++) {
		unsigned kind = load_groups_pick(workers[i].groups, workers[i].rate);

		if (kind < LOAD_KINDS && trials[i].phase == TRIAL_IDLE)
			start(&trials[i], busy, kind, &workers[i].groups[kind]);
	}
}

void path_trial_init(struct path_trial *trial, struct flows *flows, struct worker *worker)
{
	*trial = (struct path_trial){.flows = flows, .worker = worker};
	loop_timer_init(&trial->timer, step);
}
