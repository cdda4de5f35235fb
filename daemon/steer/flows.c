/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/steer/flows.h"

#include "daemon/worker/heap_trim.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#define CONNECT_TIMEOUT (30 * SECOND)
#define SHUTDOWN_LINGER (20 * MILLISECOND)

/* The tree's keys are the flows' `id` fields. */
static int compare_ids(const void *left, const void *right)
{
	uint64_t one = *(const uint64_t *)left, other = *(const uint64_t *)right;

	return (one > other) - (one < other);
}

struct flow *flows_find(const struct flows *flows, uint64_t id)
{
	uint64_t **found = tfind(&id, &flows->by_id, compare_ids);

	return found ? container_of(*found, struct flow, id) : NULL;
}

void flow_set_destination(struct flow *flow, struct worker *worker)
{
	if (!flow->has_ended) {
		flow->flows->bound_for[flow->destination->index]--;
		flow->flows->bound_for[worker->index]++;
	}
	flow->destination = worker;
}

static void conclude_move(uint64_t id, const struct flow_move *move, const char *obstacle)
{
	struct error error;

	if (obstacle)
		error_set(&error, -EOPNOTSUPP, "flow %" PRIu64 " stays where it is: %s", id,
			  obstacle);
	if (move->done)
		move->done(move->context, obstacle ? &error : NULL);
}

static void conclude_first_move(struct flow *flow, const char *obstacle)
{
	struct flow_move *move =
		container_of(list_take_first(&flow->moves), struct flow_move, in_flow);

	if (!obstacle && move->worker)
		flow->placed_by = move->placed_by;
	if (!obstacle && move->path != KEEP_PATH && !move->is_automatic)
		flow->moved_to = move->path == TO_SOCKET ? PATH_WISH_SOCKET : PATH_WISH_XDP;
	if (!obstacle && move->ends_wish)
		flow->moved_to = PATH_WISH_AUTO;
	if (list_is_empty(&flow->moves))
		flow_set_destination(flow, flow->worker);
	conclude_move(flow->id, move, obstacle);
	free(move);
}

/* Returns NULL, or why the move cannot be made. */
static const char *start_first_move(struct flow *flow)
{
	const struct flow_move *move = list_first(&flow->moves, struct flow_move, in_flow);

	if (flow->has_ended || flow->must_close)
		return "the connection is closing";

	const char *obstacle =
		flow->operations->immovable_reason ?: flow->operations->post_move(flow, move);

	if (!obstacle)
		flow->control_op = FLOW_OP_MOVE;
	return obstacle;
}

static uint64_t linger_for(const struct flow *flow)
{
	if (flow->is_evicted)
		return 0;
	return flow->flows->is_closing ? SHUTDOWN_LINGER : NVME_TCP_CLOSE_LINGER;
}

static void start_next_op(struct flow *flow)
{
	while (flow->control_op == FLOW_OP_NONE && !list_is_empty(&flow->moves)) {
		const char *obstacle = start_first_move(flow);

		if (obstacle)
			conclude_first_move(flow, obstacle);
	}
	if (flow->control_op != FLOW_OP_NONE || !flow->must_close || flow->has_finished)
		return;
	flow->must_close = false;
	flow->control_op = FLOW_OP_CLOSE;
	flow->operations->post_close(flow, linger_for(flow));
}

static void free_if_unused(struct flow *flow)
{
	struct flows *flows = flow->flows;

	if (!flow->has_finished || flow->control_op != FLOW_OP_NONE)
		return;
	list_remove(&flow->in_flows);
	tdelete(&flow->id, &flows->by_id, compare_ids);
	admission_remove(&flows->admission, flow);
	flow->operations->free(flow);
	heap_trim_soon(&flows->control->loop, &flows->trim);
	if (flows->is_closing && list_is_empty(&flows->all))
		loop_stop(&flows->control->loop);
}

void flow_move(struct flow *flow, const struct flow_move *move)
{
	struct flow_move *queued = malloc(sizeof(*queued));

	if (!queued) {
		conclude_move(flow->id, move, "out of memory");
		return;
	}
	*queued = *move;
	list_append(&flow->moves, &queued->in_flow);
	if (move->worker)
		flow_set_destination(flow, move->worker);
	start_next_op(flow);
}

void flow_close(struct flow *flow)
{
	flow->must_close = true;
	start_next_op(flow);
}

void flow_note_connected(struct flow *flow)
{
	flow->is_connected = true;
	admission_note_connected(&flow->flows->admission, flow);
	flow->flows->admin_queues_so_far += !flow->queue->qid;
	loop_timer_cancel(&flow->connect_timer);
}

void flow_note_ended(struct flow *flow)
{
	flow->flows->bound_for[flow->destination->index] -= !flow->has_ended;
	flow->has_ended = true;
	loop_timer_cancel(&flow->connect_timer);
	flow->flows->ended(flow);
	target_queue_detach(flow->queue);
}

void flow_note_finished(struct flow *flow)
{
	flow->has_finished = true;
	free_if_unused(flow);
}

void flow_note_op_done(struct flow *flow, const char *failure)
{
	if (flow->control_op == FLOW_OP_MOVE)
		conclude_first_move(flow, failure);
	flow->control_op = FLOW_OP_NONE;
	start_next_op(flow);
	free_if_unused(flow);
}

static void give_up_on_connect(struct loop_timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, connect_timer);
	struct loop *loop = &flow->flows->control->loop;

	if (flow->flows->pauses.heard_until < flow->accepted_at + CONNECT_TIMEOUT) {
		loop_timer_set(loop, timer, loop->now + TARGET_TICK_MS * MILLISECOND);
		return;
	}
	log_warning("%s: closing the connection: no Connect succeeded in %" PRIu64 " seconds",
		    flow->peer, CONNECT_TIMEOUT / SECOND);
	flow_close(flow);
}

void flows_add(struct flows *flows, struct flow *flow)
{
	struct loop *loop = &flows->control->loop;

	flow_key_from_endpoints(&flow->key, flow->endpoints);
	flow->flows = flows;
	flow->id = flow->queue->flow_id = ++flows->last_id;
	flow->worker = flow->destination = flows->control;
	flows->bound_for[flows->control->index]++;
	if (!tsearch(&flow->id, &flows->by_id, compare_ids))
		log_warning("%s: out of memory: the flow cannot be moved by its id", flow->peer);
	list_init(&flow->moves);
	list_append(&flows->all, &flow->in_flows);
	admission_add(&flows->admission, flow, loop->now);
	loop_timer_init(&flow->connect_timer, give_up_on_connect);
	loop_timer_set(loop, &flow->connect_timer, loop->now + CONNECT_TIMEOUT);
}

void flows_close_all(struct flows *flows)
{
	flows->is_closing = true;
	list_for_each(struct flow, flow, &flows->all, in_flows)
		flow_close(flow);
	while (!list_is_empty(&flows->all))
		loop_run(&flows->control->loop);
	loop_timer_cancel(&flows->trim);
}
