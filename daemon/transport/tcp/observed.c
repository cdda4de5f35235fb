/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/tcp/observed.h"

#include "daemon/net/stream/backlog.h"
#include "daemon/transport/timing.h"
#include "nvme/support/cache_lines.h"

#include <stdlib.h>

/* Between these, the stream is looked at after an eighth of the oldest answer's age. */
#define SHORTEST_PERIOD (5 * MILLISECOND)
#define LONGEST_PERIOD (100 * MILLISECOND)
#define AGE_PER_PERIOD 8

struct answer {
	struct command_record record; /* as of `queued_at` */
	uint64_t end;		      /* its position in the stream */
	uint64_t queued_at;
	uint64_t held_until;  /* the last time at which the network is known to have held it */
	uint64_t seen_at;     /* when it was last seen unacknowledged, or 0 */
	uint64_t retransmits; /* the stream's, when it was first seen so */
};

/* A ring. A host has no more commands under way than it holds, so older answers have arrived. */
struct observed_answers {
	struct nvme_tcp_connection *connection;
	struct loop_timer timer;
	uint32_t first; /* it runs freely, and is masked on use */
	uint32_t count, capacity;
	struct answer ring[];
};

static struct answer *answer_at(struct observed_answers *answers, uint32_t index)
{
	return &answers->ring[(answers->first + index) & (answers->capacity - 1)];
}

static struct command_record record_of_answer(const struct answer *answer,
					      enum command_outcome outcome)
{
	struct command_record record = answer->record;

	record.waited[WAIT_NETWORK] += time_since(answer->queued_at, answer->held_until);
	record.outcome = outcome;
	return record;
}

static void report_oldest(struct observed_answers *answers, enum command_outcome outcome)
{
	const struct command_record record = record_of_answer(answer_at(answers, 0), outcome);

	worker_report_command(answers->connection->stream.worker, &answers->connection->queue,
			      &record);
	answers->first++;
	answers->count--;
}

/* As of the last review. */
static bool is_held(const struct answer *answer)
{
	return answer->held_until && answer->held_until == answer->seen_at;
}

/* Reports the answers that have been acknowledged. Returns how far the stream has been sent. */
static uint64_t review(struct observed_answers *answers)
{
	const struct stream *stream = &answers->connection->stream;
	const struct stream_backlog backlog = stream_read_backlog(stream);
	uint64_t now = stream->worker->loop.now;

	for (uint32_t i = 0; i < answers->count; i++) {
		struct answer *answer = answer_at(answers, i);

		if (answer->queued_at >= now) /* it will be sent at the end of this pass */
			break;
		if (answer->end > backlog.acknowledged) {
			if (!answer->seen_at)
				answer->retransmits = backlog.retransmits;
			answer->seen_at = now;
		}
		if (answer->seen_at &&
		    (answer->end > backlog.sent || answer->retransmits != backlog.retransmits))
			answer->held_until = answer->seen_at;
	}
	while (answers->count && answer_at(answers, 0)->end <= backlog.acknowledged)
		report_oldest(answers, COMMAND_ANSWERED);
	return backlog.sent;
}

static void review_later(struct observed_answers *answers)
{
	struct loop *loop = &answers->connection->stream.worker->loop;
	uint64_t period = time_since(answer_at(answers, 0)->queued_at, loop->now) / AGE_PER_PERIOD;

	loop_timer_set(loop, &answers->timer,
		       loop->now + MIN(MAX(period, SHORTEST_PERIOD), LONGEST_PERIOD));
}

static void forget_answers(struct nvme_tcp_connection *connection)
{
	loop_timer_cancel(&connection->observed->timer);
	free(connection->observed);
	connection->observed = NULL;
}

static void review_in_time(struct loop_timer *timer)
{
	struct observed_answers *answers = container_of(timer, struct observed_answers, timer);
	struct nvme_tcp_connection *connection = answers->connection;

	review(answers);
	if (!worker_observes(connection->stream.worker, &connection->queue))
		forget_answers(connection);
	else if (answers->count)
		review_later(answers);
}

static struct observed_answers *create_answers(struct nvme_tcp_connection *connection)
{
	uint32_t capacity = round_up_to_power_of_two(connection->queue.entries);
	struct observed_answers *answers =
		cache_lines_alloc(sizeof(*answers) + capacity * sizeof(struct answer));

	if (!answers)
		return NULL;
	*answers = (struct observed_answers){.connection = connection, .capacity = capacity};
	loop_timer_init(&answers->timer, review_in_time);
	return answers;
}

static enum command_path path_of(const struct nvme_tcp_connection *connection)
{
	return connection->stream.lifted ? COMMAND_ON_XDP : COMMAND_ON_SOCKET;
}

static struct command_record record_of_request(const struct nvme_tcp_connection *connection,
					       const struct nvme_tcp_request *request,
					       enum command_outcome outcome, uint64_t now)
{
	enum request_stage stage = request->state == REQUEST_AWAITS_CAPSULE    ? STAGE_CAPSULE
				   : request->state == REQUEST_AWAITS_H2C_DATA ? STAGE_FETCH
									       : STAGE_TARGET;
	struct command_record record = transport_request_record(&request->base, stage, now);

	record.path = path_of(connection);
	record.outcome = outcome;
	return record;
}

/* What is yet to be sealed counts without its records' overhead, which is near enough. */
static uint64_t end_of_answers(const struct nvme_tcp_connection *connection)
{
	return send_queue_end(&connection->stream.sends) + nvme_tcp_unsealed_length(connection);
}

void nvme_tcp_observe_answer(struct nvme_tcp_connection *connection,
			     const struct nvme_tcp_request *request)
{
	struct worker *worker = connection->stream.worker;

	if (!transport_request_is_io(&request->base) ||
	    !worker_observes(worker, &connection->queue))
		return;

	uint64_t now = clock_now();
	const struct command_record record =
		record_of_request(connection, request, COMMAND_ANSWERED, now);
	struct observed_answers *answers = connection->observed ?: create_answers(connection);

	if (!answers) {
		worker_report_command(worker, &connection->queue, &record);
		return;
	}
	connection->observed = answers;
	if (answers->count == answers->capacity)
		report_oldest(answers, COMMAND_ANSWERED);
	*answer_at(answers, answers->count++) = (struct answer){
		.record = record, .end = end_of_answers(connection), .queued_at = now};
	if (answers->count == 1)
		review_later(answers);
}

void nvme_tcp_observe_drop(struct nvme_tcp_connection *connection,
			   const struct nvme_tcp_request *request)
{
	if (!transport_request_is_io(&request->base))
		return;

	const struct command_record record =
		record_of_request(connection, request, COMMAND_UNANSWERED, clock_now());

	worker_report_command(connection->stream.worker, &connection->queue, &record);
}

void nvme_tcp_observe_in_progress(struct buffer_queue *buffers, struct command_observer *observer)
{
	struct nvme_tcp_connection *connection =
		container_of(buffers, struct nvme_tcp_connection, buffers);
	uint64_t now = connection->stream.worker->loop.now;
	struct command_record record;

	for (uint32_t i = 0; connection->observed && i < connection->observed->count; i++) {
		const struct answer *answer = answer_at(connection->observed, i);

		/* One that nothing holds up has arrived, for all that is known. */
		record = record_of_answer(answer,
					  is_held(answer) ? COMMAND_IN_PROGRESS : COMMAND_ANSWERED);
		observer->observe(observer, &connection->queue, &record);
	}
	for (uint32_t i = 0; i < connection->requests_set_up; i++) {
		const struct nvme_tcp_request *request = &connection->requests[i];

		if (request->state == REQUEST_FREE || !transport_request_is_io(&request->base))
			continue;
		record = record_of_request(connection, request, COMMAND_IN_PROGRESS, now);
		observer->observe(observer, &connection->queue, &record);
	}
	if (connection->receiver.state == RECEIVE_BLOCKED &&
	    connection->receiver.header.common.type == PDU_COMMAND)
		transport_report_unadmitted(
			observer, &connection->queue, &connection->receiver.header.command.sqe,
			buffers->input_is_blocked.started_at, path_of(connection));
}

void nvme_tcp_observe_leave(struct nvme_tcp_connection *connection)
{
	if (connection->observed)
		loop_timer_cancel(&connection->observed->timer);
}

void nvme_tcp_observe_join(struct nvme_tcp_connection *connection)
{
	if (connection->observed && connection->observed->count)
		review_later(connection->observed);
}

void nvme_tcp_observe_park(struct nvme_tcp_connection *connection)
{
	while (connection->observed && connection->observed->count)
		report_oldest(connection->observed, COMMAND_ANSWERED);
}

void nvme_tcp_observe_end(struct nvme_tcp_connection *connection)
{
	struct observed_answers *answers = connection->observed;

	if (!answers)
		return;

	uint64_t sent = review(answers);

	while (answers->count)
		report_oldest(answers, answer_at(answers, 0)->end <= sent ? COMMAND_ANSWERED
									  : COMMAND_UNANSWERED);
	forget_answers(connection);
}
