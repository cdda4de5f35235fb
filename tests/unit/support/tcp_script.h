/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Plays the peer of one TCP engine, a segment at a time. Sequence numbers here count from the start
 * of each stream; the real ones wrap soon after it.
 */
#pragma once

#include "daemon/net/engine/engine.h"
#include "nvme/support/clock.h"

#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SCRIPT_SEGMENT 1000 /* the payload of a full segment */
#define SCRIPT_BUFFER_SIZE (64 * KIB)
#define SCRIPT_WINDOW 60000 /* the peer's, unless a segment says otherwise */
#define SCRIPT_RTT (100 * MICROSECOND)
#define SCRIPT_FIRST_TIMESTAMP 5000

struct script {
	struct tcp_engine engine;
	struct tcp_counters counters;
	struct stream_reader reader;
	uint64_t now;
	uint32_t max_length; /* for tcp_engine_output() */
	uint32_t received;   /* by the reader, which checks every byte */
	uint32_t received_in_sink;
	uint32_t reader_limit; /* it refuses bytes from here on */
	bool has_timestamps;
	uint8_t buffer[SCRIPT_BUFFER_SIZE];
};

extern struct script script;

struct script_segment {
	uint32_t seq, ack, length;
	uint8_t flags; /* ACK is implied, unless `lacks_ack` */
	uint8_t ecn;   /* the IP header's field */
	bool lacks_ack, shuts_window;
	uint16_t window;
	uint32_t timestamp, echo;
	struct sack_block sacks[3];
	bool is_corrupt, is_unfinished;
};

/* SACK and timestamps, no scaling, nothing in flight, ten segments of congestion window. */
struct tcp_saved_state script_saved_state(void);

void script_import(const struct tcp_saved_state *saved);

/* Imports, and takes the first ACK. NULL stands for script_saved_state(). */
void script_start(const struct tcp_saved_state *saved);

void script_input(const struct script_segment *segment);
#define PEER_SENDS(...) script_input(&(struct script_segment){__VA_ARGS__})

/* tcp_engine_output(), with sequence numbers made relative. */
bool script_output(struct tcp_output *output);

/* The next output, which must exist. */
struct tcp_output script_next(void);

/* Takes all output and returns the length of its payload. */
uint32_t script_drain(void);

/* Moves the clock to the engine's deadline, and returns how far that was. */
uint64_t script_wait(void);

#define EXPECT_SILENCE() assert_false(script_output(&(struct tcp_output){0}))

#define EXPECT_DATA(expected_seq, expected_length)                                                 \
	do {                                                                                       \
		struct tcp_output data = script_next();                                            \
		assert_int_equal(data.header.seq, expected_seq);                                   \
		assert_int_equal(data.length, expected_length);                                    \
	} while (0)

/* A bare ACK with exactly the SACK blocks that follow, if any, each as its start and end. */
#define EXPECT_ACK(...)                                                                            \
	do {                                                                                       \
		const uint32_t expected[] = {__VA_ARGS__};                                         \
		struct tcp_output ack = script_next();                                             \
		assert_int_equal(ack.length, 0);                                                   \
		assert_int_equal(ack.header.flags, TH_ACK);                                        \
		assert_int_equal(ack.header.ack, expected[0]);                                     \
		assert_int_equal(ack.header.sack_count, ARRAY_SIZE(expected) / 2);                 \
		assert_memory_equal(ack.header.sacks, expected + 1,                                \
				    sizeof(expected) - sizeof(*expected));                         \
	} while (0)
