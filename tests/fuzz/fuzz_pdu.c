/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The TCP transport and all that is behind it. A real server, whose loops all run on this thread,
 * reads valid and garbled PDUs in pieces of any size, while buffers run short and connections move.
 *
 * What must hold: the server sends only valid PDUs; a connection with valid input gets one response
 * to each command; and in the end every connection is gone and every buffer is back.
 */
#include "daemon/server.h"
#include "daemon/steer/steering.h"
#include "daemon/steer/tcp_flow.h"
#include "nvme/bdev/memory/memory.h"
#include "tests/fuzz/support/played.h"
#include "tests/fuzz/support/wire.h"

#include <poll.h>
#include <sched.h>

#define WORKERS 2
#define WIRES 3 /* by queue id */
#define MAX_PASSES 10000
#define MAX_HOGGED 64
#define PATIENCE (1200 * SECOND) /* for every command at the lowest rate limit */

/* The server lasts from one input to the next, and its subsystem does not. */
static struct server *server;
static struct flows *flows;
static struct slow_bdev *disks[DRAWN_NAMESPACES];
static size_t idle_pool_bytes[WORKERS + 1];

static struct target_subsystem *subsystem;
static struct target_address address;
static struct nvme_tcp_options options;
static struct wire wires[WIRES];
static struct drawn drawn;
static struct error error;
static bool is_deleted;
static struct {
	void *buffers[MAX_HOGGED];
	unsigned count;
} hogged[WORKERS];

static struct loop *running;

static void stop_running(struct loop_task *task)
{
	(void)task;
	loop_stop(running);
}

/* Returns whether there was anything to do. */
static bool run_pass(unsigned index)
{
	struct loop_task stopper;

	running = &flows->workers[index].loop;
	if (!running->mailbox.newest && list_is_empty(&running->tasks) &&
	    running->next_timer_scan > played_now &&
	    !(running->active_watches &&
	      poll(&(struct pollfd){running->epoll_fd, POLLIN, 0}, 1, 0)))
		return false;
	loop_task_init(&stopper, stop_running);
	loop_task_schedule(running, &stopper);
	loop_run(running);
	return true;
}

static void settle(void)
{
	for (unsigned passes = 0, work = 1; work; passes++) {
		assert_true(passes < MAX_PASSES);
		work = played_thread_run();
		for (unsigned i = 0; i <= WORKERS; i++)
			work += run_pass(i);
	}
}

static void advance_clock(uint64_t duration)
{
	played_now += duration;
	for (unsigned i = 0; i <= WORKERS; i++)
		flows->workers[i].loop.now = played_now;
}

static void exchange_everything(struct wire *wire)
{
	for (bool has_moved = true; has_moved;) {
		has_moved = wire_send(wire, SIZE_MAX);
		settle();
		has_moved |= wire_receive(wire);
	}
}

static void write_drawn(struct wire *wire)
{
	uint32_t limit =
		wire == wires ? PDU_ADMIN_IN_CAPSULE_SIZE : options.limits.in_capsule_data_size;
	uint32_t capsule_length = drawn.filled <= limit && !one_in(3) ? drawn.filled : 0;

	perhaps_spoil(&drawn);
	if (one_in(32)) {
		capsule_length = PICK_OF(4, 512, 1024, 8192, 8196);
		drawn.sqe.sgl.address = PICK_OF(0, 4, 512);
	}
	if (wire_has_room(wire))
		wire_write_command(wire, &drawn, capsule_length);
}

static void write_connect(struct wire *wire)
{
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	uint32_t qid = wire - wires;

	if (qid) {
		connect.sqe.cdw10 = qid << 16;
		connect.sqe.cdw11 = options.limits.max_queue_depth - 1;
		connect.data.cntlid = wires->cntlid;
	}
	connect.sqe.cdw11 |= (options.c2h_success ? 1 << 2 : 0) << 16; /* no flow control */
	drawn.sqe = connect.sqe;
	drawn.length = drawn.filled = sizeof(connect.data);
	memcpy(drawn.data, &connect.data, sizeof(connect.data));
	wire_write_command(wire, &drawn, drawn.length);
	if (qid)
		return;
	drawn.sqe = property_set_sqe(NVME_REG_CC, FAKE_CC_ENABLE);
	drawn.length = drawn.filled = 0;
	wire_write_command(wire, &drawn, 0);
}

static void open_wire(struct wire *wire, struct pdu_format format)
{
	struct endpoints endpoints;
	int pair[2];

	address_to_socket(&address, &endpoints.local, &error);
	endpoints.peer = endpoints.local;
	endpoints.peer.v4.sin_port = wire - wires;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair),
			 0);
	assert_int_equal(tcp_flow_accept(flows, &options, pair[0], &address, &endpoints), 0);
	wire_open(wire, pair[1], format);
}

static struct pdu_format draw_format(void)
{
	return (struct pdu_format){pick(4), .receive_alignment = PICK_OF(0, 0, 3, 31)};
}

static struct wire *pick_wire(void)
{
	return &wires[PICK_OF(1, 1, 1, 2, 0)];
}

static void reconnect(void)
{
	struct wire *wire = pick_wire();

	wire_close(wire);
	if (!one_in(4))
		settle();
	open_wire(wire, draw_format());
	if (one_in(8))
		wire_garble(wire);
	write_connect(wire);
	if (!one_in(4))
		exchange_everything(wire);
}

static void write_command(void)
{
	struct wire *wire = pick_wire();

	if (wire == wires)
		draw_admin_command(&drawn, wires[1].command_count - 1 - pick(4));
	else
		draw_io_command(&drawn);
	for (unsigned count = one_in(16) ? pick(32) : 1; count; count--)
		write_drawn(wire);
}

static void write_pair(void)
{
	struct wire *wire = pick_wire();

	draw_first_half(&drawn);
	write_drawn(wire);
	draw_second_half(&drawn);
	write_drawn(wire);
}

static void write_data(void)
{
	wire_write_data(pick_wire(), PICK_OF(UINT32_MAX, UINT32_MAX, 4, 100, 512, 8192));
}

static void garble(void)
{
	struct wire *wire = pick_wire();

	if (one_in(2))
		wire_write_data(wire, PICK_OF(UINT32_MAX, 512));
	wire_garble(wire);
}

static void send_a_piece(void)
{
	wire_send(pick_wire(), one_in(2) ? SIZE_MAX : 1 + pick(PICK_OF(16, 256, 8192)));
	if (!one_in(4))
		settle();
}

static void receive(void)
{
	wire_receive(pick_wire());
}

static void run_one_thread(void)
{
	run_pass(pick(WORKERS + 1));
}

static void finish_io(void)
{
	finish_any_io(disks[PICK_OF(1, 1, 1, 1, 2, 0)], NULL);
}

static void pass_time(void)
{
	advance_clock(PICK_OF(1, 1, 10, 10, 100, 200, 3100) * MILLISECOND);
}

static void limit_rates(void)
{
	draw_rate_limits(flows->target, &disks[1]->bdev);
}

static void move_a_flow(void)
{
	const struct flow_move move = {.worker = &flows->workers[pick(WORKERS)],
				       .placed_by = PLACED_BY_MOVE};

	list_for_each(struct flow, flow, &flows->all, in_flows) {
		if (flow->is_connected && flow->queue->qid && !one_in(3))
			flow_move(flow, &move);
	}
}

/* Takes or returns pool buffers, as other connections would. */
static void hog_buffers(unsigned worker, size_t bytes_to_leave)
{
	struct buffer_pool *pool = &flows->workers[worker].pool;
	void **buffers = hogged[worker].buffers;
	unsigned *count = &hogged[worker].count;

	while (*count)
		buffer_pool_put(pool, buffers[--*count]);
	for (size_t size = BUFFER_MAX_SIZE; size >= BUFFER_PAGE_SIZE; size /= 2) {
		while (*count < MAX_HOGGED && pool->free_bytes >= bytes_to_leave + size &&
		       (buffers[*count] = buffer_pool_get(pool, size)))
			++*count;
	}
	loop_task_schedule(&flows->workers[worker].loop, &flows->workers[worker].buffers.serve);
}

static void change_free_buffers(void)
{
	hog_buffers(pick(WORKERS), PICK_OF(WORKER_POOL_SIZE, WORKER_POOL_SIZE / 4,
					   WORKER_POOL_SIZE / 8 + 16 * KIB, 16 * KIB, 0));
}

static bool let_everything_go_on(void)
{
	bool owes = false;

	for (unsigned i = 0; i < DRAWN_NAMESPACES; i++)
		while (disks[i]->waiting_count)
			finish_any_io(disks[i], NULL);
	settle();
	for (struct wire *wire = wires; wire < wires + WIRES; wire++) {
		while (wire_write_data(wire, UINT32_MAX))
			continue;
		exchange_everything(wire);
		owes |= wire_is_owed_an_answer(wire);
	}
	return owes;
}

static void note_deleted(struct target_removal *removal)
{
	(void)removal;
	is_deleted = true;
}

static void wind_down(void)
{
	struct target_removal removal = {.done = note_deleted};
	const uint64_t end = played_now + PATIENCE;

	for (unsigned i = 0; i < WORKERS; i++)
		hog_buffers(i, WORKER_POOL_SIZE);
	/* A first fused command may wait for the next command for ever. */
	drawn.sqe = SQE(.opcode = nvme_cmd_flush);
	drawn.length = drawn.filled = 0;
	for (struct wire *wire = wires; wire < wires + WIRES; wire++)
		wire_write_command(wire, &drawn, 0);
	for (; let_everything_go_on(); advance_clock(TARGET_TICK_MS * MILLISECOND)) {
		assert_true(played_now < end);
		/* Otherwise the end of the controller would hide a command that is stuck. */
		list_for_each(struct flow, flow, &flows->all, in_flows)
			counter_add(&flow->queue->arrivals, 1);
	}
	for (struct wire *wire = wires; wire < wires + WIRES; wire++)
		wire_close(wire);
	is_deleted = false;
	target_delete_subsystem(subsystem, &removal);
	for (; !is_deleted || !list_is_empty(&flows->all); advance_clock(SECOND)) {
		assert_true(played_now < end);
		let_everything_go_on();
	}
	settle();
	for (unsigned i = 0; i <= WORKERS; i++)
		assert_int_equal(flows->workers[i].pool.free_bytes, idle_pool_bytes[i]);
}

static void start_server(void)
{
	const unsigned core = sched_getcpu();
	const struct server_options server_options = {{core, core}, WORKERS, .is_dry_run = true};

	server = server_create(&server_options, &error);
	assert_non_null(server);
	flows = &server_steering(server)->flows;
	address = fake_address("192.0.2.1", 4420);
	for (unsigned i = 0; i <= WORKERS; i++) {
		worker_stop(&flows->workers[i]);
		idle_pool_bytes[i] = flows->workers[i].pool.free_bytes;
	}
	for (unsigned i = 0; i < DRAWN_NAMESPACES; i++) {
		const struct bdev_options disk = {.name = (char[]){(char)('a' + i), 0},
						  .block_count = FAKE_BLOCKS,
						  .block_size = FAKE_BLOCK_SIZE};

		disks[i] = slow_bdev_wrap(bdev_open_ram(server_bdevs(server), &disk, &error));
		assert_int_equal(bdev_set_add(server_bdevs(server), &disks[i]->bdev, &error), 0);
	}
}

static void ignore_end(struct bdev_io *io)
{
	(void)io;
}

static void add_subsystem(void)
{
	const struct target_subsystem_options wanted = {FAKE_SUBSYSTEM, .allow_any_host = true,
							.max_namespaces = 8};

	subsystem = target_add_subsystem(flows->target, &wanted, &error);
	assert_int_equal(target_subsystem_add_listener(subsystem, &address, &error), 0);
	for (unsigned i = 0; i < DRAWN_NAMESPACES; i++) {
		const struct target_namespace_options namespace = {.bdev = &disks[i]->bdev};
		struct bdev_io wipe = {BDEV_WRITE_ZEROES, .block_count = FAKE_BLOCKS,
				       .done = ignore_end};

		bdev_submit(flows->workers->bdevs, disks[i]->ram, &wipe);
		memset(disks[i]->bdev.rate_limits, 0, sizeof(disks[i]->bdev.rate_limits));
		assert_int_equal(target_subsystem_add_namespace(subsystem, &namespace, &error),
				 i + 1);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct step steps[] = {
		{write_command, 24}, {write_pair, 6},  {write_data, 12},	 {send_a_piece, 32},
		{receive, 16},	     {finish_io, 16},  {run_one_thread, 6},	 {pass_time, 5},
		{move_a_flow, 2},    {limit_rates, 2}, {change_free_buffers, 2}, {reconnect, 3},
		{garble, 2},
	};

	input_begin(data, size);
	options = nvme_tcp_default_options;
	options.limits.max_queue_depth = PICK_OF(128, 32, 32, 4);
	options.limits.max_admin_queue_depth = 32;
	options.limits.in_capsule_data_size = PICK_OF(8192, 4096, 0);
	options.c2h_success = pick(2);

	const struct pdu_format format = draw_format();
	const size_t used = MIN(size, 5);

	input_begin(data, 0); /* so that the first connections are valid */
	if (!server)
		start_server();
	add_subsystem();
	for (struct wire *wire = wires; wire < wires + WIRES; wire++) {
		open_wire(wire, format);
		write_connect(wire);
		exchange_everything(wire);
		assert_true(wire->fd >= 0 && !wire_is_owed_an_answer(wire));
	}
	for (input_begin(data + used, size - used); input_has_more();)
		take_a_step(steps, ARRAY_SIZE(steps));
	wind_down();
	return 0;
}
