/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Sending from the pool, to a NIC in plain memory that reads its descriptors late. It checks the
 * kernel's rules for them, and the limit of ice and i40e.
 */
#include "daemon/net/xdp/transmit_ring.h"
#include "daemon/worker/buffer_references.h"
#include "daemon/worker/region.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define FRAME_SIZE 4096
#define FRAMES_SIZE ((size_t)XSK_TRANSMIT_FRAMES * FRAME_SIZE)
#define PACKET_DESCRIPTORS 8
#define MAX_STREAM (24 * MIB)

struct ring_memory {
	uint32_t producer, consumer, flags;
	struct xdp_desc entries[XSK_POOL_DESCRIPTORS];
};

#define RING_IN(memory)                                                                            \
	.mask = XSK_POOL_DESCRIPTORS - 1, .size = XSK_POOL_DESCRIPTORS,                            \
	.producer = &(memory).producer, .consumer = &(memory).consumer, .ring = (memory).entries,  \
	.flags = &(memory).flags

struct fixture {
	struct worker worker;
	struct xsk_queue queue;
	struct queue_socket socket;
	struct region region;
	struct ring_memory transmit, completion;
	struct transmitter *transmitter;
	struct buffer_user user;
	struct send_queue sends;
	unsigned seed;
	size_t bytes_from_pool, bytes_seen;
	uint32_t stream_end;
	uint8_t stream[MAX_STREAM]; /* what the peer must see, by sequence number */
};

static int set_up(void **state)
{
	struct fixture *fixture = aligned_alloc(CACHE_LINE, sizeof(*fixture));
	struct queue_set queues = {.packet_descriptors = PACKET_DESCRIPTORS};
	struct error error;

	assert_non_null(fixture);
	memset(fixture, 0, offsetof(struct fixture, stream));
	assert_int_equal(
		region_map(&fixture->region, FRAMES_SIZE + WORKER_POOL_SIZE, NULL, 0, &error), 0);
	assert_int_equal(
		worker_init(&fixture->worker, 0, 0, fixture->region.base + FRAMES_SIZE, &error), 0);
	fixture->queue = (struct xsk_queue){.zero_copy = true,
					    .frames = fixture->region.base,
					    .frame_size = FRAME_SIZE,
					    .pool_offset = FRAMES_SIZE,
					    .completion = {RING_IN(fixture->completion)}};
	fixture->socket = (struct queue_socket){.queue = &fixture->queue,
						.transmit = {RING_IN(fixture->transmit)}};
	queues.sending_sockets[0] = &fixture->socket;
	fixture->transmitter = ring_transmitter_open(&queues, &fixture->worker);
	fixture->user.host = 2;
	buffer_user_join(&fixture->user, &fixture->worker);
	assert_int_equal(send_queue_init(&fixture->sends, 256, 16 * KIB, &fixture->user), 0);
	*state = fixture;
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	fixture->transmitter->close(fixture->transmitter);
	send_queue_destroy(&fixture->sends);
	worker_destroy(&fixture->worker);
	region_unmap(&fixture->region);
	free(fixture);
	return 0;
}

static uint32_t random_below(struct fixture *fixture, uint32_t limit)
{
	return rand_r(&fixture->seed) % limit;
}

static void fill(struct fixture *fixture, uint8_t *bytes, uint32_t length)
{
	for (uint32_t i = 0, at = fixture->stream_end; i < length; i++, at++)
		fixture->stream[at] = bytes[i] = at % 251 + 1;
	fixture->stream_end += length;
}

/* `sent` of the buffer's `size` bytes are sent. */
static void add_answer(struct fixture *fixture, uint32_t size, uint32_t sent, bool is_zeros)
{
	uint32_t headers = 1 + random_below(fixture, 100);
	uint8_t *buffer =
		buffer_get(&fixture->user, (struct buffer_claim){2, size, BUFFER_FOR_ANSWER}, NULL);

	assert_non_null(buffer);
	fill(fixture, send_queue_add_headers(&fixture->sends, headers), headers);
	buffer_pass_to_host(&fixture->user, buffer);
	send_queue_add_buffer(&fixture->sends, buffer, sent, is_zeros);
	fill(fixture, buffer, sent);
	if (is_zeros)
		memset(fixture->stream + fixture->stream_end - sent, 0, sent);
}

/* A connection sends what the ring takes, and ends. The next one then reuses its buffers. */
static void send_and_end(struct fixture *fixture, uint32_t mtu)
{
	static uint8_t receive_buffer[RECEIVER_FULL_BUFFER];
	uint32_t start = fixture->stream_end - fixture->sends.length;
	const struct tcp_saved_state saved = {.send_unacknowledged = start,
					      .send_next = start,
					      .send_window = 16 * MIB,
					      .max_send_window = 16 * MIB,
					      .mss = mtu - 40,
					      .congestion_window = 10000};
	const struct flow_key key = {.peer_address = {[10] = 0xff, [11] = 0xff}};
	struct tcp_engine engine;
	struct outbound_flow flow = {.engine = &engine, .payload = &fixture->sends, .mtu = mtu};
	uint64_t now = ++fixture->worker.loop.now;

	frame_template_init(&flow.template, &key, &(struct frame_route){0});
	tcp_engine_import(&engine, &saved, receive_buffer, sizeof(receive_buffer),
			  &fixture->worker.counters.tcp, now);
	tcp_engine_queue(&engine, fixture->sends.length);
	for (unsigned passes = 0; passes < 10; passes++)
		fixture->transmitter->send(fixture->transmitter, &flow, now);
	send_queue_release(&fixture->sends, fixture->sends.length);
}

static void check_packet(struct fixture *fixture)
{
	static uint8_t payload[9000];
	struct iovec chunks[PACKET_DESCRIPTORS];
	const struct xdp_desc *descriptor;
	struct segment segment;
	unsigned count = 0;

	do {
		assert_true(count < PACKET_DESCRIPTORS);
		assert_int_not_equal(fixture->transmit.consumer, fixture->transmit.producer);
		descriptor = &fixture->transmit
				      .entries[fixture->transmit.consumer++ % XSK_POOL_DESCRIPTORS];
		assert_in_range(descriptor->len, 1, FRAME_SIZE - descriptor->addr % FRAME_SIZE);
		assert_true(descriptor->addr < fixture->region.size);
		chunks[count++] =
			(struct iovec){fixture->region.base + descriptor->addr, descriptor->len};
		fixture->bytes_from_pool += descriptor->addr >= FRAMES_SIZE ? descriptor->len : 0;
	} while (descriptor->options == XDP_PKT_CONTD);
	assert_int_equal(descriptor->options, 0);
	assert_true(frame_parse(chunks, count, false, &segment));
	assert_true(segment_verify(&segment, payload));
	assert_true(!memcmp(payload, fixture->stream + segment.header.seq, segment.payload_length));
	fixture->bytes_seen += segment.payload_length;
	fixture->completion.producer += count;
}

static void run_nic(struct fixture *fixture, unsigned packets)
{
	assert_true(fixture->transmit.producer - fixture->completion.consumer <=
		    XSK_POOL_DESCRIPTORS);
	while (packets-- && fixture->transmit.consumer != fixture->transmit.producer)
		check_packet(fixture);
}

static void fire_the_timer(struct fixture *fixture)
{
	struct loop_timer *timer = fixture->worker.loop.timers;

	assert_non_null(timer);
	loop_timer_cancel(timer);
	timer->expired(timer);
}

static size_t in_use(const struct fixture *fixture)
{
	return buffer_pool_bytes_in_use(&fixture->worker.pool);
}

static void read_data_is_not_copied(void **state)
{
	struct fixture *fixture = *state;

	for (unsigned i = 0; i < 32; i++)
		add_answer(fixture, 4 * KIB, 4 * KIB, false);
	send_and_end(fixture, 9000);
	assert_int_equal(in_use(fixture), 128 * KIB);
	run_nic(fixture, UINT32_MAX);
	assert_int_equal(fixture->bytes_seen, fixture->stream_end);
	assert_in_range(fixture->bytes_from_pool, 120 * KIB, 128 * KIB);
	fire_the_timer(fixture);
	assert_int_equal(in_use(fixture), 0);
	assert_null(fixture->worker.loop.timers);
}

static void a_late_nic_reads_what_was_sent(void **state)
{
	static const uint32_t sizes[] = {4, 512, 516, 1024, 4096, 4096, 4100, 8192, 20000};
	static const uint32_t mtus[] = {1280, 1500, 4200, 9000, 9000};
	struct fixture *fixture = *state;

	while (fixture->stream_end < MAX_STREAM - MIB) {
		for (unsigned count = 1 + random_below(fixture, 30); count--;) {
			uint32_t size = sizes[random_below(fixture, ARRAY_SIZE(sizes))];

			add_answer(fixture, size, size, !random_below(fixture, 4));
		}
		if (!random_below(fixture, 10))
			send_queue_move_to_heap(&fixture->sends);
		send_and_end(fixture, mtus[random_below(fixture, ARRAY_SIZE(mtus))]);
		/* So seldom that the ring is often full. */
		if (!random_below(fixture, 20))
			run_nic(fixture, random_below(fixture, 1000));
	}
	run_nic(fixture, UINT32_MAX);
	assert_in_range(fixture->bytes_seen, MAX_STREAM / 4, fixture->stream_end - 1);
	send_and_end(fixture, 1500);
	assert_int_equal(in_use(fixture), 0);
}

static void a_stuck_nic_keeps_a_bounded_part_of_the_pool(void **state)
{
	struct fixture *fixture = *state;

	for (unsigned i = 0; i < 400; i++) {
		add_answer(fixture, 128 * KIB, KIB, false);
		send_and_end(fixture, 1500);
	}
	assert_int_equal(in_use(fixture), MAX_REFERENCED);
	fire_the_timer(fixture);
	assert_int_equal(in_use(fixture), MAX_REFERENCED);
	run_nic(fixture, UINT32_MAX);
	assert_int_equal(fixture->bytes_seen, fixture->stream_end);
	fire_the_timer(fixture);
	assert_int_equal(in_use(fixture), 0);
}

static void buffers_in_the_ring_outlast_the_interface(void **state)
{
	struct fixture *fixture = *state;

	add_answer(fixture, 64 * KIB, 64 * KIB, false);
	send_and_end(fixture, 9000);

	struct loop_timer *release = fixture->transmitter->stop(fixture->transmitter);

	assert_non_null(release);
	assert_null(fixture->worker.loop.timers);
	assert_true(in_use(fixture) >= 64 * KIB);
	run_nic(fixture, UINT32_MAX);
	release->expired(release);
	assert_int_equal(in_use(fixture), 0);
	assert_int_equal(fixture->worker.buffers.referenced, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(read_data_is_not_copied),
		TEST(a_late_nic_reads_what_was_sent),
		TEST(a_stuck_nic_keeps_a_bounded_part_of_the_pool),
		TEST(buffers_in_the_ring_outlast_the_interface),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
