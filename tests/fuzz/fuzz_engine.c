/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The TCP engine and the frame parser, against a peer that may say anything.
 *
 * The reader gets the stream in order; nothing is acknowledged that was not sent; only what is
 * queued goes out; ECN's bits are only where they belong; the deadline is never left in the past;
 * and once the peer behaves, both streams come to their ends.
 */
#include "daemon/net/engine/checksum.h"
#include "tests/fuzz/support/input.h"
#include "tests/unit/support/tcp_script.h"

#include <stdlib.h>

#define MAX_STREAM MIB /* in each direction */
#define MAX_SEGMENT 9000
#define MAX_ROUNDS 100000
#define CHUNKS 3

/* Positions count from the start of each stream. */
static struct {
	uint32_t queued, sent, acknowledged; /* ours */
	uint32_t peer_next, peer_highest, contiguous, ack;
	uint32_t timestamp, echo;
	bool has_ecn, is_dctcp, has_had_mark;
	bool has_closed, peer_may_have_closed, has_had_noise;
	uint8_t *sink;
} run;

static uint8_t has_arrived[2 * MAX_STREAM];

static void note_acknowledged(void)
{
	run.acknowledged += tcp_engine_take_acknowledged(&script.engine);
	assert_true(run.acknowledged <= run.sent + run.has_closed);
	assert_true(script.received <= run.contiguous);
}

static void check_ecn(const struct tcp_output *output)
{
	const struct segment_header *header = &output->header;
	bool has_new_data = output->length && header->seq == run.sent;
	bool is_capable = run.has_ecn && (has_new_data || run.is_dctcp);

	assert_int_equal(header->ecn, is_capable ? IPTOS_ECN_ECT0 : IPTOS_ECN_NOT_ECT);
	if (header->flags & TCP_CWR)
		assert_true(run.has_ecn && has_new_data && output->length <= output->segment_size);
	if (header->flags & TCP_ECE)
		assert_true(run.has_ecn && run.has_had_mark);
	assert_true(script.engine.ecn.alpha >= 0 && script.engine.ecn.alpha <= 1);
	assert_in_range(script.engine.sender.congestion.window, 1, CONGESTION_MAX_WINDOW);
}

static void check_output(const struct tcp_output *output)
{
	const struct segment_header *header = &output->header;

	assert_in_range(header->ack, run.ack, run.contiguous + run.peer_may_have_closed);
	check_ecn(output);
	run.ack = header->ack;
	run.echo = header->timestamp;
	assert_true(segment_options_size(header) <= 40);
	for (unsigned i = 0; i < header->sack_count; i++) {
		const struct sack_block *block = &header->sacks[i];

		assert_true(seq_before(block->start, block->end));
		/* A block below the ACK reports a duplicate. */
		if (seq_after(block->start, header->ack))
			assert_null(memchr(has_arrived + block->start, 0,
					   block->end - block->start - run.peer_may_have_closed));
	}
	if (header->flags & TH_FIN)
		assert_true(run.has_closed && header->seq + output->length == run.queued);
	if (!output->length)
		return;
	assert_int_equal(header->seq, run.acknowledged + output->offset);
	assert_true(header->seq <= run.sent && header->seq + output->length <= run.queued);
	assert_true(output->length <= MAX(script.max_length, output->segment_size));
	assert_in_range(output->segment_size, 1, script.engine.mss - segment_options_size(header));
	run.sent = MAX(run.sent, header->seq + output->length);
}

static void take_output(void)
{
	struct tcp_output output;

	for (unsigned count = 0; script_output(&output); count++) {
		assert_true(count < MAX_STREAM);
		check_output(&output);
	}
	assert_true(tcp_engine_deadline(&script.engine) > script.now);
}

static void send_segment(const struct script_segment *segment)
{
	if (!segment->is_corrupt) {
		for (uint32_t at = segment->seq; at != segment->seq + segment->length; at++) {
			if (at < sizeof(has_arrived))
				has_arrived[at] = true;
		}
		while (has_arrived[run.contiguous])
			run.contiguous++;
	}
	if (segment->seq + segment->length < sizeof(has_arrived) + MAX_SEGMENT)
		run.peer_highest = MAX(run.peer_highest, segment->seq + segment->length);
	run.peer_may_have_closed |= segment->flags & TH_FIN;
	run.has_had_mark |= segment->ecn == IPTOS_ECN_CE;
	script_input(segment);
	note_acknowledged();
}

static uint32_t near(uint32_t position)
{
	switch (pick(16)) {
	case 15:
		return position + (one_in(4) ? pick(1ULL << 32) : pick(1 << 16));
	case 14:
		return position + pick(256) - 128;
	case 13:
	case 12:
	case 11:
		return position + (pick(16) - 4) * SCRIPT_SEGMENT;
	default:
		return position;
	}
}

static uint32_t somewhere_in_flight(void)
{
	return near(run.acknowledged +
		    (uint64_t)seq_distance(run.acknowledged, run.sent) * pick(17) / 16);
}

static void peer_sends(void)
{
	struct script_segment segment = {
		.seq = near(one_in(4) ? run.contiguous : run.peer_next),
		.ack = one_in(2) ? somewhere_in_flight() : run.acknowledged,
		.length = PICK_OF(0, 0, 0, SCRIPT_SEGMENT, SCRIPT_SEGMENT, 1, 77, MAX_SEGMENT),
		.window = PICK_OF(0, 0, 0, 0, 0, 1, 1500, UINT16_MAX),
		.shuts_window = one_in(16),
		.timestamp = one_in(16) ? near(run.timestamp) : run.timestamp,
		.echo = one_in(16) ? near(run.echo) : run.echo,
	};

	if (one_in(32)) {
		segment.flags = PICK_OF(TH_PUSH, TH_URG, TH_SYN, TH_FIN, TH_FIN, TH_RST);
		segment.lacks_ack = one_in(4);
	}
	segment.flags |= PICK_OF(0, 0, 0, 0, TCP_ECE, TCP_ECE, TCP_CWR, TCP_ECE | TCP_CWR);
	segment.ecn = pick(4);
	segment.is_corrupt = one_in(32);
	segment.is_unfinished = !segment.is_corrupt && one_in(8);
	for (unsigned i = 0, count = PICK_OF(0, 0, 1, 1, 2, 3); i < count; i++) {
		segment.sacks[i].start = somewhere_in_flight();
		segment.sacks[i].end = near(segment.sacks[i].start + PICK_OF(1000, 3000, 1, 10));
	}
	if (seq_within(segment.seq, run.contiguous, run.contiguous + SCRIPT_BUFFER_SIZE))
		run.peer_next = segment.seq + segment.length;
	send_segment(&segment);
}

/* More pieces than the receiver and the scoreboard have room to tell apart. */
static void peer_sends_splinters(void)
{
	uint32_t stride = 2 + pick(64), length = pick(2), start = pick(256);

	for (uint32_t i = pick(256); i; i--) {
		uint32_t offset = start + i * stride;

		send_segment(&(struct script_segment){
			.seq = run.contiguous + offset * length,
			.ack = run.acknowledged,
			.length = length,
			.timestamp = run.timestamp,
			.sacks = {{run.acknowledged + offset, run.acknowledged + offset + 1}}});
	}
}

/* More changes of the mark in one batch than the receiver has room to report. */
static void peer_sends_alternate_marks(void)
{
	for (uint32_t i = pick(2 * ECN_MAX_ECHO_CHANGES); i; i--) {
		send_segment(&(struct script_segment){.seq = run.contiguous,
						      .ack = run.acknowledged,
						      .length = 10,
						      .flags = TCP_CWR,
						      .ecn = i % 2 ? IPTOS_ECN_CE : IPTOS_ECN_ECT0,
						      .timestamp = run.timestamp});
	}
}

static size_t build_frame(uint8_t *frame)
{
	const struct segment_header header = {
		.seq = script.engine.receiver.next,
		.ack = script.engine.sender.unacknowledged,
		.flags = TH_ACK,
		.window = SCRIPT_WINDOW,
		.has_timestamp = pick(2),
		.timestamp = run.timestamp,
		.sack_count = pick(4),
	};
	const struct frame_route route = {.vlan_count = pick(FRAME_MAX_VLAN_TAGS + 1),
					  .vlans = {{0x88a8, 1}, {0x8100, 2}}};
	struct flow_key key = {0};
	struct frame_template template;
	uint32_t length = pick(256);

	if (pick(2)) {
		memset(&key.peer_address[10], 0xff, 2);
		memset(&key.local_address[10], 0xff, 2);
	}
	frame_template_init(&template, &key, &route);

	size_t size = frame_build_headers(&template, &header, length, frame);

	frame_finish_checksum(frame + template.tcp_offset, 0);
	for (unsigned count = pick(6); count; count--)
		twist(frame, size);
	if (!template.is_ipv6 && !one_in(4)) {
		uint8_t *ip = frame + template.ip_offset;
		struct checksum checksum = {0};

		memset(ip + 10, 0, 2);
		checksum_add(&checksum, ip, (size_t)(ip[0] & 15) * 4);
		memcpy(ip + 10, &(uint16_t){~checksum_fold(checksum.sum)}, 2);
	}
	return one_in(4) ? pick(size + length) : size + length;
}

/* Each chunk has its exact size. The engine gets only the header, as the payload is not in step. */
static void noise_arrives(void)
{
	uint8_t frame[512] = {0};
	size_t size = build_frame(frame);
	struct iovec chunks[CHUNKS];
	struct segment segment;

	for (size_t i = 0, offset = 0; i < CHUNKS; offset += chunks[i++].iov_len) {
		size_t length = size - offset - (i < CHUNKS - 1 ? pick(size - offset) / 2 : 0);

		chunks[i] = (struct iovec){malloc(length ?: 1), length};
		memcpy(chunks[i].iov_base, frame + offset, length);
	}
	if (frame_parse(chunks, CHUNKS, pick(2), &segment)) {
		assert_true(segment.payload_offset + segment.payload_length <= size);
		assert_true(segment.header.sack_count <= SEGMENT_MAX_SACK_BLOCKS);
		assert_int_equal(segment_verify(&segment, frame), segment_verify(&segment, NULL));
		segment.payload_length = 0;
		segment.checksum_unfinished = run.has_had_noise = true;
		run.peer_may_have_closed |= segment.header.flags & TH_FIN;
		tcp_engine_input(&script.engine, &segment, &script.reader, script.now);
		note_acknowledged();
	}
	for (size_t i = 0; i < CHUNKS; i++)
		free(chunks[i].iov_base);
}

static void queue_data(void)
{
	uint32_t length = PICK_OF(1, 100, 1000, 4096, 10000, 30000);

	if (run.has_closed || run.queued + length > MAX_STREAM / 4)
		return;
	run.queued += length;
	tcp_engine_queue(&script.engine, length);
	script.max_length = PICK_OF(0, 0, 5000, FRAME_MAX_SUPER_PAYLOAD);
}

static void pass_time(void)
{
	uint64_t deadline = tcp_engine_deadline(&script.engine), before = script.now;

	if (one_in(2) && deadline != NEVER)
		script.now = MAX(script.now, deadline);
	else
		script.now += PICK_OF(1, 50, 1000, 1000, 40000, 300000, 5000000) * MICROSECOND;
	run.timestamp += (script.now - before) / MILLISECOND;
	take_output();
}

static void set_sink(size_t room)
{
	free(run.sink);
	script.reader.sink = run.sink = room ? malloc(room) : NULL;
	script.reader.sink_room = room;
}

static void read_without_limit(void)
{
	script.reader_limit = UINT32_MAX;
	tcp_engine_resume(&script.engine, &script.reader);
	assert_true(script.received + run.peer_may_have_closed >= run.ack);
}

static void change_reader(void)
{
	unsigned choice = pick(5);

	set_sink(0);
	if (choice == 0) {
		tcp_engine_pause(&script.engine);
	} else if (choice == 1) {
		script.reader_limit = script.received + pick(4096);
		tcp_engine_resume(&script.engine, &script.reader);
	} else {
		read_without_limit();
		set_sink(PICK_OF(0, 500, 1000, 20000));
	}
}

static void change_owner(void)
{
	struct tcp_saved_state saved;

	read_without_limit();
	if (!tcp_engine_can_export(&script.engine))
		return;
	tcp_engine_export(&script.engine, &saved, script.now);
	assert_int_equal(saved.send_next - saved.send_unacknowledged, run.sent - run.acknowledged);
	tcp_engine_import(&script.engine, &saved, script.buffer, sizeof(script.buffer),
			  &script.counters, script.now);
	tcp_engine_queue(&script.engine, run.queued - run.sent);
}

static void end_our_side(void)
{
	if (!one_in(4))
		return;
	if (one_in(4))
		tcp_engine_abort(&script.engine);
	tcp_engine_close(&script.engine);
	run.has_closed = true;
}

static void finish_with_a_sound_peer(void)
{
	if (run.peer_may_have_closed || run.has_had_noise)
		return;

	/* Beyond any segment that may have set the window. */
	uint32_t end = MIN(run.peer_highest, run.contiguous + 2 * SCRIPT_BUFFER_SIZE) + 1;

	read_without_limit();
	for (unsigned round = 0; tcp_engine_state(&script.engine) == TCP_STATE_OPEN; round++) {
		if (script.received >= end && run.acknowledged >= run.queued)
			return;
		assert_true(round < MAX_ROUNDS);
		send_segment(&(struct script_segment){
			.seq = script.received,
			.ack = run.sent,
			.length = MIN(seq_distance(script.received, end), MAX_SEGMENT),
			.timestamp = script.engine.peer_timestamp,
			.echo = run.echo});
		script.now += MILLISECOND;
		take_output();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct step steps[] = {
		{peer_sends, 48},    {take_output, 30},
		{queue_data, 12},    {pass_time, 16},
		{change_reader, 10}, {noise_arrives, 6},
		{change_owner, 2},   {peer_sends_splinters, 2},
		{end_our_side, 2},   {peer_sends_alternate_marks, 2},
	};
	struct tcp_saved_state saved = script_saved_state();

	input_begin(data, size);
	memset(has_arrived, 0, MIN(run.peer_highest + MAX_SEGMENT, sizeof(has_arrived)));
	memset(&run, 0, sizeof(run));
	saved.has_sack = !one_in(4);
	saved.has_timestamps = !one_in(4);
	saved.send_scale = PICK_OF(0, 0, 7, 14);
	saved.receive_scale = PICK_OF(0, 0, 7, 10);
	saved.mss = PICK_OF(saved.mss, saved.mss, 88, 8960);
	saved.smoothed_rtt_us = PICK_OF(100, 0, 50000);
	saved.congestion_control = pick(CONGESTION_BBR + 1);
	saved.slow_start_threshold = PICK_OF(0, 0, 2, 40);
	saved.metrics.rto_min_us = PICK_OF(0, 0, 1, 5000, UINT32_MAX);
	saved.metrics.cwnd_clamp = PICK_OF(0, 0, 0, 1, 20);
	saved.metrics.window_clamp = PICK_OF(0, 0, 0, 1, 20000);
	saved.metrics.quickack = one_in(8);
	run.is_dctcp = saved.congestion_control == CONGESTION_DCTCP;
	run.has_ecn = saved.has_ecn = run.is_dctcp || pick(2);
	script_import(&saved);
	while (input_has_more() && run.contiguous < MAX_STREAM)
		take_a_step(steps, ARRAY_SIZE(steps));
	finish_with_a_sound_peer();
	set_sink(0);
	return 0;
}
