/* SPDX-License-Identifier: BSD-3-Clause */
/* The engine's receiving half, one segment at a time. */
#include "tests/unit/support/tcp_script.h"

static void import_announces_the_larger_window(void **state)
{
	struct tcp_saved_state saved = script_saved_state();

	(void)state;
	script_import(&saved);
	assert_true(tcp_engine_deadline(&script.engine) <= script.now);
	assert_in_range(script_next().header.window, SCRIPT_BUFFER_SIZE * 3 / 4,
			SCRIPT_BUFFER_SIZE);
	EXPECT_SILENCE();
	assert_int_equal(tcp_engine_deadline(&script.engine), NEVER);
}

static void a_lone_segment_is_acknowledged_soon_and_two_at_once(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 0, .length = 1000);
	EXPECT_SILENCE();
	assert_in_range(script_wait(), 1, MILLISECOND);
	EXPECT_ACK(1000);
	PEER_SENDS(.seq = 1000, .length = 1000);
	PEER_SENDS(.seq = 2000, .length = 1000);
	EXPECT_ACK(3000);
	EXPECT_SILENCE();
	assert_int_equal(script.received, 3000);
}

static void a_response_carries_the_ack(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.length = 4096);
	tcp_engine_queue(&script.engine, 24);

	struct tcp_output output = script_next();

	assert_int_equal(output.length, 24);
	assert_int_equal(output.header.ack, 4096);
	assert_int_equal(output.header.flags, TH_ACK | TH_PUSH);
	EXPECT_SILENCE();
}

static void a_payload_that_fits_goes_to_the_sink(void **state)
{
	static uint8_t sink[3000];

	(void)state;
	script_start(NULL);
	script.reader.sink = sink;
	script.reader.sink_room = sizeof(sink);
	PEER_SENDS(.seq = 0, .length = 1001);
	PEER_SENDS(.seq = 1001, .length = 999, .is_unfinished = true);
	assert_int_equal(script.received_in_sink, 2000);
	PEER_SENDS(.seq = 2000, .length = 1001);
	assert_int_equal(script.received_in_sink, 2000);
	assert_int_equal(script.received, 3001);
}

static void a_bad_checksum_has_no_effect(void **state)
{
	static uint8_t sink[1000];

	(void)state;
	script_start(NULL);
	tcp_engine_queue(&script.engine, 100);
	EXPECT_DATA(0, 100);
	script.reader.sink = sink;
	script.reader.sink_room = sizeof(sink);
	PEER_SENDS(.length = 500, .ack = 100, .timestamp = 77, .is_corrupt = true);
	PEER_SENDS(.length = 5000, .flags = TH_FIN, .is_corrupt = true);
	PEER_SENDS(.seq = 500, .length = 500, .is_corrupt = true);
	PEER_SENDS(.flags = TH_RST, .is_corrupt = true);
	EXPECT_SILENCE();
	assert_int_equal(counter_read(&script.counters.bad_checksums), 4);
	assert_int_equal(script.received, 0);
	assert_int_equal(tcp_engine_take_acknowledged(&script.engine), 0);
	assert_int_equal(tcp_engine_state(&script.engine), TCP_STATE_OPEN);
	PEER_SENDS(.length = 500, .timestamp = 1);
	assert_int_equal(script.received, 500);
}

static void sack_blocks_lead_with_the_latest(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 1000, .length = 500);
	EXPECT_ACK(0, 1000, 1500);
	PEER_SENDS(.seq = 2000, .length = 500);
	EXPECT_ACK(0, 2000, 2500, 1000, 1500);
	PEER_SENDS(.seq = 3000, .length = 500);
	EXPECT_ACK(0, 3000, 3500, 2000, 2500, 1000, 1500);
	PEER_SENDS(.seq = 1500, .length = 500);
	EXPECT_ACK(0, 1000, 2500, 3000, 3500);
	assert_int_equal(script.received, 0);
	PEER_SENDS(.seq = 0, .length = 1000);
	EXPECT_ACK(2500, 3000, 3500);
	assert_false(tcp_engine_buffer_is_empty(&script.engine));
	PEER_SENDS(.seq = 2500, .length = 500);
	EXPECT_ACK(3500);
	assert_int_equal(script.received, 3500);
	assert_true(tcp_engine_buffer_is_empty(&script.engine));
}

static void every_ooo_range_of_a_batch_is_reported(void **state)
{
	(void)state;
	script_start(NULL);
	for (uint32_t seq = 100; seq < 1000; seq += 200)
		PEER_SENDS(.seq = seq, .length = 100);
	EXPECT_ACK(0, 900, 1000, 700, 800, 500, 600);
	EXPECT_ACK(0, 300, 400, 100, 200, 900, 1000);
	EXPECT_SILENCE();
}

/* The cases of RFC 2883, section 4. */
static void duplicates_are_reported_once(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 0, .length = 2000);
	EXPECT_ACK(2000);
	PEER_SENDS(.seq = 500, .length = 500);
	EXPECT_ACK(2000, 500, 1000);
	PEER_SENDS(.seq = 1500, .length = 1000);
	EXPECT_ACK(2500, 1500, 2000);
	PEER_SENDS(.seq = 3000, .length = 1000);
	PEER_SENDS(.seq = 5000, .length = 1000);
	EXPECT_ACK(2500, 5000, 6000, 3000, 4000);
	PEER_SENDS(.seq = 3500, .length = 500);
	EXPECT_ACK(2500, 3500, 4000, 3000, 4000, 5000, 6000);
	PEER_SENDS(.seq = 2500, .length = 500);
	EXPECT_ACK(4000, 5000, 6000);
	assert_int_equal(script.received, 4000);
}

static void too_many_ooo_ranges_lose_nothing_that_was_sacked(void **state)
{
	const uint32_t end = 20 * RECEIVER_MAX_OOO_RANGES;

	(void)state;
	script_start(NULL);
	for (uint32_t seq = 10; seq < 2 * end; seq += 20)
		PEER_SENDS(.seq = seq, .length = 10);
	script_drain();
	for (uint32_t seq = 0; seq < end; seq += 20)
		PEER_SENDS(.seq = seq, .length = 10);
	EXPECT_ACK(end);
	assert_int_equal(script.received, end);
}

static void a_peer_without_sack_gets_a_bare_ack_for_each_segment(void **state)
{
	struct tcp_saved_state saved = script_saved_state();

	(void)state;
	saved.has_sack = false;
	script_start(&saved);
	PEER_SENDS(.seq = 0, .length = 1000);
	PEER_SENDS(.seq = 2000, .length = 1000);
	PEER_SENDS(.seq = 3000, .length = 2000);
	tcp_engine_queue(&script.engine, 10);
	for (int i = 0; i < 1 + 3; i++)
		EXPECT_ACK(1000);
	EXPECT_DATA(0, 10);
	EXPECT_SILENCE();
}

static void a_paused_reader_shuts_the_window_and_resuming_opens_it(void **state)
{
	(void)state;
	script_start(NULL);
	script.reader_limit = 700;
	PEER_SENDS(.length = 2000);

	uint32_t end = 2000 + script_next().header.window;

	PEER_SENDS(.seq = 2000, .length = 65000, .flags = TH_FIN);

	struct tcp_output output = script_next();

	assert_int_equal(output.header.ack, end);
	assert_int_equal(output.header.window, 0);
	PEER_SENDS(.seq = end, .length = 1);
	EXPECT_ACK(end);

	/* A window of less than a segment is not announced. */
	script.reader_limit = 800;
	tcp_engine_resume(&script.engine, &script.reader);
	assert_int_equal(script.received, 800);
	EXPECT_SILENCE();

	script.reader_limit = UINT32_MAX;
	tcp_engine_resume(&script.engine, &script.reader);
	assert_int_equal(script.received, end);
	assert_true(tcp_engine_deadline(&script.engine) <= script.now);
	assert_true(script_next().header.window > SCRIPT_BUFFER_SIZE / 2);
	assert_int_equal(tcp_engine_state(&script.engine), TCP_STATE_OPEN);
}

static void the_window_grows_only_by_what_the_reader_takes(void **state)
{
	static uint8_t buffer[RECEIVER_FULL_BUFFER];
	const uint32_t step = 32 * KIB, full = RECEIVER_FULL_BUFFER / 8 * 7, scale = 7;
	struct tcp_saved_state saved = script_saved_state();
	uint32_t seq = 0;

	(void)state;
	saved.receive_scale = scale;
	script_import(&saved);
	tcp_engine_import(&script.engine, &saved, buffer, sizeof(buffer), &script.counters,
			  script.now);
	assert_int_equal(script_next().header.window << scale, 64 * KIB);
	tcp_engine_pause(&script.engine);
	PEER_SENDS(.length = step);
	assert_int_equal(script_next().header.window << scale, 64 * KIB - step);
	tcp_engine_resume(&script.engine, &script.reader);
	while ((seq += step) < 2 * full) {
		PEER_SENDS(.seq = seq, .length = step);
		assert_int_equal(script_next().header.window << scale, MIN(64 * KIB + seq, full));
	}
}

static void acks_count_while_our_window_is_shut(void **state)
{
	(void)state;
	script_start(NULL);
	tcp_engine_pause(&script.engine);
	tcp_engine_queue(&script.engine, 100);
	PEER_SENDS(.length = 65000);

	struct tcp_output output = script_next();

	assert_int_equal(output.header.window, 0);
	PEER_SENDS(.seq = output.header.ack, .ack = 100);
	assert_int_equal(tcp_engine_take_acknowledged(&script.engine), 100);
	assert_int_equal(script.received, 0);
}

/* Fills the window in steps, and returns how often its edge was seen to move back. */
static unsigned fill_scaled_window(uint32_t step)
{
	const unsigned scale = 7;
	struct tcp_saved_state saved = script_saved_state();
	uint32_t seq = 0, edge = saved.receive_window;
	unsigned retreats = 0;

	saved.receive_scale = scale;
	script_start(&saved);
	tcp_engine_pause(&script.engine);
	while (seq < edge) {
		uint32_t length = MIN(step, edge - seq);
		struct tcp_output output;

		PEER_SENDS(.seq = seq, .length = length);
		seq += length;
		script.now += MILLISECOND;
		output = script_next();
		assert_int_equal(output.header.ack, seq);
		retreats += seq + (output.header.window << scale) < edge;
		edge = MAX(edge, seq + (output.header.window << scale));
		assert_in_range(edge, 0, SCRIPT_BUFFER_SIZE);
	}
	tcp_engine_resume(&script.engine, &script.reader);
	assert_int_equal(script.received, edge);
	return retreats;
}

static void scale_rounding_breaks_no_promise(void **state)
{
	(void)state;
	assert_int_equal(fill_scaled_window(1000), 0);
	/* Tiny steps use up the reserve. Every byte once promised is still taken. */
	assert_int_not_equal(fill_scaled_window(10), 0);
}

static void the_buffer_is_used_from_its_start_and_only_when_needed(void **state)
{
	static const uint8_t zeros[SCRIPT_BUFFER_SIZE];

	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 0, .length = 30000);
	assert_memory_equal(script.buffer, zeros, sizeof(zeros));
	PEER_SENDS(.seq = 31000, .length = 1000);
	PEER_SENDS(.seq = 30000, .length = 1000);
	tcp_engine_pause(&script.engine);
	PEER_SENDS(.seq = 32000, .length = 2000);
	assert_memory_equal(script.buffer + 2000, zeros, sizeof(zeros) - 2000);
}

/* RFC 7323, 4.3. */
static void the_echo_is_of_the_segment_that_moved_the_left_edge(void **state)
{
	struct tcp_saved_state saved = script_saved_state();

	(void)state;
	script_import(&saved);

	struct tcp_output output = script_next();

	assert_int_equal(output.header.timestamp, SCRIPT_FIRST_TIMESTAMP);
	assert_int_equal(output.header.timestamp_echo, 0);
	PEER_SENDS(.seq = 0, .length = 1000, .timestamp = 0x90000001);
	PEER_SENDS(.seq = 1000, .length = 1000, .timestamp = 0x90000002);
	assert_int_equal(script_next().header.timestamp_echo, 0x90000001);
	PEER_SENDS(.seq = 3000, .length = 1000, .timestamp = 0x90000003);
	assert_int_equal(script_next().header.timestamp_echo, 0x90000001);
	script.now += 7 * MILLISECOND;
	PEER_SENDS(.seq = 2000, .length = 1000, .timestamp = 0x90000004);
	output = script_next();
	assert_int_equal(output.header.timestamp_echo, 0x90000004);
	assert_int_equal(output.header.timestamp, SCRIPT_FIRST_TIMESTAMP + 7);
}

static void an_old_timestamp_is_refused_until_ours_has_expired(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 0, .length = 10, .timestamp = 100);
	PEER_SENDS(.seq = 10, .length = 10, .timestamp = 99);
	EXPECT_ACK(10);
	script.now += 3600 * SECOND;
	PEER_SENDS(.seq = 10, .length = 10, .timestamp = 99);
	assert_int_equal(script.received, 20);
}

static void keep_alives_are_answered(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 0);
	EXPECT_SILENCE();
	PEER_SENDS(.seq = -1);
	EXPECT_ACK(0);
	PEER_SENDS(.seq = -1, .length = 1);
	EXPECT_ACK(0, -1, 0);
	assert_int_equal(script.received, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(import_announces_the_larger_window),
		cmocka_unit_test(a_lone_segment_is_acknowledged_soon_and_two_at_once),
		cmocka_unit_test(a_response_carries_the_ack),
		cmocka_unit_test(a_payload_that_fits_goes_to_the_sink),
		cmocka_unit_test(a_bad_checksum_has_no_effect),
		cmocka_unit_test(sack_blocks_lead_with_the_latest),
		cmocka_unit_test(every_ooo_range_of_a_batch_is_reported),
		cmocka_unit_test(duplicates_are_reported_once),
		cmocka_unit_test(too_many_ooo_ranges_lose_nothing_that_was_sacked),
		cmocka_unit_test(a_peer_without_sack_gets_a_bare_ack_for_each_segment),
		cmocka_unit_test(a_paused_reader_shuts_the_window_and_resuming_opens_it),
		cmocka_unit_test(the_window_grows_only_by_what_the_reader_takes),
		cmocka_unit_test(acks_count_while_our_window_is_shut),
		cmocka_unit_test(scale_rounding_breaks_no_promise),
		cmocka_unit_test(the_buffer_is_used_from_its_start_and_only_when_needed),
		cmocka_unit_test(the_echo_is_of_the_segment_that_moved_the_left_edge),
		cmocka_unit_test(an_old_timestamp_is_refused_until_ours_has_expired),
		cmocka_unit_test(keep_alives_are_answered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
