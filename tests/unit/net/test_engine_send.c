/* SPDX-License-Identifier: BSD-3-Clause */
/* The engine's sending half, one ACK at a time. */
#include "tests/unit/support/tcp_script.h"

static uint32_t congestion_window(void)
{
	struct tcp_saved_state saved;

	tcp_engine_export(&script.engine, &saved, script.now);
	return saved.congestion_window;
}

/* Sends all of `length`, and lets a round trip pass. */
static void send_flight(uint32_t length)
{
	tcp_engine_queue(&script.engine, length);
	assert_int_equal(script_drain(), length);
	script.now += SCRIPT_RTT;
}

static void start_without_sack(void)
{
	struct tcp_saved_state saved = script_saved_state();

	saved.has_sack = false;
	script_start(&saved);
}

/* Lets the probes go unanswered, and returns the first output after them. */
static struct tcp_output wait_for_timeout(void)
{
	uint64_t timeouts = counter_read(&script.counters.timeouts);
	struct tcp_output output;

	do {
		EXPECT_SILENCE();
		script_wait();
		output = script_next();
	} while (counter_read(&script.counters.timeouts) == timeouts);
	return output;
}

static void small_writes_leave_at_once(void **state)
{
	(void)state;
	script_start(NULL);
	for (uint32_t seq = 0; seq < 30; seq += 10) {
		tcp_engine_queue(&script.engine, 10);
		EXPECT_DATA(seq, 10);
	}
}

static void a_super_frame_is_whole_segments_unless_it_is_the_last(void **state)
{
	(void)state;
	script_start(NULL);
	script.max_length = 4500;
	tcp_engine_queue(&script.engine, 8300);

	struct tcp_output output = script_next();

	assert_int_equal(output.length, 4000);
	assert_int_equal(output.segment_size, SCRIPT_SEGMENT);
	assert_int_equal(output.header.flags, TH_ACK);
	EXPECT_DATA(4000, 4300);
}

static void sack_blocks_come_out_of_the_payload(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 100, .length = 100);
	tcp_engine_queue(&script.engine, 2000);
	EXPECT_ACK(0, 100, 200);

	struct tcp_output output = script_next();

	assert_int_equal(output.header.sack_count, 1);
	assert_int_equal(output.length, SCRIPT_SEGMENT - 12);
}

static void slow_start_doubles_only_a_window_in_use(void **state)
{
	(void)state;
	script_start(NULL);
	for (uint32_t ack = 2000; ack <= 20000; ack += 2000) {
		send_flight(2000);
		PEER_SENDS(.ack = ack);
	}
	assert_int_equal(congestion_window(), 10);
	tcp_engine_queue(&script.engine, 100000);
	assert_int_equal(script_drain(), 10000);
	PEER_SENDS(.ack = 30000);
	assert_int_equal(script_drain(), 20000);
}

/* RFC 9438: from 700 segments, the plateau of 1000 is K = cbrt(300 / 0.4) = 9.09 s away. */
static void cubic_returns_to_its_plateau_and_then_probes_past_it(void **state)
{
	const uint64_t rtt = 100 * MILLISECOND;
	struct congestion congestion;
	uint32_t windows[183];

	(void)state;
	congestion_init(&congestion, CONGESTION_CUBIC, 1000, 0, SCRIPT_SEGMENT);
	congestion_reduce(&congestion);
	for (size_t round = 0; round < ARRAY_SIZE(windows); round++) {
		windows[round] = congestion.window / SCRIPT_SEGMENT;
		for (uint64_t part = 0; part < 10; part++)
			congestion_grow(&congestion, congestion.window / 10, rtt,
					round * rtt + part * rtt / 10);
	}
	assert_in_range(windows[0], 699, 700);
	assert_in_range(windows[45], 955, 967);
	assert_in_range(windows[91], 998, 1001);
	assert_in_range(windows[182], 1285, 1315);
}

static void three_sacked_segments_start_recovery(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(10000);
	PEER_SENDS(.ack = 1000, .sacks = {{2000, 5000}});

	struct tcp_output output = script_next();

	assert_int_equal(output.header.seq, 1000);
	assert_int_equal(output.offset, 0);
	assert_int_equal(output.length, 1000);
	EXPECT_SILENCE();
	PEER_SENDS(.ack = 1000, .sacks = {{7000, 10000}, {2000, 6000}});
	EXPECT_DATA(6000, 1000);
	EXPECT_SILENCE();
	script.now += SCRIPT_RTT;
	PEER_SENDS(.ack = 10000);
	assert_int_equal(congestion_window(), 7);
	assert_int_equal(tcp_engine_health(&script.engine).retransmits, 2);
	assert_int_equal(tcp_engine_deadline(&script.engine), NEVER);
}

static void one_sacked_segment_allows_a_quarter_of_a_round_trip(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(2000);
	PEER_SENDS(.sacks = {{1000, 2000}});
	EXPECT_SILENCE();
	assert_int_equal(script_wait(), SCRIPT_RTT / 4);
	EXPECT_DATA(0, 1000);
}

static void a_lost_retransmission_is_found_by_later_data(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(4000);
	PEER_SENDS(.sacks = {{1000, 4000}});
	EXPECT_DATA(0, 1000);
	send_flight(1000);
	PEER_SENDS(.sacks = {{1000, 5000}});
	EXPECT_DATA(0, 1000);
	EXPECT_SILENCE();
}

static void a_lost_retransmission_at_the_tail_is_probed(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(4000);
	PEER_SENDS(.sacks = {{1000, 4000}});
	EXPECT_DATA(0, 1000);
	assert_in_range(script_wait(), 2 * SCRIPT_RTT, 3 * MILLISECOND);
	EXPECT_DATA(0, 1000);
}

static void a_probe_finds_a_lost_flight(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(3000);
	assert_in_range(script_wait(), SCRIPT_RTT, 3 * MILLISECOND);
	EXPECT_DATA(2000, 1000);
	EXPECT_SILENCE();
	script.now += SCRIPT_RTT;
	PEER_SENDS(.sacks = {{2000, 3000}});
	EXPECT_DATA(0, 1000);
	EXPECT_DATA(1000, 1000);
	assert_int_equal(counter_read(&script.counters.timeouts), 0);
}

static void a_probe_prefers_new_data(void **state)
{
	(void)state;
	script_start(NULL);
	tcp_engine_queue(&script.engine, 20000);
	assert_int_equal(script_drain(), 10000);
	script_wait();
	EXPECT_DATA(10000, 1000);
	EXPECT_SILENCE();
}

static uint32_t window_after_probe(struct sack_block duplicate)
{
	script_start(NULL);
	send_flight(100);
	script_wait();
	EXPECT_DATA(0, 100);
	PEER_SENDS(.ack = 100, .sacks = {duplicate});
	send_flight(100);
	PEER_SENDS(.ack = 200);
	return congestion_window();
}

static void a_probe_costs_window_only_if_it_repaired_a_loss(void **state)
{
	(void)state;
	assert_int_equal(window_after_probe((struct sack_block){0, 100}), 10);
	assert_int_equal(window_after_probe((struct sack_block){0, 0}), 7);
}

static void spurious_probes_give_a_round_trip_time(void **state)
{
	const uint64_t rtt = 5 * MILLISECOND;

	(void)state;
	script_start(NULL);
	for (uint32_t seq = 0; seq < 2000; seq += 100) {
		uint64_t sent_at = script.now;

		send_flight(100);

		uint64_t probe_at = tcp_engine_deadline(&script.engine);
		bool is_probed = probe_at < sent_at + rtt;

		if (is_probed) {
			script_wait();
			EXPECT_DATA(seq, 100);
		}
		script.now = sent_at + rtt;
		PEER_SENDS(.ack = seq + 100);
		if (is_probed) {
			script.now = probe_at + rtt;
			PEER_SENDS(.ack = seq + 100, .sacks = {{seq, seq + 100}});
		}
	}
	assert_in_range(counter_read(&script.counters.tail_probes), 1, 4);
	assert_in_range(tcp_engine_health(&script.engine).smoothed_rtt_us, 4000, 5000);
}

static void a_dsack_undoes_a_spurious_recovery(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(4000);
	PEER_SENDS(.sacks = {{1000, 4000}});
	EXPECT_DATA(0, 1000);
	PEER_SENDS(.ack = 4000);
	assert_int_equal(congestion_window(), 7);
	PEER_SENDS(.ack = 4000, .sacks = {{0, 1000}});
	assert_int_equal(congestion_window(), 10);

	/* The same reordering is now waited out. */
	send_flight(4000);
	PEER_SENDS(.ack = 4000, .sacks = {{5000, 8000}});
	EXPECT_SILENCE();
}

static void an_old_echo_undoes_a_spurious_timeout(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(8000);
	assert_int_equal(wait_for_timeout().header.seq, 0);
	assert_int_equal(congestion_window(), 1);
	script.now += SCRIPT_RTT;
	PEER_SENDS(.ack = 1000, .echo = SCRIPT_FIRST_TIMESTAMP);
	EXPECT_SILENCE();
	assert_in_range(congestion_window(), 10, 11);
}

static void a_timeout_starts_slowly_and_skips_what_was_sacked(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(8000);
	PEER_SENDS(.sacks = {{2000, 7000}});
	script_drain();

	struct tcp_output output = wait_for_timeout();

	assert_int_equal(output.header.seq, 0);
	EXPECT_SILENCE();
	assert_int_equal(tcp_engine_health(&script.engine).consecutive_timeouts, 1);
	script.now += SCRIPT_RTT;
	PEER_SENDS(.ack = 1000, .echo = output.header.timestamp, .sacks = {{2000, 7000}});
	EXPECT_DATA(1000, 1000);
	EXPECT_DATA(7000, 1000);
	assert_int_equal(tcp_engine_health(&script.engine).consecutive_timeouts, 0);
}

static void timeouts_back_off_and_give_up(void **state)
{
	uint64_t expected = 200 * MILLISECOND + SCRIPT_RTT;

	(void)state;
	start_without_sack();
	tcp_engine_queue(&script.engine, 100);
	for (uint32_t i = 0; i <= 12; i++, expected = MIN(2 * expected, 10 * SECOND)) {
		EXPECT_DATA(0, 100);
		assert_int_equal(tcp_engine_health(&script.engine).consecutive_timeouts, i);
		assert_int_equal(script_wait(), expected);
	}
	EXPECT_SILENCE();
	assert_int_equal(tcp_engine_state(&script.engine), TCP_STATE_TIMED_OUT);
	assert_int_equal(tcp_engine_deadline(&script.engine), NEVER);
}

/* Karn's algorithm. */
static void resent_bytes_are_not_timed_and_the_backoff_stays(void **state)
{
	(void)state;
	start_without_sack();
	send_flight(100);
	wait_for_timeout();
	script.now += 50 * MILLISECOND;
	PEER_SENDS(.ack = 100);
	assert_int_equal(tcp_engine_health(&script.engine).smoothed_rtt_us, 100);
	send_flight(100);
	assert_true(tcp_engine_deadline(&script.engine) > script.now + 400 * MILLISECOND);
	script.now += 800 * MICROSECOND;
	PEER_SENDS(.ack = 200);
	assert_int_equal(tcp_engine_health(&script.engine).smoothed_rtt_us, (7 * 100 + 900) / 8);
}

static void what_the_peer_reneges_on_is_resent(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(4000);
	PEER_SENDS(.sacks = {{1000, 4000}});
	EXPECT_DATA(0, 1000);
	script.now += SCRIPT_RTT;
	PEER_SENDS(.ack = 1000);
	assert_int_equal(tcp_engine_take_acknowledged(&script.engine), 1000);
	EXPECT_DATA(1000, 1000);
	assert_int_equal(script_drain(), 2000);
}

static void impossible_sack_blocks_are_ignored(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(5000);
	PEER_SENDS(.sacks = {{1000, 5001}, {4000, 1000}, {0, 5000}});
	EXPECT_SILENCE();
	script_wait();
	EXPECT_DATA(4000, 1000);
}

static void more_holes_than_the_scoreboard_holds_are_all_resent(void **state)
{
	const uint32_t length = 20 * 2 * SCOREBOARD_MAX_RANGES;
	uint32_t ack = 0;

	(void)state;
	script_start(NULL);
	send_flight(length);
	for (uint32_t start = 10; start < length; start += 20)
		PEER_SENDS(.sacks = {{start, start + 10}});
	while (ack < length) {
		struct tcp_output output;

		if (!script_output(&output)) {
			assert_in_range(script_wait(), 0, 10 * MILLISECOND);
			continue;
		}
		script.now += SCRIPT_RTT;
		if (output.header.seq <= ack) {
			ack = MAX(ack, roundup(output.header.seq + output.length, 20));
			PEER_SENDS(.ack = ack);
		} else {
			PEER_SENDS(.ack = ack, .sacks = {{output.header.seq,
							  output.header.seq + output.length}});
		}
	}
	assert_int_equal(tcp_engine_take_acknowledged(&script.engine), length);
}

/* RFC 6582. */
static void newreno_resends_on_the_third_duplicate_and_on_partial_acks(void **state)
{
	(void)state;
	start_without_sack();
	send_flight(10000);
	PEER_SENDS(.ack = 1000);
	PEER_SENDS(.ack = 1000);
	PEER_SENDS(.ack = 1000);
	/* Neither data nor a window update is a duplicate. */
	PEER_SENDS(.ack = 1000, .length = 10);
	PEER_SENDS(.seq = 10, .ack = 1000, .window = SCRIPT_WINDOW + 1);
	EXPECT_SILENCE();
	PEER_SENDS(.seq = 10, .ack = 1000, .window = SCRIPT_WINDOW + 1);
	EXPECT_DATA(1000, 1000);
	EXPECT_SILENCE();
	PEER_SENDS(.seq = 10, .ack = 4000);
	EXPECT_DATA(4000, 1000);
	PEER_SENDS(.seq = 10, .ack = 10000);
	EXPECT_SILENCE();
	assert_int_equal(congestion_window(), 8);
}

static void a_shut_window_is_probed_for_as_long_as_the_peer_answers(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.shuts_window = true);
	tcp_engine_queue(&script.engine, 500);
	for (int i = 0; i < 30; i++) {
		EXPECT_SILENCE();
		assert_in_range(script_wait(), MIN(200 * MILLISECOND << i, 10 * SECOND),
				10 * SECOND);
		EXPECT_DATA(UINT32_MAX, 0);
		PEER_SENDS(.shuts_window = true);
	}
	assert_int_equal(counter_read(&script.counters.timeouts), 0);
	PEER_SENDS(.window = 200);
	EXPECT_DATA(0, 200);
	PEER_SENDS(.ack = 200, .shuts_window = true);
	for (int i = 0; i < 13; i++) {
		script_drain();
		script_wait();
	}
	EXPECT_SILENCE();
	assert_int_equal(tcp_engine_state(&script.engine), TCP_STATE_TIMED_OUT);
}

static void a_window_that_shrank_is_respected(void **state)
{
	(void)state;
	script_start(NULL);
	send_flight(5000);
	PEER_SENDS(.ack = 1000, .length = 2000, .shuts_window = true);
	EXPECT_DATA(1000, 0);
	for (int i = 0; i < 30; i++) {
		script_wait();
		assert_int_equal(script_drain(), 0);
		PEER_SENDS(.seq = 2000, .ack = 1000, .shuts_window = true);
	}
	PEER_SENDS(.seq = 2000, .ack = 1000, .window = 2500);
	EXPECT_DATA(1000, 1000);
	script.now += SCRIPT_RTT;
	PEER_SENDS(.seq = 2000, .ack = 2000, .window = 1500);
	assert_int_equal(script_drain(), 1500);
}

static void an_overtaken_segment_does_not_set_the_window(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 10, .length = 10, .window = 3000);
	PEER_SENDS(.seq = 0, .length = 10, .window = 9000);
	tcp_engine_queue(&script.engine, 9000);
	assert_int_equal(script_drain(), 3000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(small_writes_leave_at_once),
		cmocka_unit_test(a_super_frame_is_whole_segments_unless_it_is_the_last),
		cmocka_unit_test(sack_blocks_come_out_of_the_payload),
		cmocka_unit_test(slow_start_doubles_only_a_window_in_use),
		cmocka_unit_test(cubic_returns_to_its_plateau_and_then_probes_past_it),
		cmocka_unit_test(three_sacked_segments_start_recovery),
		cmocka_unit_test(one_sacked_segment_allows_a_quarter_of_a_round_trip),
		cmocka_unit_test(a_lost_retransmission_is_found_by_later_data),
		cmocka_unit_test(a_lost_retransmission_at_the_tail_is_probed),
		cmocka_unit_test(a_probe_finds_a_lost_flight),
		cmocka_unit_test(a_probe_prefers_new_data),
		cmocka_unit_test(a_probe_costs_window_only_if_it_repaired_a_loss),
		cmocka_unit_test(spurious_probes_give_a_round_trip_time),
		cmocka_unit_test(a_dsack_undoes_a_spurious_recovery),
		cmocka_unit_test(an_old_echo_undoes_a_spurious_timeout),
		cmocka_unit_test(a_timeout_starts_slowly_and_skips_what_was_sacked),
		cmocka_unit_test(timeouts_back_off_and_give_up),
		cmocka_unit_test(resent_bytes_are_not_timed_and_the_backoff_stays),
		cmocka_unit_test(what_the_peer_reneges_on_is_resent),
		cmocka_unit_test(impossible_sack_blocks_are_ignored),
		cmocka_unit_test(more_holes_than_the_scoreboard_holds_are_all_resent),
		cmocka_unit_test(newreno_resends_on_the_third_duplicate_and_on_partial_acks),
		cmocka_unit_test(a_shut_window_is_probed_for_as_long_as_the_peer_answers),
		cmocka_unit_test(a_window_that_shrank_is_respected),
		cmocka_unit_test(an_overtaken_segment_does_not_set_the_window),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
