/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/pause.h"

#include "daemon/steer/tcp_flow.h"
#include "daemon/steer/wanted_path.h"
#include "daemon/transport/tcp/upgrade.h"
#include "nvme/target/upgrade/queue.h"
#include "nvme/target/upgrade/target.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* Most of what is waited for announces nothing. With many flows, looking must leave time to work.
 */
#define LOOK_PERIOD (200 * MICROSECOND)
#define LOOK_PERIOD_PER_FLOW (2 * MICROSECOND)

#define TIME_FOR_CAUSE (50 * MILLISECOND) /* a worker gives up first, since it knows why */

struct flows_pause {
	struct flows *flows;
	enum {
		HANDING_BACK,
		PARKING,
		HOLDING_ADMIN_QUEUES
	} step;
	uint64_t deadline;
	struct loop_timer look;
	unsigned parking; /* flows; the last to be parked brings the next look forward */
	bool has_been_at_rest;
	struct error failure;
};

static void fail(struct flows_pause *pause, const struct flow *flow, const char *cause)
{
	if (pause->failure.code)
		return;
	if (flow)
		error_set(&pause->failure, -EBUSY, "flow %" PRIu64 " from %s cannot be paused: %s",
			  flow->id, flow->peer, cause);
	else
		error_set(&pause->failure, -EBUSY, "the target cannot be paused: %s", cause);
}

static void park(struct flow *flow, uint64_t deadline)
{
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);
	struct nvme_tcp_control_op *op = &connection->control_op;

	op->worker = flow->worker;
	op->path = flow_is_lifted(flow) ? TO_SOCKET : KEEP_PATH;
	op->reason = NVME_TCP_UPGRADE_REASON;
	op->parks_by = deadline - MIN(deadline / 2, TIME_FOR_CAUSE);
	flow->control_op = FLOW_OP_PARK;
	nvme_tcp_connection_post_move(connection, flow->worker);
}

/* One that is to be closed must start no I/O first, since the devices may have been paused. */
static void unpark(struct flow *flow)
{
	flow->is_parked = false;
	flow_tcp_connection(flow)->control_op.worker = flow->worker;
	nvme_tcp_connection_post_unpark(flow_tcp_connection(flow), flow->must_close);
}

void flow_note_park_op_done(struct flow *flow)
{
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);
	struct nvme_tcp_control_op *op = &connection->control_op;
	struct flows_pause *pause = flow->flows->pause;

	if (pause && op->parks_by && pause->parking && !--pause->parking &&
	    pause->look.deadline != NEVER)
		loop_timer_set(&flow->flows->control->loop, &pause->look, 0);
	if (op->parks_by && !op->failure) {
		flow->is_parked = true;
		if (!pause)
			unpark(flow);
		return;
	}
	if (pause && op->failure && strcmp(op->failure, STREAM_IS_CLOSING) != 0)
		fail(pause, flow, op->failure);
	op->parks_by = 0;
	flow_note_op_done(flow, NULL);
}

/* Each of these returns NULL, or what the flow is still doing. */

static const char *await_end(struct flow *flow)
{
	/* XDP would go on diverting its packets. */
	if (flow->has_ended && flow_is_lifted(flow)) {
		if (!flow->is_evicted) {
			flow->is_evicted = true;
			flow_close(flow);
		}
		return "it is closing";
	}
	if (flow->has_ended && atomic_load(&flow->queue->is_drained))
		return NULL;
	if (!flow->has_ended && !flow->must_close && flow->control_op != FLOW_OP_CLOSE)
		flow_close(flow);
	if (flow->is_parked)
		unpark(flow);
	return "it is closing, and a backend is too slow in finishing its I/O";
}

static const char *settle_io_queue(struct flows_pause *pause, struct flow *flow)
{
	if (flow->is_parked)
		return NULL;
	if (flow->control_op != FLOW_OP_NONE)
		return "its worker does not answer, or a backend is too slow in finishing its I/O";
	if (pause->step != HANDING_BACK) {
		flow->was_lifted |= flow_is_lifted(flow);
		pause->parking++;
		park(flow, pause->deadline);
		return "its worker does not answer";
	}
	/* Parking tries once more, and reports a failure. */
	if (flow->was_lifted || !flow_is_lifted(flow))
		return NULL;
	flow->was_lifted = true;
	flow_move(flow, &(struct flow_move){.path = TO_SOCKET,
					    .reason = NVME_TCP_UPGRADE_REASON,
					    .is_automatic = true});
	return "its worker does not answer";
}

static const char *settle_on_control_thread(const struct flows_pause *pause, struct flow *flow)
{
	struct nvme_tcp_connection *connection = flow_tcp_connection(flow);

	if (pause->step != HOLDING_ADMIN_QUEUES)
		return NULL;
	if (flow->control_op != FLOW_OP_NONE || connection->has_ended ||
	    connection->is_connected != flow->is_connected)
		return "it is connecting or closing";
	nvme_tcp_connection_hold_input(connection, true);
	if (target_queue_is_at_rest(flow->queue))
		return NULL;
	return target_queue_describe_wait(flow->queue)
		       ?: "a backend is too slow in finishing its I/O";
}

/* One that has yet to authenticate has until the last step to do so. */
static bool must_end(const struct flows_pause *pause, const struct flow *flow)
{
	if (flow->has_ended || flow->must_close || flow->control_op == FLOW_OP_CLOSE ||
	    !flow_is_tcp(flow))
		return true;
	return pause->step == HOLDING_ADMIN_QUEUES && flow->destination == flow->flows->control &&
	       !nvme_tcp_connection_can_be_saved(flow_tcp_connection(flow));
}

static const char *settle(struct flows_pause *pause, struct flow *flow)
{
	if (must_end(pause, flow))
		return await_end(flow);
	return flow->destination == flow->flows->control ? settle_on_control_thread(pause, flow)
							 : settle_io_queue(pause, flow);
}

/* Returns whether the current step is complete. */
static bool take_step(struct flows_pause *pause, bool is_late)
{
	bool is_complete = true;

	list_for_each(struct flow, flow, &pause->flows->all, in_flows) {
		const char *activity = settle(pause, flow);

		is_complete &= !activity;
		if (activity && is_late)
			fail(pause, flow, activity);
	}

	const char *work = target_describe_unfinished_work(pause->flows->target);

	if (work && is_late)
		fail(pause, NULL, work);
	return is_complete && !work;
}

static uint64_t look_period(const struct flows *flows)
{
	const struct admission *admission = &flows->admission;

	return MAX(LOOK_PERIOD, (admission->connected_count + admission->connecting_count) *
					LOOK_PERIOD_PER_FLOW);
}

static void look(struct loop_timer *timer)
{
	loop_stop(&container_of(timer, struct flows_pause, look)->flows->control->loop);
}

/* It looks outside the loop, since the rest of a pass could undo what it has found. */
int flows_pause(struct flows *flows, uint64_t deadline, struct error *error)
{
	struct loop *loop = &flows->control->loop;

	if (!flows->pause) {
		if (!(flows->pause = calloc(1, sizeof(*flows->pause))))
			return error_set(error, -ENOMEM, "out of memory");
		flows->pause->flows = flows;
		loop_timer_init(&flows->pause->look, look);
	}

	struct flows_pause *pause = flows->pause;

	pause->deadline = deadline;
	while (!pause->failure.code) {
		uint64_t now = clock_now();

		if (!take_step(pause, now >= deadline)) {
			loop_timer_set(loop, &pause->look, clock_now() + look_period(flows));
			loop_run(loop);
			loop_timer_cancel(&pause->look);
		} else if (pause->step == HOLDING_ADMIN_QUEUES) {
			pause->has_been_at_rest = true;
			return 0;
		} else {
			pause->step++;
		}
	}
	*error = pause->failure;
	return error->code;
}

bool flows_are_paused(const struct flows *flows)
{
	return flows->pause && flows->pause->has_been_at_rest;
}

void flows_resume(struct flows *flows)
{
	free(flows->pause);
	flows->pause = NULL;
	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (flow->is_parked)
			unpark(flow);
		else if (flow_is_tcp(flow) && flow->destination == flows->control)
			nvme_tcp_connection_hold_input(flow_tcp_connection(flow), false);
	}
}

void flows_lift_again(struct flows *flows)
{
	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (flow->was_lifted && flow_is_live_io(flow)) {
			flows->moved(flow);
			wanted_path_follow(flow, NULL, NULL);
		}
		flow->was_lifted = false;
	}
}
