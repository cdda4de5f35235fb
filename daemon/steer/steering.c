/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/steering.h"

#include "daemon/steer/flow_ntuple.h"
#include "daemon/steer/lift_plan.h"
#include "daemon/steer/wanted_path.h"
#include "daemon/worker/heap_trim.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static struct steering *steering_of(const struct flow *flow)
{
	return container_of(flow->flows, struct steering, flows);
}

/* Finds both of the flow's pins, and returns that for its worker. */
static const struct pin *match_pins(struct flow *flow, const struct target_queue *named)
{
	const struct pins *pins = &steering_of(flow)->pins;
	const struct target_queue_identity identity =
		named ? target_queue_identify(named) : (struct target_queue_identity){"", "", 0};

	flow->pin = pins_find(pins, PIN_FOR_WORKER, &flow->key, identity.host_nqn,
			      identity.subsystem_nqn);
	if (flow_is_tcp(flow))
		flow->path_pin = pins_find(pins, PIN_FOR_PATH, &flow->key, identity.host_nqn,
					   identity.subsystem_nqn);
	return flow->pin;
}

/* A flow that cannot move counts as pinned only if it is on its pin's worker already. */
static void match_immovable_flow(struct flow *flow)
{
	const struct pin *pin = match_pins(flow, flow->queue);

	flow->placed_by =
		pin && pin->worker == flow->worker->index ? PLACED_BY_PIN : PLACED_BY_POLICY;
}

/* New flows. */

static struct worker *place(struct flow *flow, const struct target_queue *named)
{
	struct steering *steering = steering_of(flow);
	struct flows *flows = &steering->flows;
	const struct pin *pin = match_pins(flow, named);

	flow->placed_by = pin ? PLACED_BY_PIN : PLACED_BY_POLICY;
	if (pin)
		return &flows->workers[pin->worker];

	const struct arrival arrival = flow_arrival(flow);
	const struct queue_set *queues =
		arrival.interface ? &arrival.interface->attachment.queues : NULL;
	struct placement_facts facts = {
		.worker_count = flows->worker_count,
		.home = queues ? queue_set_home(queues, arrival.queue) : NO_HOME_WORKER,
		.round_robin_count = steering->round_robin_count++,
	};

	for (unsigned i = 0; i < flows->worker_count; i++) {
		facts.loads[i] = steering->loads.workers[i].recent;
		facts.queues[i] = flows->bound_for[i];
	}
	for (unsigned i = 0; queues && i < queues->near_count; i++)
		facts.is_near[queues->near_workers[i]] = true;
	return &flows->workers[placement_choose(steering->policy, &facts)];
}

/* Moving many flows. */

struct group_move {
	unsigned pending, moved;
	steering_done *done;
	void *context;
};

static struct group_move *group_start(steering_done *done, void *context, struct error *error)
{
	struct group_move *group = malloc(sizeof(*group));

	if (group)
		*group = (struct group_move){.pending = 1, .done = done, .context = context};
	else
		error_set(error, -ENOMEM, "out of memory");
	return group;
}

static void group_release(struct group_move *group)
{
	if (--group->pending)
		return;
	group->done(group->context, group->moved);
	free(group);
}

static void group_member_done(void *context, const struct error *failure)
{
	struct group_move *group = context;

	group->moved += !failure;
	group_release(group);
}

static void group_member_ended(void *group, const struct error *failure)
{
	(void)failure;
	group_release(group);
}

/* `group` may be NULL. */
static void relocate(struct flow *flow, unsigned index, enum placed_by placed_by,
		     struct group_move *group)
{
	struct worker *worker = &flow->flows->workers[index];

	if (worker == flow->destination) {
		flow->placed_by = placed_by;
		return;
	}
	if (group)
		group->pending++;
	flow_move(flow, &(struct flow_move){.worker = worker,
					    .placed_by = placed_by,
					    .done = group ? group_member_done : NULL,
					    .context = group});
}

/* Describes where the flows are now. Returns false if there is no memory. */
static bool start_plan(const struct flows *flows, struct balance_plan *plan)
{
	size_t count = 0;

	list_for_each(struct flow, flow, &flows->all, in_flows)
		count++;
	*plan = (struct balance_plan){flows->worker_count, 0,
				      calloc(count + 1, sizeof(*plan->flows))};
	list_for_each(struct flow, flow, &flows->all, in_flows)
		if (plan->flows && flow_is_live_io(flow))
			plan->flows[plan->flow_count++] = (struct balance_flow){
				flow->destination->index, flow->load.share,
				flow->placed_by == PLACED_BY_POLICY && flow_is_movable(flow)};
	return plan->flows;
}

static void carry_out(struct flows *flows, struct balance_plan *plan, struct group_move *group)
{
	const struct balance_flow *decided = plan->flows;

	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (!flow_is_live_io(flow))
			continue;
		if (decided->worker != flow->destination->index)
			relocate(flow, decided->worker, PLACED_BY_POLICY, group);
		decided++;
	}
	free(plan->flows);
}

/* Brings a flow into line with the pins. One moved by hand stays, unless `newest` is its pin. */
static void apply_pins(struct flow *flow, const struct pin *newest, struct group_move *group)
{
	if (!flow_is_live_io(flow))
		return;
	if (!flow_is_movable(flow)) {
		match_immovable_flow(flow);
		return;
	}

	const struct pin *pin = match_pins(flow, flow->queue);
	const struct worker *before = flow->destination;

	if (flow->placed_by != PLACED_BY_MOVE || (pin && pin == newest)) {
		if (pin)
			relocate(flow, pin->worker, PLACED_BY_PIN, group);
		flow->placed_by = pin ? PLACED_BY_PIN : PLACED_BY_POLICY;
	}
	if (!newest || flow->path_pin != newest)
		return;

	/* A flow counts as moved once, even if both its worker and its path change. */
	bool is_counted = flow->destination != before ||
			  flow_is_lifted(flow) == (newest->path == PATH_WISH_XDP);

	flow->moved_to = PATH_WISH_AUTO;
	group->pending++;
	wanted_path_follow(flow, is_counted ? group_member_ended : group_member_done, group);
}

static bool is_matched_by(const struct flow *flow, const struct pin *pin)
{
	const struct target_queue_identity identity = target_queue_identify(flow->queue);

	return pin_matches(pin, &flow->key, identity.host_nqn, identity.subsystem_nqn);
}

static void release_moved_flows(struct steering *steering, struct group_move *group)
{
	list_for_each(struct flow, flow, &steering->flows.all, in_flows) {
		flow->placed_by = PLACED_BY_POLICY;
		apply_pins(flow, NULL, group);
	}
}

/* An operator's requests. */

struct worker *steering_find_worker(struct steering *steering, unsigned core, struct error *error)
{
	char cores[MAX_WORKERS * sizeof(",1023")];
	size_t used = 0;

	for (unsigned i = 0; i < steering->flows.worker_count; i++) {
		struct worker *worker = &steering->flows.workers[i];

		if ((unsigned)worker->core == core)
			return worker;
		used += snprintf(cores + used, sizeof(cores) - used, "%s%d", i ? "," : "",
				 worker->core);
	}
	error_set(error, -ENOENT,
		  "there is no worker on core %u; the daemon was started with --cores %s", core,
		  cores);
	return NULL;
}

int steering_move(struct steering *steering, uint64_t id, struct worker *worker,
		  const enum path_wish *path, flow_move_done *done, void *context,
		  struct error *error)
{
	static const enum path_change changes[] = {[PATH_WISH_AUTO] = KEEP_PATH,
						   [PATH_WISH_SOCKET] = TO_SOCKET,
						   [PATH_WISH_XDP] = TO_XDP};
	struct flow *flow = flows_find(&steering->flows, id);

	if (!flow || !flow_is_live(flow))
		return error_set(error, -ENOENT,
				 "there is no flow %" PRIu64 "; `steerctl flows` lists them", id);
	if (!flow_is_live_io(flow))
		return error_set(error, -EOPNOTSUPP,
				 "flow %" PRIu64 " is an admin queue, which stays on the "
				 "control thread%s",
				 id, flow_is_tcp(flow) ? " and its socket" : "");
	flow_move(flow, &(struct flow_move){.worker = worker,
					    .placed_by = PLACED_BY_MOVE,
					    .path = path ? changes[*path] : KEEP_PATH,
					    .ends_wish = path && *path == PATH_WISH_AUTO,
					    .reason = MOVED_TO_SOCKET,
					    .done = done,
					    .context = context});
	return 0;
}

int steering_pin(struct steering *steering, const char *match, struct worker *worker,
		 enum path_wish path, steering_done *done, void *context, struct error *error)
{
	struct group_move *group = group_start(done, context, error);
	const struct pin *pin =
		group ? pins_set(&steering->pins, match, worker ? worker->index : PIN_ANY_WORKER,
				 path, error)
		      : NULL;

	if (!pin) {
		free(group);
		return error->code;
	}
	list_for_each(struct flow, flow, &steering->flows.all, in_flows)
		if (flow_is_live_io(flow) && is_matched_by(flow, pin))
			apply_pins(flow, pin, group);
	group_release(group);
	return 0;
}

int steering_unpin(struct steering *steering, const char *match, steering_done *done, void *context,
		   struct error *error)
{
	struct group_move *group = group_start(done, context, error);
	struct pin *pin = group ? pins_take(&steering->pins, match, error) : NULL;

	if (!pin) {
		free(group);
		return error->code;
	}
	list_for_each(struct flow, flow, &steering->flows.all, in_flows)
		if (flow->pin == pin || flow->path_pin == pin) {
			flow->pin = flow->path_pin = NULL;
			apply_pins(flow, NULL, group);
		}
	free(pin);
	group_release(group);
	return 0;
}

int steering_rebalance(struct steering *steering, steering_done *done, void *context,
		       struct error *error)
{
	struct group_move *group = group_start(done, context, error);
	struct balance_plan plan;

	if (!group)
		return error->code;
	release_moved_flows(steering, group);
	if (start_plan(&steering->flows, &plan)) {
		balance_evenly(&plan);
		carry_out(&steering->flows, &plan, group);
	}
	group_release(group);
	return 0;
}

void steering_count_pinned_flows(struct steering *steering)
{
	list_for_each(struct pin, pin, &steering->pins.all, in_pins)
		pin->flow_count = 0;
	list_for_each(struct flow, flow, &steering->flows.all, in_flows) {
		if (flow_is_live_io(flow) && flow->pin)
			flow->pin->flow_count++;
		if (flow_is_live_io(flow) && flow->path_pin && flow->path_pin != flow->pin)
			flow->path_pin->flow_count++;
	}
}

void steering_set_policy(struct steering *steering, enum placement_policy policy)
{
	steering->policy = policy;
	steering->round_robin_count = 0;
	steering->scheduler = (struct scheduler){0};
	list_for_each(struct flow, flow, &steering->flows.all, in_flows)
		if (flow_is_live_io(flow) && flow->placed_by == PLACED_BY_MOVE && !flow->pin)
			flow->placed_by = PLACED_BY_POLICY;
}

/* Start, tick and end. */

static void tick(struct loop_timer *timer)
{
	struct steering *steering = container_of(timer, struct steering, tick);
	struct loop *loop = &steering->flows.control->loop;
	const struct fast_path *fast_path = steering->flows.fast_path;
	struct balance_plan plan;

	loads_read(&steering->loads, &steering->flows, loop->now);
	if (fast_path && (steering->loads.busy || fast_path->is_suspended))
		wanted_paths_review_program(&steering->flows);
	if (fast_path)
		path_trials_tick(steering->path_trials, steering->loads.busy, loop->now);
	if (steering->policy == POLICY_DYNAMIC && start_plan(&steering->flows, &plan)) {
		scheduler_step(&steering->scheduler, &plan);
		carry_out(&steering->flows, &plan, NULL);
	}
	path_monitor_tick(&steering->path_monitor, loop->now);
	loop_timer_set(loop, timer, loop->now + LOAD_TICK);
}

void steering_init(struct steering *steering, struct worker *workers, unsigned worker_count)
{
	steering->flows = (struct flows){
		.workers = workers,
		.control = &workers[worker_count],
		.worker_count = worker_count,
		.place = place,
		.identified = match_immovable_flow,
		.moved = flow_ntuple_update,
		.ended = flow_ntuple_remove,
	};
	list_init(&steering->flows.all);
	heap_trim_init(&steering->flows.trim);
	admission_init(&steering->flows.admission);
	pins_init(&steering->pins);
	for (unsigned i = 0; i < worker_count; i++)
		path_trial_init(&steering->path_trials[i], &steering->flows, &workers[i]);
	loop_timer_init(&steering->tick, tick);
}

int steering_start(struct steering *steering, struct target *target, struct fast_path *fast_path,
		   struct error *error)
{
	uint64_t now = clock_now();

	steering->flows.target = target;
	steering->flows.fast_path = fast_path;
	loads_init(&steering->loads, now);
	loop_timer_set(&steering->flows.control->loop, &steering->tick, now + LOAD_TICK);
	return path_monitor_start(&steering->path_monitor, &steering->flows, error);
}

void steering_destroy(struct steering *steering)
{
	loop_timer_cancel(&steering->tick);
	flows_close_all(&steering->flows);
	handshaker_destroy(&steering->flows.handshaker);
	for (unsigned i = 0; i < steering->flows.worker_count; i++)
		loop_timer_cancel(&steering->path_trials[i].timer);
	path_monitor_stop(&steering->path_monitor);
	pins_destroy(&steering->pins);
}
