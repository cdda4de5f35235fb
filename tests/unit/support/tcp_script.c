/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/tcp_script.h"

#include "daemon/net/engine/checksum.h"

#include <string.h>

#define OUR_START (UINT32_MAX - 2499)
#define PEER_START (UINT32_MAX - 1499)

struct script script;

static uint8_t byte_at(uint32_t position)
{
	return position * 2654435761U >> 24;
}

static size_t take(struct stream_reader *reader, const uint8_t *bytes, size_t length)
{
	(void)reader;
	length = MIN(length, script.reader_limit - script.received);
	for (size_t i = 0; i < length; i++, script.received++) {
		if (bytes[i] != byte_at(script.received))
			fail_msg("byte %u is wrong", script.received);
	}
	return length;
}

static void sink_filled(struct stream_reader *reader, size_t length)
{
	assert_in_range(length, 1, reader->sink_room);
	script.received_in_sink += take(reader, reader->sink, length);
	reader->sink += length;
	reader->sink_room -= length;
}

struct tcp_saved_state script_saved_state(void)
{
	return (struct tcp_saved_state){
		.send_unacknowledged = OUR_START,
		.send_next = OUR_START,
		.send_window = SCRIPT_WINDOW,
		.max_send_window = SCRIPT_WINDOW,
		.send_window_seq = PEER_START,
		.receive_next = PEER_START,
		.receive_window = 10000,
		.mss = SCRIPT_SEGMENT + TCPOLEN_TSTAMP_APPA,
		.has_sack = true,
		.has_timestamps = true,
		.timestamp = SCRIPT_FIRST_TIMESTAMP,
		.smoothed_rtt_us = SCRIPT_RTT / MICROSECOND,
		.congestion_window = 10,
	};
}

void script_import(const struct tcp_saved_state *saved)
{
	memset(&script, 0, sizeof(script));
	script.reader = (struct stream_reader){.take = take, .sink_filled = sink_filled};
	script.reader_limit = UINT32_MAX;
	script.has_timestamps = saved->has_timestamps;
	script.now = 1000 * SECOND;
	tcp_engine_import(&script.engine, saved, script.buffer, sizeof(script.buffer),
			  &script.counters, script.now);
}

void script_start(const struct tcp_saved_state *saved)
{
	struct tcp_saved_state usual = script_saved_state();

	script_import(saved ? saved : &usual);
	EXPECT_ACK(0);
	EXPECT_SILENCE();
}

static struct segment_header header_of(const struct script_segment *segment)
{
	struct segment_header header = {
		.seq = PEER_START + segment->seq,
		.ack = OUR_START + segment->ack,
		.flags = segment->flags | (segment->lacks_ack ? 0 : TH_ACK),
		.window =
			segment->window || segment->shuts_window ? segment->window : SCRIPT_WINDOW,
		.ecn = segment->ecn,
		.has_timestamp = script.has_timestamps,
		.timestamp = segment->timestamp,
		.timestamp_echo = segment->echo,
	};

	for (size_t i = 0; i < ARRAY_SIZE(segment->sacks) && segment->sacks[i].end; i++) {
		header.sacks[header.sack_count++] = (struct sack_block){
			OUR_START + segment->sacks[i].start, OUR_START + segment->sacks[i].end};
	}
	return header;
}

void script_input(const struct script_segment *segment)
{
	static uint8_t headers[FRAME_MAX_HEADER_SIZE], payload[FRAME_MAX_SUPER_PAYLOAD];
	struct segment_header header = header_of(segment);
	struct frame_template template;
	struct checksum checksum = {0};
	struct segment parsed;

	frame_template_init(&template, &(struct flow_key){0}, &(struct frame_route){0});

	const struct iovec chunks[] = {
		{headers, frame_build_headers(&template, &header, segment->length, headers)},
		{payload, segment->length / 3},
		{payload + segment->length / 3, segment->length - segment->length / 3},
	};

	for (uint32_t i = 0; i < segment->length; i++)
		payload[i] = byte_at(segment->seq + i);
	checksum_add(&checksum, payload, segment->length);
	if (!segment->is_unfinished)
		frame_finish_checksum(headers + template.tcp_offset,
				      checksum.sum + segment->is_corrupt);
	assert_true(frame_parse(chunks, ARRAY_SIZE(chunks), segment->is_unfinished, &parsed));
	tcp_engine_input(&script.engine, &parsed, &script.reader, script.now);
}

bool script_output(struct tcp_output *output)
{
	if (!tcp_engine_output(&script.engine, script.max_length, script.now, output))
		return false;
	output->header.seq -= OUR_START;
	output->header.ack -= PEER_START;
	for (unsigned i = 0; i < output->header.sack_count; i++) {
		output->header.sacks[i].start -= PEER_START;
		output->header.sacks[i].end -= PEER_START;
	}
	return true;
}

struct tcp_output script_next(void)
{
	struct tcp_output output;

	assert_true(script_output(&output));
	return output;
}

uint32_t script_drain(void)
{
	struct tcp_output output;
	uint32_t length = 0;

	while (script_output(&output))
		length += output.length;
	return length;
}

uint64_t script_wait(void)
{
	uint64_t deadline = tcp_engine_deadline(&script.engine), before = script.now;

	assert_in_range(deadline, before + 1, NEVER - 1);
	script.now = deadline;
	return deadline - before;
}
