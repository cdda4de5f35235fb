/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/tcp_link.h"

#include "daemon/net/engine/checksum.h"

#include <inttypes.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define PATTERN_PERIOD 65521 /* a prime, so that no misplaced segment matches */
#define MAX_PIECE MIB
#define MAX_CHUNKS 64
#define SINK_SIZE (64 * KIB)
#define TIMER_SLACK (50 * MICROSECOND)
#define TIME_LIMIT (3600 * SECOND)

#define require(link, condition)                                                                   \
	do {                                                                                       \
		if (!(condition))                                                                  \
			fail_msg("seed %" PRIu64 ": %s", (link)->plan->seed, #condition);          \
	} while (0)

struct frame {
	struct frame *next;
	uint64_t arrives_at;
	uint32_t length;
	uint8_t bytes[];
};

struct side {
	struct link *link;
	struct side *peer;
	struct tcp_engine engine;
	struct frame_template template;
	struct stream_reader reader;
	uint8_t *buffer, *sink;
	uint32_t total, queued, acknowledged, received;
	uint32_t window_end; /* the furthest that it has advertised */
	bool is_closed, is_draining;
	uint64_t resume_at, stalled_until;
	uint64_t wire_free_at;
	struct frame *inbox, *inbox_last; /* by time of arrival */
};

struct link {
	const struct tcp_link_plan *plan;
	struct tcp_link_result result;
	uint64_t random, started_at, now;
	struct side sides[2];
};

uint64_t tcp_link_random(uint64_t *state, uint64_t bound)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return ((*state ^ *state >> 29) * 0xbf58476d1ce4e5b9ULL >> 16) % bound;
}

static uint64_t below(struct link *link, uint64_t bound)
{
	return tcp_link_random(&link->random, bound);
}

/* A number below `bound`, spread evenly over binary orders of magnitude. */
static uint64_t of_any_scale(struct link *link, uint64_t bound, unsigned orders)
{
	return below(link, bound >> below(link, orders));
}

/* A little short of zero or of the change of sign. */
static uint32_t near_a_wrap(struct link *link, uint32_t reach)
{
	uint32_t wrap = below(link, 2) << 31;

	return wrap - below(link, reach);
}

static bool happens(struct link *link, unsigned chance)
{
	return chance && below(link, 1000) < chance;
}

/* The stream from `position` on, for at least PATTERN_PERIOD bytes. */
static const uint8_t *stream_at(uint32_t position)
{
	static uint8_t pattern[2 * PATTERN_PERIOD];
	static uint64_t random;

	if (!random) {
		for (size_t i = 0; i < PATTERN_PERIOD; i++)
			pattern[i] = pattern[PATTERN_PERIOD + i] = tcp_link_random(&random, 256);
	}
	return pattern + position % PATTERN_PERIOD;
}

static void check_received(struct side *side, const uint8_t *bytes, size_t length)
{
	struct link *link = side->link;

	require(link, length <= side->peer->queued - side->received);
	for (size_t piece; (piece = MIN(length, PATTERN_PERIOD)); length -= piece) {
		require(link, memcmp(bytes, stream_at(side->received), piece) == 0);
		side->received += piece;
		bytes += piece;
		link->result.duration = link->now - link->started_at;
	}
	/* The sink ends where its allocation does, so that ASan sees an overrun. */
	side->reader.sink_room = happens(link, 500) ? of_any_scale(link, SINK_SIZE, 6) : 0;
	side->reader.sink = side->sink + SINK_SIZE - side->reader.sink_room;
}

static size_t take(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	struct side *side = container_of(reader, struct side, reader);
	struct link *link = side->link;

	require(link, length && side->resume_at == NEVER);
	if (!side->is_draining && happens(link, link->plan->pausing)) {
		length = below(link, length);
		side->resume_at = link->now + of_any_scale(link, 2 * SECOND, 16);
	}
	check_received(side, bytes, length);
	return length;
}

static void sink_filled(struct stream_reader *reader, size_t length)
{
	struct side *side = container_of(reader, struct side, reader);

	require(side->link, length <= reader->sink_room && side->resume_at == NEVER);
	check_received(side, reader->sink, length);
}

static void post(struct side *to, const uint8_t *bytes, uint32_t length, uint64_t arrives_at)
{
	struct link *link = to->link;
	struct frame *frame = malloc(sizeof(*frame) + length), **place = &to->inbox;

	if (!frame)
		abort();
	if (happens(link, link->plan->reordering))
		arrives_at += below(link, link->plan->reorder_delay);
	frame->arrives_at = arrives_at;
	frame->length = length;
	memcpy(frame->bytes, bytes, length);
	if (happens(link, link->plan->corruption))
		frame->bytes[below(link, length)] ^= 1 << below(link, 8);

	if (to->inbox && to->inbox_last->arrives_at <= arrives_at)
		place = &to->inbox_last->next;
	while (*place && (*place)->arrives_at <= arrives_at)
		place = &(*place)->next;
	frame->next = *place;
	*place = frame;
	if (!frame->next)
		to->inbox_last = frame;
}

static void send_frame(struct side *side, struct segment_header *header, uint32_t position,
		       uint32_t length)
{
	static uint8_t bytes[FRAME_MAX_HEADER_SIZE + FRAME_MAX_SUPER_PAYLOAD];
	struct link *link = side->link;
	const struct tcp_link_plan *plan = link->plan;
	uint64_t leaves_at = MAX(link->now, side->wire_free_at);

	if (header->ecn && plan->mark_queueing && leaves_at - link->now > plan->mark_queueing)
		header->ecn = IPTOS_ECN_CE;

	uint32_t size = frame_build_headers(&side->template, header, length, bytes);
	struct checksum checksum = {0};

	checksum_add_copying(&checksum, bytes + size, stream_at(position), length);
	frame_finish_checksum(bytes + side->template.tcp_offset, checksum.sum);
	for (size += length; size < ETH_ZLEN; size++)
		bytes[size] = below(link, 256);

	if (side == link->sides) {
		link->result.total_queueing += leaves_at - link->now;
		link->result.frames++;
	}
	link->result.payload_sent += length;
	if (happens(link, plan->loss) ||
	    (plan->max_queueing && leaves_at - link->now > plan->max_queueing)) {
		link->result.payload_dropped += length;
		return;
	}

	bool is_slow = leaves_at - link->started_at < plan->slow_time;

	side->wire_free_at = leaves_at + size * (is_slow ? plan->slow_byte_time : plan->byte_time);
	post(side->peer, bytes, size, side->wire_free_at + plan->delay);
	if (happens(link, plan->duplication))
		post(side->peer, bytes, size, side->wire_free_at + plan->delay);
}

static void check_output(struct side *side, const struct tcp_output *output)
{
	const struct segment_header *header = &output->header;
	struct link *link = side->link;
	const struct tcp_link_plan *plan = link->plan;
	uint32_t window_end = header->ack + ((uint32_t)header->window << plan->scale);

	require(link, output->offset + output->length <= side->queued - side->acknowledged);
	require(link, output->segment_size + segment_options_size(header) == plan->mss);
	require(link, output->length <= (plan->super_frames ? FRAME_MAX_SUPER_PAYLOAD
							    : output->segment_size));
	require(link, !output->length ||
			      !seq_after(header->seq + output->length, side->peer->window_end));
	require(link, seq_distance(window_end, side->window_end) >> plan->scale == 0);
	require(link, plan->ecn || !(header->ecn || (header->flags & (TCP_ECE | TCP_CWR))));
	require(link, !(header->flags & TCP_CWR) || output->length <= output->segment_size);
	side->window_end = seq_max(side->window_end, window_end);
	link->result.bare_acks += !output->length;
	link->result.zero_windows += !header->window;
}

/* Cuts a super-frame as a NIC would. */
static void transmit(struct side *side, const struct tcp_output *output)
{
	struct link *link = side->link;
	uint32_t step = happens(link, link->plan->keep_whole) ? MAX_PIECE : output->segment_size;
	uint32_t done = 0;

	check_output(side, output);
	do {
		struct segment_header header = output->header;
		uint32_t length = MIN(step, output->length - done);

		header.seq += done;
		if (done + length < output->length)
			header.flags &= ~(TH_FIN | TH_PUSH);
		send_frame(side, &header, side->acknowledged + output->offset + done, length);
		done += length;
	} while (done < output->length);
}

static void receive(struct side *side, struct frame *frame)
{
	struct link *link = side->link;
	struct iovec chunks[MAX_CHUNKS];
	struct segment segment;
	unsigned count = 0;

	for (size_t at = 0; at < frame->length; at += chunks[count++].iov_len) {
		size_t length = (count ? 0 : FRAME_MAX_HEADER_SIZE) + below(link, 4096);

		if (count == MAX_CHUNKS - 1)
			length = frame->length;
		chunks[count] = (struct iovec){frame->bytes + at, MIN(length, frame->length - at)};
	}
	if (frame_parse(chunks, count, false, &segment))
		tcp_engine_input(&side->engine, &segment, &side->reader, link->now);
	else
		require(link, link->plan->corruption);
}

static void resume(struct side *side)
{
	side->resume_at = NEVER;
	tcp_engine_resume(&side->engine, &side->reader);
}

static void import(struct side *side, const struct tcp_saved_state *saved)
{
	struct link *link = side->link;

	memset(side->buffer, 0, link->plan->buffer_size);
	tcp_engine_import(&side->engine, saved, side->buffer, link->plan->buffer_size,
			  &link->result.counters, link->now);
}

static void move(struct side *side)
{
	struct tcp_saved_state saved;

	side->is_draining = true;
	resume(side);
	side->is_draining = false;
	tcp_engine_export(&side->engine, &saved, side->link->now);
	import(side, &saved);
	tcp_engine_queue(&side->engine, side->queued - side->acknowledged -
						(saved.send_next - saved.send_unacknowledged));
	side->link->result.moves++;
}

static void write_more(struct side *side)
{
	struct link *link = side->link;
	uint32_t round = link->plan->round_size, limit = side->total;

	if (round)
		limit = MIN(limit, (side->received / round + (side == link->sides)) * round);

	uint32_t length = limit - side->queued;

	if (link->plan->trickles) {
		uint32_t piece = 1 + of_any_scale(link, MAX_PIECE, 20);

		length = MIN(length, piece);
	}
	tcp_engine_queue(&side->engine, length);
	side->queued += length;
	/* Closing late leaves room for moves; closing early puts the FIN among the losses. */
	if (side->queued == side->total && !side->is_closed &&
	    (!link->plan->moving || side->received == side->peer->total)) {
		tcp_engine_close(&side->engine);
		side->is_closed = true;
	}
}

static void serve(struct side *side)
{
	struct link *link = side->link;
	const struct tcp_link_plan *plan = link->plan;
	uint32_t max_length = plan->super_frames ? FRAME_MAX_SUPER_PAYLOAD : 0;
	struct tcp_output output;

	while (side->inbox && side->inbox->arrives_at <= link->now) {
		struct frame *frame = side->inbox;

		side->inbox = frame->next;
		receive(side, frame);
		free(frame);
	}
	side->acknowledged += tcp_engine_take_acknowledged(&side->engine);
	if (side->resume_at <= link->now)
		resume(side);
	if (happens(link, plan->moving) && tcp_engine_can_export(&side->engine))
		move(side);
	write_more(side);
	while (tcp_engine_output(&side->engine, max_length, link->now, &output))
		transmit(side, &output);
	require(link, tcp_engine_deadline(&side->engine) > link->now);
	require(link, tcp_engine_state(&side->engine) <= TCP_STATE_CLOSED);
	if (tcp_engine_state(&side->engine) != TCP_STATE_OPEN)
		require(link, side->received == side->peer->total);
	if (happens(link, plan->stalling))
		side->stalled_until = link->now + below(link, 8 * MILLISECOND);
}

static uint64_t next_event(const struct side *side)
{
	uint64_t at = tcp_engine_deadline(&side->engine);

	if (at != NEVER)
		at = roundup(at, TIMER_SLACK);
	at = MIN(at, side->resume_at);
	if (side->inbox)
		at = MIN(at, side->inbox->arrives_at);
	return MAX(at, side->stalled_until);
}

static void init_template(struct side *side, unsigned index)
{
	const struct tcp_link_plan *plan = side->link->plan;
	struct flow_key key = {.local_port = 4420 + index, .peer_port = 4421 - index};
	struct frame_route route = {
		.vlan_count = plan->vlan_count,
		.vlans = {{ETH_P_8021AD, 7}, {ETH_P_8021Q, 8}},
		.hop_limit = 64,
	};
	const uint8_t ipv4[16] = {[10] = 0xff, 0xff, 192, 0, 2}, ipv6[16] = {0x20, 1, 0xd, 0xb8};

	memcpy(key.local_address, plan->ipv6 ? ipv6 : ipv4, sizeof(key.local_address));
	memcpy(key.peer_address, key.local_address, sizeof(key.peer_address));
	key.local_address[15] = 1 + index;
	key.peer_address[15] = 2 - index;
	frame_template_init(&side->template, &key, &route);
}

static void init_side(struct link *link, unsigned index, const uint32_t first_seqs[2])
{
	const struct tcp_link_plan *plan = link->plan;
	struct side *side = &link->sides[index];
	uint32_t window = MIN(plan->buffer_size, UINT16_MAX);
	struct tcp_saved_state saved = {
		.send_unacknowledged = first_seqs[index],
		.send_next = first_seqs[index],
		.send_window = window,
		.send_window_seq = first_seqs[!index],
		.receive_next = first_seqs[!index],
		.receive_window = window,
		.mss = plan->mss,
		.send_scale = plan->scale,
		.receive_scale = plan->scale,
		.has_sack = plan->sack,
		.has_timestamps = plan->timestamps,
		.timestamp = near_a_wrap(link, 20),
		.smoothed_rtt_us = 2 * plan->delay / MICROSECOND,
		.congestion_window = 10,
		.congestion_control = plan->control,
		.has_ecn = plan->ecn,
		.metrics.rto_min_us = plan->rto_min_us,
	};

	*side = (struct side){
		.link = link,
		.peer = &link->sides[!index],
		.reader = {.take = take, .sink_filled = sink_filled},
		.buffer = malloc(plan->buffer_size),
		.sink = malloc(SINK_SIZE),
		.total = plan->bytes[index],
		.window_end = first_seqs[!index] + window,
		.resume_at = NEVER,
	};
	init_template(side, index);
	import(side, &saved);
}

static void finish_side(struct side *side)
{
	require(side->link, tcp_engine_state(&side->engine) == TCP_STATE_CLOSED);
	require(side->link, side->acknowledged == side->total);
	require(side->link, tcp_engine_buffer_is_empty(&side->engine));
	free(side->buffer);
	free(side->sink);
}

struct tcp_link_result tcp_link_transfer(const struct tcp_link_plan *plan)
{
	struct link link = {.plan = plan, .random = plan->seed};
	uint32_t first_seqs[2];

	link.now = link.started_at = SECOND + below(&link, 100000 * SECOND);
	for (unsigned i = 0; i < 2; i++)
		first_seqs[i] = near_a_wrap(&link, plan->bytes[i] + 1);
	for (unsigned i = 0; i < 2; i++)
		init_side(&link, i, first_seqs);
	for (unsigned i = 0; i < 2; i++)
		serve(&link.sides[i]);
	for (;;) {
		uint64_t events[2] = {next_event(&link.sides[0]), next_event(&link.sides[1])};
		unsigned first = events[1] < events[0];

		if (events[first] == NEVER)
			break;
		link.now = MAX(link.now, events[first]);
		require(&link, link.now - link.started_at < TIME_LIMIT);
		serve(&link.sides[first]);
	}
	for (unsigned i = 0; i < 2; i++)
		finish_side(&link.sides[i]);
	return link.result;
}
