/* SPDX-License-Identifier: BSD-3-Clause */
/* How a connection ends, resists segments that are not its own, and changes owner. */
#include "tests/unit/support/tcp_link.h"
#include "tests/unit/support/tcp_script.h"

#define EXPECT_STATE(expected) assert_int_equal(tcp_engine_state(&script.engine), expected)

static void expect_fin(uint32_t seq, uint32_t length)
{
	struct tcp_output output = script_next();

	assert_int_equal(output.header.seq, seq);
	assert_int_equal(output.length, length);
	assert_true(output.header.flags & TH_FIN);
}

static void the_peer_closes_first(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.length = 10, .flags = TH_FIN);
	EXPECT_STATE(TCP_STATE_PEER_CLOSED);
	assert_false(tcp_engine_can_export(&script.engine));
	EXPECT_ACK(11);
	PEER_SENDS(.seq = 11, .length = 10);
	EXPECT_ACK(11);
	assert_int_equal(script.received, 10);

	tcp_engine_queue(&script.engine, 1500);
	tcp_engine_close(&script.engine);
	tcp_engine_close(&script.engine);
	assert_false(script_next().header.flags & TH_FIN);
	expect_fin(1000, 500);
	PEER_SENDS(.seq = 11, .ack = 1500);
	EXPECT_STATE(TCP_STATE_PEER_CLOSED);
	PEER_SENDS(.seq = 11, .ack = 1501);
	EXPECT_STATE(TCP_STATE_CLOSED);
	assert_int_equal(tcp_engine_take_acknowledged(&script.engine), 1500);
	assert_int_equal(tcp_engine_deadline(&script.engine), NEVER);
	tcp_engine_abort(&script.engine);
	EXPECT_SILENCE();
}

static void we_close_first_and_the_fin_is_lost(void **state)
{
	(void)state;
	script_start(NULL);
	tcp_engine_close(&script.engine);
	assert_false(tcp_engine_can_export(&script.engine));
	expect_fin(0, 0);
	script_wait();
	expect_fin(0, 0);
	PEER_SENDS(.ack = 1, .length = 10);
	EXPECT_STATE(TCP_STATE_OPEN);
	PEER_SENDS(.seq = 10, .ack = 1, .flags = TH_FIN);
	EXPECT_STATE(TCP_STATE_PEER_CLOSED);
	EXPECT_ACK(11);
	EXPECT_STATE(TCP_STATE_CLOSED);
}

static void both_close_at_once(void **state)
{
	(void)state;
	script_start(NULL);
	tcp_engine_close(&script.engine);
	expect_fin(0, 0);
	PEER_SENDS(.flags = TH_FIN);
	EXPECT_ACK(1);
	EXPECT_STATE(TCP_STATE_PEER_CLOSED);
	PEER_SENDS(.seq = 1, .ack = 1);
	EXPECT_STATE(TCP_STATE_CLOSED);
}

static void a_fin_waits_for_the_hole_and_the_reader(void **state)
{
	(void)state;
	script_start(NULL);
	script.reader_limit = 150;
	PEER_SENDS(.seq = 100, .length = 100, .flags = TH_FIN);
	EXPECT_ACK(0, 100, 201);
	EXPECT_STATE(TCP_STATE_OPEN);
	PEER_SENDS(.seq = 0, .length = 100);
	EXPECT_ACK(201);
	EXPECT_STATE(TCP_STATE_OPEN);
	script.reader_limit = UINT32_MAX;
	tcp_engine_resume(&script.engine, &script.reader);
	EXPECT_STATE(TCP_STATE_PEER_CLOSED);
	assert_int_equal(script.received, 200);
}

/* RFC 5961, 3.2. */
static void only_an_exact_reset_counts(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.seq = 100000, .flags = TH_RST);
	PEER_SENDS(.seq = -1, .flags = TH_RST);
	EXPECT_SILENCE();
	PEER_SENDS(.seq = 1, .flags = TH_RST);
	EXPECT_ACK(0);
	EXPECT_STATE(TCP_STATE_OPEN);
	tcp_engine_queue(&script.engine, 10);
	PEER_SENDS(.seq = 0, .flags = TH_RST, .lacks_ack = true);
	EXPECT_STATE(TCP_STATE_RESET);
	PEER_SENDS(.length = 10);
	tcp_engine_abort(&script.engine);
	EXPECT_SILENCE();
	assert_int_equal(script.received, 0);
	assert_int_equal(tcp_engine_deadline(&script.engine), NEVER);
}

/* RFC 5961, 4.2. A host that has restarted has a new timestamp clock, too. */
static void a_new_syn_is_challenged_and_the_reset_that_follows_counts(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.length = 2000, .timestamp = 9000);
	EXPECT_ACK(2000);
	PEER_SENDS(.seq = 123456789, .flags = TH_SYN, .lacks_ack = true, .timestamp = 3);
	EXPECT_ACK(2000);
	EXPECT_STATE(TCP_STATE_OPEN);
	PEER_SENDS(.seq = 2000, .flags = TH_RST, .lacks_ack = true, .timestamp = 3);
	EXPECT_STATE(TCP_STATE_RESET);
}

/* RFC 5961, 5.2. */
static void data_needs_a_plausible_ack(void **state)
{
	(void)state;
	script_start(NULL);
	PEER_SENDS(.length = 10, .lacks_ack = true);
	EXPECT_SILENCE();
	PEER_SENDS(.length = 10, .ack = 1);
	EXPECT_ACK(0);
	script.now += SECOND;
	PEER_SENDS(.length = 10, .ack = -SCRIPT_WINDOW - 1);
	EXPECT_ACK(0);
	assert_int_equal(script.received, 0);
	PEER_SENDS(.length = 10, .ack = -SCRIPT_WINDOW);
	assert_int_equal(script.received, 10);
}

static void challenges_are_limited_but_the_last_is_answered(void **state)
{
	(void)state;
	unsigned answers = 0;

	script_start(NULL);
	for (int i = 0; i < 990; i++, script.now += MILLISECOND) {
		PEER_SENDS(.flags = TH_SYN);
		answers += script_output(&(struct tcp_output){0});
	}
	assert_in_range(answers, 10, 21);
	script_wait();
	EXPECT_ACK(0);
	assert_int_equal(tcp_engine_deadline(&script.engine), NEVER);
}

static void abort_sends_one_reset(void **state)
{
	(void)state;
	script_start(NULL);
	tcp_engine_queue(&script.engine, 50000);
	assert_int_equal(script_drain(), 10000);
	tcp_engine_abort(&script.engine);
	EXPECT_STATE(TCP_STATE_RESET);

	struct tcp_output output = script_next();

	assert_int_equal(output.header.flags, TH_RST | TH_ACK);
	assert_int_equal(output.header.seq, 10000);
	assert_int_equal(output.length, 0);
	EXPECT_SILENCE();
}

static void export_describes_the_connection_as_it_is_now(void **state)
{
	struct tcp_saved_state before = script_saved_state(), after;

	(void)state;
	before.send_scale = 2;
	before.receive_scale = 3;
	script_start(&before);
	tcp_engine_queue(&script.engine, 3000);
	script_drain();
	script.now += SCRIPT_RTT;
	PEER_SENDS(.length = 2000, .ack = 1000, .window = 5000);
	PEER_SENDS(.seq = 9000, .length = 10, .ack = 1000, .window = 5000);

	uint32_t window = script_next().header.window << 3;

	assert_true(tcp_engine_can_export(&script.engine));
	tcp_engine_export(&script.engine, &after, script.now + 5 * MILLISECOND);
	assert_int_equal(after.send_unacknowledged - before.send_next, 1000);
	assert_int_equal(after.send_next - before.send_next, 3000);
	assert_int_equal(after.send_window, 20000);
	assert_int_equal(after.max_send_window, SCRIPT_WINDOW);
	assert_int_equal(after.send_window_seq, after.receive_next);
	assert_int_equal(after.receive_next - before.receive_next, 2000);
	assert_int_equal(after.receive_window, window);
	assert_int_equal(after.mss, before.mss);
	assert_int_equal(after.send_scale, 2);
	assert_int_equal(after.receive_scale, 3);
	assert_true(after.has_sack && after.has_timestamps);
	assert_int_equal(after.timestamp, SCRIPT_FIRST_TIMESTAMP + 5);
	assert_int_equal(after.smoothed_rtt_us, SCRIPT_RTT / MICROSECOND);
	assert_int_equal(after.congestion_window, 10);
}

static void imported_bytes_are_resent_and_give_no_round_trip_time(void **state)
{
	struct tcp_saved_state saved = script_saved_state();

	(void)state;
	saved.send_next += 2500;
	script_start(&saved);
	script.now += MILLISECOND;
	PEER_SENDS(.ack = 2000, .echo = SCRIPT_FIRST_TIMESTAMP - 4000);
	assert_int_equal(tcp_engine_take_acknowledged(&script.engine), 2000);
	assert_int_equal(tcp_engine_health(&script.engine).smoothed_rtt_us, saved.smoothed_rtt_us);
	assert_in_range(script_wait(), 1, 5 * MILLISECOND);

	struct tcp_output output = script_next();

	assert_int_equal(output.header.seq, 2000);
	assert_int_equal(output.offset, 0);
	assert_int_equal(output.length, 500);
}

static uint32_t near(uint64_t *random, uint32_t center)
{
	uint32_t reach = 1U << tcp_link_random(random, 17);

	return center + tcp_link_random(random, 2 * reach) - reach;
}

static void send_nonsense(uint64_t *random, uint32_t seq, uint32_t acknowledged, uint32_t sent)
{
	struct script_segment segment = {.seq = near(random, seq)};

	segment.ack = tcp_link_random(random, 20) ? acknowledged : near(random, acknowledged);
	segment.length = tcp_link_random(random, 2) ? near(random, 0) % 3000 : 0;
	segment.flags = tcp_link_random(random, 5000) ? 0 : TH_FIN;
	segment.window = tcp_link_random(random, 4) ? 0 : near(random, 0);
	segment.shuts_window = !tcp_link_random(random, 50);
	segment.echo = near(random, SCRIPT_FIRST_TIMESTAMP);
	for (unsigned i = tcp_link_random(random, 4); i--;) {
		segment.sacks[i].start =
			acknowledged + tcp_link_random(random, sent - acknowledged + 1);
		segment.sacks[i].end = near(random, segment.sacks[i].start);
	}
	script_input(&segment);
}

static void endure_nonsense(uint64_t random, bool has_sack)
{
	struct tcp_saved_state saved = script_saved_state();
	uint32_t queued = 0, sent = 0, acknowledged = 0, seq = 0;
	struct tcp_output output;

	saved.has_sack = has_sack;
	saved.congestion_window = 60;
	script_start(&saved);
	script.max_length = tcp_link_random(&random, 2) * 5000;
	for (int step = 0; step < 3000; step++) {
		uint32_t length = tcp_link_random(&random, 200);

		script.now += tcp_link_random(&random, 500) ? length * 10 : 300 * MILLISECOND;
		script.reader_limit = script.received + tcp_link_random(&random, 2000);
		tcp_engine_resume(&script.engine, &script.reader);
		tcp_engine_queue(&script.engine, length);
		queued += length;
		send_nonsense(&random, seq, acknowledged, sent);
		acknowledged += tcp_engine_take_acknowledged(&script.engine);
		assert_true(acknowledged <= sent);
		while (script_output(&output)) {
			seq = output.header.ack;
			if (!output.length)
				continue;
			assert_int_equal(output.header.seq, acknowledged + output.offset);
			assert_in_range(output.header.seq, acknowledged, sent);
			sent = MAX(sent, output.header.seq + output.length);
			assert_true(sent <= queued);
		}
		assert_true(tcp_engine_deadline(&script.engine) > script.now);
	}
	assert_true(script.received > 0 && acknowledged > 0);
}

/* The reader checks each byte, and nothing may be sent that is not in the queue. */
static void random_segments_corrupt_neither_stream(void **state)
{
	(void)state;
	for (uint64_t seed = 0; seed < 30; seed++)
		endure_nonsense(seed, seed % 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_peer_closes_first),
		cmocka_unit_test(we_close_first_and_the_fin_is_lost),
		cmocka_unit_test(both_close_at_once),
		cmocka_unit_test(a_fin_waits_for_the_hole_and_the_reader),
		cmocka_unit_test(only_an_exact_reset_counts),
		cmocka_unit_test(a_new_syn_is_challenged_and_the_reset_that_follows_counts),
		cmocka_unit_test(data_needs_a_plausible_ack),
		cmocka_unit_test(challenges_are_limited_but_the_last_is_answered),
		cmocka_unit_test(abort_sends_one_reset),
		cmocka_unit_test(export_describes_the_connection_as_it_is_now),
		cmocka_unit_test(imported_bytes_are_resent_and_give_no_round_trip_time),
		cmocka_unit_test(random_segments_corrupt_neither_stream),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
