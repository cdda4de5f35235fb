/* SPDX-License-Identifier: BSD-3-Clause */
/* All queues connect over socket pairs. The I/O queues are then put on the engine by hand. */
#include "tests/bench/rings/rig.h"

#include "daemon/net/stream/stream_paths.h"
#include "daemon/worker/region.h"
#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/support/cache_lines.h"
#include "nvme/target/core/statistics.h"

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#define NQN "nqn.2014-08.org.example:rings"
#define ANY_CONTROLLER 0xffff
#define PASSES_TO_ANSWER 100

static struct error error;
static struct target_address address;
static struct nvme_tcp_options tcp_options;

static void check(bool succeeded)
{
	if (!succeeded)
		errx(EXIT_FAILURE, "%s", error.text);
}

static void *allocate(size_t size)
{
	void *memory = cache_lines_alloc_zeroed(size);

	if (!memory)
		errx(EXIT_FAILURE, "out of memory");
	return memory;
}

struct last_task {
	struct loop_task task;
	struct loop *loop;
};

static void stop_loop(struct loop_task *task)
{
	loop_stop(container_of(task, struct last_task, task)->loop);
}

__attribute__((noinline)) void rig_pass(struct worker *worker)
{
	struct last_task last = {.loop = &worker->loop};

	loop_task_init(&last.task, stop_loop);
	loop_task_schedule(&worker->loop, &last.task);
	loop_run(&worker->loop);
}

static void start_workers(struct rig *rig)
{
	unsigned count = rig->worker_count;
	size_t pools_size = count * WORKER_POOL_SIZE + CONTROL_POOL_SIZE;
	size_t frames_size = count * NIC_MEMORY_SIZE;
	struct region region;

	check(!region_map(&region, frames_size + pools_size, NULL, 0, &error));
	for (unsigned i = 0; i <= count; i++)
		check(!worker_init(rig->workers, i, i < count ? sched_getcpu() : WORKER_NO_CORE,
				   region.base + frames_size + i * WORKER_POOL_SIZE, &error));
	for (unsigned i = 0; i < count; i++)
		check(!xdp_worker_open(&rig->workers[i], &rig->nic.fast_path, &error));
	nic_init(&rig->nic, region.base, rig->workers, count);
	rig->target = target_create(&rig->workers[count].loop.mailbox, count, &error);
	check(rig->target);
}

static void complete_by_dma(struct bdev_thread *thread, struct bdev_io *io)
{
	(void)thread;
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

static void export_null_device(struct rig *rig)
{
	const struct bdev_options device = {
		.name = "Null0", .block_size = RIG_BLOCK_SIZE, .block_count = RIG_BLOCKS};
	const struct target_subsystem_options options = {.nqn = NQN, .allow_any_host = true};
	struct bdev_set *set = bdev_set_create(rig->worker_count, rig->workers[0].pool.base,
					       rig->worker_count * WORKER_POOL_SIZE, &error);

	check(set);
	for (unsigned i = 0; i < rig->worker_count; i++) {
		struct worker *worker = &rig->workers[i];
		struct bdev_thread *bdevs = bdev_set_thread(set, i);

		worker->target = target_add_worker(rig->target, i, &worker->loop.mailbox, bdevs);
		target_thread_set_clock(worker->target, &worker->loop.now);
		/* Starting sets it up as in the daemon. Afterwards rig_pass() runs its loop. */
		check(!worker_start(worker, bdevs, &error));
		worker_stop(worker);
	}

	struct target_subsystem *subsystem = target_add_subsystem(rig->target, &options, &error);
	const struct target_namespace_options ns = {.bdev = bdev_open_null(set, &device, &error)};

	check(subsystem && ns.bdev);
	if (rig->load->has_data)
		ns.bdev->submit = complete_by_dma;
	check(target_subsystem_add_namespace(subsystem, &ns, &error) == 1);
	check(!address_parse(&address, "192.0.2.1", 4420, &error));
	check(!target_subsystem_add_listener(subsystem, &address, &error));
}

static void place(struct nvme_tcp_connection *connection)
{
	if (!connection->queue.qid)
		return;
	connection->control_op.worker = &connection->control->siblings[connection->queue.qid - 1];
	nvme_tcp_connection_post_move(connection, connection->control);
}

static void ignore(struct nvme_tcp_connection *connection)
{
	(void)connection;
}

static void give_up(struct nvme_tcp_connection *connection)
{
	errx(EXIT_FAILURE, "queue %u has ended", connection->queue.qid);
}

static union pdu_header exchange(struct rig *rig, int fd, const void *pdu, size_t size)
{
	union pdu_header answer;

	if (write(fd, pdu, size) != (ssize_t)size)
		err(EXIT_FAILURE, "write");
	for (unsigned i = 0; i < PASSES_TO_ANSWER; i++)
		for (unsigned worker = 0; worker <= rig->worker_count; worker++)
			rig_pass(&rig->workers[worker]);
	if (read(fd, &answer, sizeof(answer)) <= 0 ||
	    (answer.common.type != PDU_IC_RESPONSE && nvme_cqe_status(&answer.response.cqe)))
		errx(EXIT_FAILURE, "the target refused to set up a queue");
	return answer;
}

/* Returns the host's end. */
static int open_connection(struct rig *rig, struct nvme_tcp_connection *connection)
{
	static const struct nvme_tcp_connection_events events = {place, give_up, give_up, ignore,
								 give_up};
	static uint16_t next_port = 50000;
	struct pdu_initialize request = {0};
	struct target_address host;
	struct endpoints endpoints;
	int fds[2];

	check(!address_parse(&host, "192.0.2.2", next_port++, &error));
	check(!address_to_socket(&address, &endpoints.local, &error));
	check(!address_to_socket(&host, &endpoints.peer, &error));
	connection->options = &tcp_options;
	connection->control = &rig->workers[rig->worker_count];
	connection->events = &events;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) ||
	    nvme_tcp_connection_open(connection, rig->target, fds[0], &address, &endpoints))
		errx(EXIT_FAILURE, "cannot open a connection");
	pdu_seal(&request, PDU_IC_REQUEST, 0, &(struct pdu_format){0}, 0);
	exchange(rig, fds[1], &request, sizeof(request));
	return fds[1];
}

/* Returns the controller's id. */
static uint16_t connect_queue(struct rig *rig, int fd, uint16_t cntlid, uint16_t qid)
{
	struct {
		struct pdu_command command;
		struct nvmf_connect_data data;
	} pdu = {
		.command.sqe = {.opcode = nvme_admin_fabrics,
				.flags = NVME_SQE_PSDT_SGL,
				.fctype = nvme_fabrics_type_connect,
				.sgl = {.length = sizeof(pdu.data), .kind = NVME_SGL_IN_CAPSULE},
				.cdw10 = (uint32_t)qid << 16,
				.cdw11 = qid ? RIG_DEPTH - 1 : 31},
		.data = {.cntlid = cntlid, .subsysnqn = NQN, .hostnqn = NQN, .hostid = {1}},
	};

	pdu_seal(&pdu, PDU_COMMAND, 0, &(struct pdu_format){0}, sizeof(pdu.data));
	return exchange(rig, fd, &pdu, sizeof(pdu)).response.cqe.result;
}

static void enable_controller(struct rig *rig, int fd)
{
	struct pdu_command pdu = {
		.sqe = {.opcode = nvme_admin_fabrics,
			.flags = NVME_SQE_PSDT_SGL,
			.fctype = nvme_fabrics_type_property_set,
			.cdw11 = NVME_REG_CC,
			.cdw12 = 1 << NVME_CC_EN_SHIFT | 6 << NVME_CC_IOSQES_SHIFT |
				 4 << NVME_CC_IOCQES_SHIFT},
	};

	pdu_seal(&pdu, PDU_COMMAND, 0, &(struct pdu_format){0}, 0);
	exchange(rig, fd, &pdu, sizeof(pdu));
}

static void lift(struct stream *stream, unsigned mtu)
{
	struct lifted *lifted = allocate(sizeof(*lifted));
	const struct tcp_saved_state saved = {
		.send_window = UINT16_MAX << RIG_WINDOW_SCALE,
		.max_send_window = UINT16_MAX << RIG_WINDOW_SCALE,
		.receive_window = RECEIVER_FULL_BUFFER / 2,
		.mss = mtu - RIG_TCP_IP_HEADERS,
		.send_scale = RIG_WINDOW_SCALE,
		.receive_scale = RIG_WINDOW_SCALE,
		.has_sack = true,
		.has_timestamps = true,
		.smoothed_rtt_us = 50,
		.congestion_window = 10,
	};

	socket_stream_detach(stream);
	lifted->buffer = malloc(RECEIVER_FULL_BUFFER);
	if (!lifted->buffer)
		errx(EXIT_FAILURE, "out of memory");
	lifted->frozen_fd = -1;
	lifted->outbound.mtu = mtu;
	frame_template_init(&lifted->outbound.template, &stream->key,
			    &(struct frame_route){.hop_limit = 64});
	tcp_engine_import(&lifted->engine, &saved, lifted->buffer, RECEIVER_FULL_BUFFER,
			  &stream->worker->counters.tcp, stream->worker->loop.now);
	stream->lifted = lifted;
	engine_stream_attach(stream);
}

void rig_start(struct rig *rig, const struct load *load, unsigned worker_count, unsigned mtu)
{
	/* The host's packets are made in advance, so it cannot answer an R2T. */
	tcp_options = nvme_tcp_default_options;
	tcp_options.limits.in_capsule_data_size =
		MAX(tcp_options.limits.in_capsule_data_size, load->size);
	rig->load = load;
	rig->worker_count = worker_count;
	start_workers(rig);
	export_null_device(rig);

	int admin = open_connection(rig, allocate(sizeof(struct nvme_tcp_connection)));
	uint16_t cntlid = connect_queue(rig, admin, ANY_CONTROLLER, 0);

	enable_controller(rig, admin);
	for (unsigned i = 0; i < worker_count; i++) {
		rig->io[i] = allocate(sizeof(*rig->io[i]));
		connect_queue(rig, open_connection(rig, rig->io[i]), cntlid, i + 1);
		lift(&rig->io[i]->stream, mtu);
	}
}
