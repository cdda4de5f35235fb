/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each limit is a calendar that all workers book time in, with one compare-and-swap: a command of
 * N bytes takes N / rate seconds, and may start when its time does. The last BURST of the past may
 * still be booked, which makes up for workers that wake late.
 *
 * Commands that must wait form lanes: one for each queue, namespace and direction, in order. A lane
 * books a TURN's worth at a time, and the next only when that has started. So lanes take turns
 * whichever workers they are on, and a deep queue cannot book a shallow one out. The oldest command
 * of a lane stands for it, and the others are in a ring with it.
 */
#include "nvme/target/rate_limit.h"

#include "nvme/target/fused.h"
#include "nvme/target/io.h"
#include "nvme/target/parking.h"

#define BURST (10 * MILLISECOND)
#define TURN (4 * MILLISECOND) /* longer than a timer is late */

/* Nothing tells a worker of new limits, or that a command will be refused: it looks this often. */
#define LONGEST_SLEEP (50 * MILLISECOND)

void rate_limit_apply(struct namespace_state *state)
{
	struct rate_calendars *calendars = &state->calendars;
	bool is_limited = false;

	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t rate = state->namespace.bdev->rate_limits[kind];

		atomic_store(&calendars->rates[kind], kind == BDEV_LIMIT_IOS ? rate : rate * MIB);
		atomic_store(&calendars->booked_until[kind], 0);
		is_limited |= rate != 0;
	}
	atomic_fetch_add(&calendars->generation, 1);
	namespace_set_gate(state, GATE_RATE_LIMIT, is_limited);
}

void target_set_rate_limits(struct target *target, struct bdev *bdev,
			    const uint64_t limits[BDEV_LIMIT_COUNT])
{
	struct namespace_state *state = namespace_of_bdev(target, bdev);

	/* Clearing the calendars would allow another burst. */
	if (memcmp(bdev->rate_limits, limits, sizeof(bdev->rate_limits)) == 0)
		return;
	memcpy(bdev->rate_limits, limits, sizeof(bdev->rate_limits));
	if (state)
		rate_limit_apply(state);
}

/* The calendars. */

static uint64_t now_on(const struct target_thread *thread)
{
	return *thread->clock.pass_time;
}

/* NULL if the request's namespace is gone. */
static struct rate_calendars *calendars_of(const struct target_request *request)
{
	struct namespace_state *state = request_find_namespace(request);

	return state ? &state->calendars : NULL;
}

static void measure(struct target_request *request)
{
	struct request_turn *turn = &request->turn;
	uint8_t opcode = request->sqe.opcode;
	uint32_t bytes = request->length;
	bool does_both = opcode == nvme_cmd_copy || is_first_half(&request->sqe);

	if (opcode == nvme_cmd_copy)
		bytes = copy_block_count(request) * request->namespace->bdev->block_size;
	turn->bytes_read =
		does_both || opcode == nvme_cmd_read || opcode == nvme_cmd_compare ? bytes : 0;
	turn->bytes_written = does_both || opcode == nvme_cmd_write ? bytes : 0;
}

static uint64_t duration_in(struct rate_calendars *calendars, enum bdev_limit kind,
			    const struct request_turn *turn)
{
	uint64_t rate = atomic_load_explicit(&calendars->rates[kind], memory_order_relaxed);
	const uint64_t units[BDEV_LIMIT_COUNT] = {
		[BDEV_LIMIT_IOS] = 1,
		[BDEV_LIMIT_MIB] = (uint64_t)turn->bytes_read + turn->bytes_written,
		[BDEV_LIMIT_READ_MIB] = turn->bytes_read,
		[BDEV_LIMIT_WRITE_MIB] = turn->bytes_written,
	};

	return rate && units[kind] ? (units[kind] * SECOND - 1) / rate + 1 : 0;
}

/* Sets when the request is due. Returns the longest time that it took in any calendar. */
static uint64_t book(struct rate_calendars *calendars, struct request_turn *turn, uint64_t now)
{
	uint64_t earliest = now - MIN(now, BURST), longest = 0;

	turn->generation = atomic_load(&calendars->generation);
	turn->due = 0;
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t duration = duration_in(calendars, kind, turn), end;

		if (!duration)
			continue;
		end = atomic_load_explicit(&calendars->booked_until[kind], memory_order_relaxed);
		while (!atomic_compare_exchange_weak(&calendars->booked_until[kind], &end,
						     MAX(end, earliest) + duration))
			continue;
		turn->due = MAX(turn->due, end);
		longest = MAX(longest, duration);
	}
	return longest;
}

static bool has_booking(struct rate_calendars *calendars, const struct request_turn *turn)
{
	return turn->due != NEVER && turn->generation == atomic_load(&calendars->generation);
}

/* Else a host that keeps giving up and reconnecting would book ever further ahead. */
static void cancel_booking(struct rate_calendars *calendars, const struct request_turn *turn)
{
	for (unsigned kind = 0; kind < BDEV_LIMIT_COUNT; kind++) {
		uint64_t duration = duration_in(calendars, kind, turn);
		uint64_t end = atomic_load(&calendars->booked_until[kind]);

		while (!atomic_compare_exchange_weak(&calendars->booked_until[kind], &end,
						     end - MIN(end, duration)))
			continue;
	}
}

/* The lanes. */

static struct target_request *next_in_lane(const struct target_request *request)
{
	return container_of(request->waiting.next, struct target_request, waiting);
}

static struct target_request *find_lane(const struct target_request *request)
{
	list_for_each(struct target_request, leader, &request->queue->lanes, turn.in_lanes) {
		if (leader->generation == request->generation &&
		    !leader->turn.bytes_written == !request->turn.bytes_written)
			return leader;
	}
	return NULL;
}

/* If it led the lane, the next takes its place among the lanes. */
static void leave_lane(struct target_request *request)
{
	if (list_is_linked(&request->turn.in_lanes) && list_is_linked(&request->waiting))
		list_append(&request->turn.in_lanes, &next_in_lane(request)->turn.in_lanes);
	list_remove(&request->turn.in_lanes);
	list_remove(&request->waiting);
}

static void book_turn(struct rate_calendars *calendars, struct target_request *leader, uint64_t now)
{
	struct target_request *request = leader;
	uint64_t booked = 0;

	do {
		booked += book(calendars, &request->turn, now);
		request = next_in_lane(request);
	} while (booked < TURN && request != leader);
}

/* When the lane's leader may go. */
static uint64_t lane_due(struct target_request *leader, uint64_t now)
{
	struct rate_calendars *calendars = calendars_of(leader);

	if (!calendars)
		return 0; /* to fail */
	if (!has_booking(calendars, &leader->turn))
		book_turn(calendars, leader, now);
	return leader->turn.due;
}

void thread_wake_by(struct target_thread *thread, uint64_t deadline)
{
	deadline = MIN(deadline, now_on(thread) + LONGEST_SLEEP);
	if (deadline >= thread->alarm_at)
		return;
	thread->alarm_at = deadline;
	thread->set_alarm(thread->alarm_context, deadline);
}

/* Flush, and commands that fence a host off, say. */
static bool is_exempt(const struct target_request *request)
{
	uint8_t opcode = request->sqe.opcode;

	return opcode != nvme_cmd_read && opcode != nvme_cmd_compare &&
	       !(io_command_effects(opcode) & NVME_CMD_EFFECTS_LBCC);
}

bool rate_limit_holds(struct target_request *request, request_resume_t *resume)
{
	struct target_queue *queue = request->queue;
	uint64_t now = now_on(queue->thread);

	if (is_exempt(request)) {
		request->is_rate_limited = false;
		return false;
	}
	measure(request);
	request->turn.due = NEVER;
	list_init(&request->turn.in_lanes);
	list_init(&request->waiting);

	struct target_request *leader = find_lane(request);

	if (leader) {
		list_append(&leader->waiting, &request->waiting);
	} else if (lane_due(request, now) > now) {
		list_append(&queue->lanes, &request->turn.in_lanes);
		thread_wake_by(queue->thread, request->turn.due);
	} else {
		request->is_rate_limited = false;
		return false;
	}
	request_park(request, resume);
	return true;
}

bool target_request_defer_limited(struct target_request *request, request_resume_t *resume)
{
	if (is_second_half(&request->sqe))
		return fused_follow(request, resume);
	/* What a Copy costs is in its data. One that is wrong fails when it runs. */
	if (io_check(request) || (request->sqe.opcode == nvme_cmd_copy &&
				  (!request->data || copy_check_ranges(request))))
		return false;
	return rate_limit_holds(request, resume);
}

void rate_limit_withdraw(struct target_request *request)
{
	struct rate_calendars *calendars = calendars_of(request);

	if (calendars && has_booking(calendars, &request->turn))
		cancel_booking(calendars, &request->turn);
	leave_lane(request);
}

/* One command at a time, since releasing one can do anything to its queue. */
static void serve_queue(struct target_queue *queue, uint64_t now)
{
	struct list unserved;

	list_init(&unserved);
	list_move_all(&unserved, &queue->lanes);
	while (!list_is_empty(&unserved)) {
		struct target_request *leader =
			list_first(&unserved, struct target_request, turn.in_lanes);
		nvme_status_t refusal = io_check(leader);

		/* At once: its host may have another path to try, and others can use the turn. */
		if (refusal) {
			rate_limit_withdraw(leader);
			request_release(leader, refusal);
			continue;
		}
		if (lane_due(leader, now) <= now) {
			leave_lane(leader);
			request_release(leader, NVME_SC_SUCCESS);
			continue;
		}
		list_remove(&leader->turn.in_lanes);
		list_append(&queue->lanes, &leader->turn.in_lanes);
		thread_wake_by(queue->thread, leader->turn.due);
	}
}

void target_thread_wake(struct target_thread *thread)
{
	struct list queues;

	thread->alarm_at = NEVER;
	list_init(&queues);
	list_move_all(&queues, &thread->queues_with_parked);
	while (!list_is_empty(&queues)) {
		struct target_queue *queue = list_first(&queues, struct target_queue, in_parking);

		list_remove(&queue->in_parking);
		list_append(&thread->queues_with_parked, &queue->in_parking);
		queue_take_reference(queue);
		serve_queue(queue, now_on(thread));
		queue_drop_reference(queue);
	}
}

void target_thread_set_alarm(struct target_thread *thread,
			     void (*set_alarm)(void *context, uint64_t deadline), void *context)
{
	thread->set_alarm = set_alarm;
	thread->alarm_context = context;
	thread->alarm_at = NEVER;
}
