/* SPDX-License-Identifier: BSD-3-Clause */
/* ECN, DCTCP, proportional rate reduction, pacing and rto_min, one segment at a time. */
#include "tests/unit/support/tcp_script.h"

#define CE IPTOS_ECN_CE
#define ECT IPTOS_ECN_ECT0

/* So that the pacer has nothing to hold back. */
#define A_WHILE (10 * MICROSECOND)

static void start(enum congestion_control control, bool has_ecn, uint32_t window)
{
	struct tcp_saved_state saved = script_saved_state();

	saved.congestion_control = control;
	saved.has_ecn = has_ecn;
	saved.congestion_window = window;
	script_start(&saved);
}

static uint32_t window(void)
{
	return sender_settled_window(&script.engine.sender);
}

static void send_flight(uint32_t length, uint32_t queued)
{
	tcp_engine_queue(&script.engine, queued);
	assert_int_equal(script_drain(), length);
	script.now += SCRIPT_RTT;
}

/* Takes all that the windows allow, at the pacer's pace. */
static uint32_t drain_paced(void)
{
	uint32_t length = script_drain();

	while (script.engine.sender.pacer.wake_at != NEVER) {
		script_wait();
		length += script_drain();
	}
	return length;
}

static void expect_echo(uint32_t ack, bool echoes)
{
	struct tcp_output output = script_next();

	assert_int_equal(output.header.ack, ack);
	assert_int_equal(output.header.flags, TH_ACK | (echoes ? TCP_ECE : 0));
}

static void without_ecn_its_bits_are_neither_set_nor_heeded(void **state)
{
	(void)state;
	start(CONGESTION_CUBIC, false, 10);
	tcp_engine_queue(&script.engine, 1000);
	assert_int_equal(script_next().header.ecn, 0);
	PEER_SENDS(.ack = 1000, .length = 2000, .flags = TCP_ECE, .ecn = CE);
	expect_echo(2000, false);
	assert_int_equal(window(), 10000);
}

/* RFC 3168, 6.1.4 and 6.1.5; RFC 8257, 3.6 and 4.1. */
static void only_new_data_is_ecn_capable_except_with_dctcp(void **state)
{
	(void)state;
	for (enum congestion_control control = 0; control <= CONGESTION_DCTCP; control++) {
		uint8_t others = control == CONGESTION_DCTCP ? ECT : 0;

		start(control, true, 10);
		tcp_engine_queue(&script.engine, 1000);
		assert_int_equal(script_next().header.ecn, ECT);
		script_wait();
		assert_int_equal(script_next().header.ecn, others); /* a tail probe */
		PEER_SENDS(.length = 2000);
		assert_int_equal(script_next().header.ecn, others);
		tcp_engine_abort(&script.engine);
		assert_int_equal(script_next().header.ecn, others);
	}
}

/* RFC 3168, 6.1.3. */
static void a_mark_is_echoed_until_cwr(void **state)
{
	(void)state;
	start(CONGESTION_CUBIC, true, 10);
	PEER_SENDS(.length = 100, .ecn = CE);
	expect_echo(100, true);
	PEER_SENDS(.seq = 100, .length = 2000, .ecn = ECT);
	expect_echo(2100, true);
	PEER_SENDS(.seq = 2100, .length = 100, .flags = TCP_CWR, .ecn = CE);
	expect_echo(2200, true);
	PEER_SENDS(.seq = 2200, .length = 100, .flags = TCP_CWR, .ecn = ECT);
	expect_echo(2300, false);

	/* CWR in the same batch does not hide a mark. */
	PEER_SENDS(.seq = 2300, .length = 100, .ecn = CE);
	PEER_SENDS(.seq = 2400, .length = 100, .flags = TCP_CWR, .ecn = ECT);
	expect_echo(2400, true);
	expect_echo(2500, false);
	assert_int_equal(counter_read(&script.counters.ce_received), 3);
}

static void marks_on_segments_that_do_not_count_are_ignored(void **state)
{
	(void)state;
	start(CONGESTION_CUBIC, true, 10);
	PEER_SENDS(.ecn = CE);
	PEER_SENDS(.length = 100, .ecn = CE, .is_corrupt = true);
	PEER_SENDS(.seq = 1000000, .length = 100, .ecn = CE, .flags = TCP_ECE);
	expect_echo(0, false);
	assert_int_equal(window(), 10000);
}

/* RFC 3168, 6.1.2. */
static void echoes_reduce_once_for_each_window_and_bring_one_cwr(void **state)
{
	(void)state;
	start(CONGESTION_RENO, true, 20);
	script.max_length = FRAME_MAX_SUPER_PAYLOAD;
	send_flight(20000, 20000);
	for (uint32_t ack = 2000; ack <= 20000; ack += 2000) {
		PEER_SENDS(.ack = ack, .flags = TCP_ECE);
		assert_int_equal(window(), 10000);
	}
	PEER_SENDS(.ack = 20000, .flags = TCP_ECE);
	assert_int_equal(window(), 10000);
	tcp_engine_queue(&script.engine, 4000);

	struct tcp_output first = script_next(), second = script_next();

	assert_int_equal(first.header.flags, TH_ACK | TCP_CWR);
	assert_int_equal(first.length, SCRIPT_SEGMENT);
	assert_int_equal(second.header.flags & TCP_CWR, 0);
	PEER_SENDS(.ack = 21000, .flags = TCP_ECE);
	assert_int_equal(window(), 5000);
	assert_int_equal(counter_read(&script.counters.ecn_reductions), 2);
	assert_int_equal(tcp_engine_health(&script.engine).retransmits, 0);
}

static void a_loss_brings_cwr_on_new_data_only(void **state)
{
	(void)state;
	start(CONGESTION_CUBIC, true, 10);
	send_flight(10000, 11000);
	PEER_SENDS(.sacks = {{1000, 10000}});
	assert_int_equal(script_next().header.flags, TH_ACK);
	assert_int_equal(script_next().header.flags, TH_ACK | TH_PUSH | TCP_CWR);
}

static void a_loss_and_a_mark_in_one_window_reduce_once(void **state)
{
	(void)state;
	for (int mark_is_first = 0; mark_is_first < 2; mark_is_first++) {
		start(CONGESTION_RENO, true, 20);
		send_flight(20000, 20000);
		PEER_SENDS(.ack = 1000, .flags = mark_is_first ? TCP_ECE : 0);
		PEER_SENDS(.ack = 1000, .sacks = {{2000, 6000}});
		EXPECT_DATA(1000, 1000);
		PEER_SENDS(.ack = 1000, .sacks = {{2000, 9000}}, .flags = TCP_ECE);
		assert_int_equal(window(), 10000);
	}
}

static void an_echo_keeps_a_spurious_recovery_from_being_undone(void **state)
{
	(void)state;
	for (int echoes = 0; echoes < 2; echoes++) {
		start(CONGESTION_RENO, true, 10);
		send_flight(8000, 8000);
		PEER_SENDS(.sacks = {{1000, 4000}});
		EXPECT_DATA(0, 1000);
		PEER_SENDS(.ack = 8000, .sacks = {{0, 1000}}, .flags = echoes ? TCP_ECE : 0);
		assert_int_equal(window(), echoes ? 5000 : 10000);
	}
}

static void reno_adds_a_segment_each_round_trip(void **state)
{
	struct congestion congestion;

	(void)state;
	congestion_init(&congestion, CONGESTION_RENO, 20, 20, SCRIPT_SEGMENT);
	for (unsigned round = 0; round < 10; round++) {
		for (unsigned part = 0; part < 10; part++)
			congestion_grow(&congestion, congestion.window / 10, SECOND, 0);
	}
	assert_in_range(congestion.window, 29900, 30000);
}

/* RFC 8257, 3.2. */
static void dctcp_acknowledges_each_run_of_marks_apart(void **state)
{
	const uint8_t marks[] = {ECT, CE, CE, CE, ECT, CE};

	(void)state;
	start(CONGESTION_DCTCP, true, 10);
	for (uint32_t i = 0; i < ARRAY_SIZE(marks); i++)
		PEER_SENDS(.seq = 100 * i, .length = 100, .ecn = marks[i]);
	expect_echo(100, false);
	expect_echo(400, true);
	expect_echo(500, false);
	expect_echo(600, true);
	EXPECT_SILENCE();

	/* Without a change, ACKs are delayed as usual. The echo ends without CWR. */
	PEER_SENDS(.seq = 600, .length = 100, .ecn = CE);
	EXPECT_SILENCE();
	PEER_SENDS(.seq = 700, .length = 100, .ecn = ECT);
	expect_echo(700, true);
	expect_echo(800, false);
}

/* Sends ten segments, and has the first `marked` of them echoed. */
static void run_marked_round(uint32_t *acknowledged, unsigned marked)
{
	script.engine.sender.congestion.window = 10000;
	script.now += SCRIPT_RTT;
	tcp_engine_queue(&script.engine, 10000);
	assert_int_equal(drain_paced(), 10000);
	script.now += SCRIPT_RTT;
	for (unsigned i = 0; i < 10; i++)
		PEER_SENDS(.ack = *acknowledged += 1000, .flags = i < marked ? TCP_ECE : 0);
}

/* RFC 8257, 3.3, with g = 1/16. */
static void dctcp_reduces_by_half_of_the_marked_share(void **state)
{
	uint32_t acknowledged = 0;

	(void)state;
	start(CONGESTION_DCTCP, true, 10);
	run_marked_round(&acknowledged, 10);
	assert_int_equal(window(), 5000); /* alpha starts at 1 */
	for (unsigned round = 0; round < 150; round++)
		run_marked_round(&acknowledged, 5);
	assert_float_equal(script.engine.ecn.alpha, 0.5, 0.005);
	assert_int_equal(window(), 8000); /* the cut of 2.5 segments is rounded down */
	for (unsigned round = 0; round < 11; round++)
		run_marked_round(&acknowledged, 0);
	assert_float_equal(script.engine.ecn.alpha, 0.25, 0.02); /* (15/16)^11 is 0.49 */
}

/* RFC 8257, 3.5. */
static void dctcp_halves_for_a_loss_even_after_a_mild_reduction(void **state)
{
	(void)state;
	start(CONGESTION_DCTCP, true, 20);
	script.engine.ecn.alpha = 0;
	send_flight(20000, 20000);
	PEER_SENDS(.ack = 1000, .flags = TCP_ECE);
	assert_int_equal(window(), 20000);
	PEER_SENDS(.ack = 1000, .sacks = {{2000, 6000}});
	assert_int_equal(window(), 10000);
}

/* What is sent for each ACK, as it reports one more segment after the first `lost` of 20. */
static void expect_recovery(uint32_t lost, const char *expected)
{
	char sent[20] = {0};

	start(CONGESTION_RENO, false, 20);
	send_flight(20000, 20000);
	PEER_SENDS(.sacks = {{lost * 1000, lost * 1000 + 2000}});
	tcp_engine_queue(&script.engine, 100000);
	for (uint32_t end = lost + 3; end <= 20; end++) {
		PEER_SENDS(.sacks = {{lost * 1000, end * 1000}});
		sent[end - lost - 3] = (char)('0' + script_drain() / 1000);
		script.now += A_WHILE / 2;
	}
	assert_string_equal(sent, expected);
}

/* The two examples of RFC 6937, 3.1, from the third duplicate ACK on, without limited transmit. */
static void one_loss_sends_on_every_second_ack(void **state)
{
	(void)state;
	expect_recovery(1, "10101010101001111");
}

static void a_burst_of_losses_slow_starts_back_to_the_threshold(void **state)
{
	(void)state;
	expect_recovery(15, "222");
}

static void marks_too_reduce_the_rate_without_a_pause(void **state)
{
	(void)state;
	start(CONGESTION_RENO, true, 20);
	send_flight(20000, 100000);
	for (uint32_t ack = 2000; ack <= 16000; ack += 2000) {
		PEER_SENDS(.ack = ack, .flags = TCP_ECE);
		assert_int_equal(script_drain(), 1000);
		script.now += A_WHILE;
	}
}

static void start_paced(void)
{
	struct tcp_saved_state saved = script_saved_state();

	saved.smoothed_rtt_us = 2400;
	saved.congestion_window = saved.slow_start_threshold = 20;
	script_start(&saved);
	script.max_length = FRAME_MAX_SUPER_PAYLOAD;
	tcp_engine_queue(&script.engine, 100000);
}

/* 1.2 windows of 20 segments in 2.4 ms are two segments in 200 us. */
static void after_congestion_a_window_is_spread_over_the_round_trip(void **state)
{
	(void)state;
	start_paced();
	for (uint32_t seq = 0; seq < 20000; seq += 2000) {
		if (seq)
			assert_in_range(script_wait(), 199 * MICROSECOND, 201 * MICROSECOND);
		EXPECT_DATA(seq, 2000);
		EXPECT_SILENCE();
	}
	assert_true(script_wait() > MILLISECOND); /* a full window needs no pacing timer */
}

static void a_late_timer_does_not_lower_the_pace(void **state)
{
	(void)state;
	start_paced();
	assert_int_equal(script_drain(), 2000);
	script.now += 610 * MICROSECOND;
	assert_int_equal(script_drain(), 6000);
}

/* Returns how long the engine took to give up, and notes its first timeout. */
static uint64_t go_unanswered(uint32_t rto_min_us, uint64_t *first_timeout)
{
	struct tcp_saved_state saved = script_saved_state();

	saved.has_sack = false; /* and so no probes */
	saved.metrics.rto_min_us = rto_min_us;
	script_start(&saved);
	tcp_engine_queue(&script.engine, 1000);
	script_drain();

	uint64_t total = *first_timeout = script_wait();

	for (script_drain(); tcp_engine_state(&script.engine) == TCP_STATE_OPEN; script_drain()) {
		/* Three would hand the flow back. */
		if (total < SECOND)
			assert_in_range(tcp_engine_health(&script.engine).consecutive_timeouts, 0,
					2);
		total += script_wait();
	}
	return total;
}

static void rto_min_sets_the_timeout_but_not_the_patience(void **state)
{
	const uint32_t settings[][2] = {{0, 200000}, {5000, 5000}, {1, 1000}, {500000, 500000}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		uint64_t first, total = go_unanswered(settings[i][0], &first);

		assert_int_equal(first, SCRIPT_RTT + settings[i][1] * MICROSECOND);
		assert_in_range(total, 75 * SECOND, 100 * SECOND);
	}
}

static void a_route_bounds_both_windows_and_hastens_acks(void **state)
{
	struct tcp_saved_state saved = script_saved_state();

	(void)state;
	saved.metrics =
		(struct tcp_metrics){.cwnd_clamp = 4, .window_clamp = 12000, .quickack = true};
	script_start(&saved);
	tcp_engine_queue(&script.engine, 8000);
	assert_int_equal(script_drain(), 4000);
	tcp_engine_queue(&script.engine, 8000);
	PEER_SENDS(.ack = 4000);
	assert_int_equal(script_drain(), 4000);
	PEER_SENDS(.ack = 4000, .length = 100);
	assert_int_equal(script_next().header.window, 12000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(without_ecn_its_bits_are_neither_set_nor_heeded),
		cmocka_unit_test(only_new_data_is_ecn_capable_except_with_dctcp),
		cmocka_unit_test(a_mark_is_echoed_until_cwr),
		cmocka_unit_test(marks_on_segments_that_do_not_count_are_ignored),
		cmocka_unit_test(echoes_reduce_once_for_each_window_and_bring_one_cwr),
		cmocka_unit_test(a_loss_brings_cwr_on_new_data_only),
		cmocka_unit_test(a_loss_and_a_mark_in_one_window_reduce_once),
		cmocka_unit_test(an_echo_keeps_a_spurious_recovery_from_being_undone),
		cmocka_unit_test(reno_adds_a_segment_each_round_trip),
		cmocka_unit_test(dctcp_acknowledges_each_run_of_marks_apart),
		cmocka_unit_test(dctcp_reduces_by_half_of_the_marked_share),
		cmocka_unit_test(dctcp_halves_for_a_loss_even_after_a_mild_reduction),
		cmocka_unit_test(one_loss_sends_on_every_second_ack),
		cmocka_unit_test(a_burst_of_losses_slow_starts_back_to_the_threshold),
		cmocka_unit_test(marks_too_reduce_the_rate_without_a_pause),
		cmocka_unit_test(after_congestion_a_window_is_spread_over_the_round_trip),
		cmocka_unit_test(a_late_timer_does_not_lower_the_pace),
		cmocka_unit_test(rto_min_sets_the_timeout_but_not_the_patience),
		cmocka_unit_test(a_route_bounds_both_windows_and_hastens_acks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
