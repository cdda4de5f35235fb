/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An NVMe over RDMA host that does as it is told, legal or not.
 *
 *   verbs_host ADDRESS NQN STEP...
 *
 * A step is a verb and settings, as in "write length=8192 pieces=4", and prints one line. `steps`
 * lists the verbs. Blocks have 512 bytes, and each word of data is its position plus `seed`.
 */
#include "nvmfx/rdma_wire.h"
#include "nvmfx/util.h"

#include <err.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_QUEUES 256
#define DEPTH 128
#define BLOCK_SIZE 512
#define PATIENCE_MS 120000

#define MUST(success) ((success) ? (void)0 : err(1, "line %d", __LINE__))

struct queue {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
};

static struct {
	struct nvme_cqe responses[MAX_QUEUES][DEPTH];
	struct {
		struct nvme_sqe sqe;
		uint8_t data[16 * KIB];
	} capsule;
	uint32_t data[2 * MIB / sizeof(uint32_t)];
} memory;

static struct queue queues[MAX_QUEUES];
static unsigned queue_count;
static struct ibv_mr *registration;
static struct addrinfo *target;
static const char *nqn, *step;
static uint16_t cntlid;
static uint32_t window_key;

static long setting(const char *name, long fallback)
{
	char pattern[32];
	int length = snprintf(pattern, sizeof(pattern), " %s=", name);
	const char *found = strstr(step, pattern);

	return found ? strtol(found + length, NULL, 0) : fallback;
}

/* `on` counts the connections that were accepted. The default is the last. */
static struct queue *chosen_queue(void)
{
	return &queues[setting("on", queue_count - 1)];
}

static struct rdma_cm_event *next_event(const struct queue *queue)
{
	struct rdma_cm_event *event;

	MUST(rdma_get_cm_event(queue->events, &event) == 0);
	return event;
}

static void resolve(struct queue *queue)
{
	MUST(queue->events = rdma_create_event_channel());
	MUST(rdma_create_id(queue->events, &queue->id, NULL, RDMA_PS_TCP) == 0);
	MUST(rdma_resolve_addr(queue->id, NULL, target->ai_addr, PATIENCE_MS) == 0);
	rdma_ack_cm_event(next_event(queue));
	MUST(rdma_resolve_route(queue->id, PATIENCE_MS) == 0);
	rdma_ack_cm_event(next_event(queue));
}

static bool dial(void)
{
	struct queue *queue = &queues[queue_count];
	struct ibv_qp_init_attr attributes = {.qp_type = IBV_QPT_RC,
					      .cap = {DEPTH, DEPTH, 1, 1, 0}};
	const struct rdma_connect_request request = {
		.record_format = setting("format", 0),
		.qid = setting("qid", 0),
		.receive_queue_size = setting("hrqsize", 32),
		.send_queue_size = setting("hsqsize", 31),
	};
	struct rdma_conn_param param = {
		.private_data = &request,
		.private_data_len = sizeof(request),
		.responder_resources = setting("inbound", 16),
		.initiator_depth = setting("outbound", 0),
		.retry_count = setting("retries", 7),
		.rnr_retry_count = 7,
	};

	resolve(queue);
	MUST(rdma_create_qp(queue->id, NULL, &attributes) == 0);
	if (!registration)
		MUST(registration =
			     ibv_reg_mr(queue->id->pd, &memory, sizeof(memory),
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
						IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_MW_BIND));
	MUST(rdma_connect(queue->id, &param) == 0);

	struct rdma_cm_event *event = next_event(queue);
	const struct rdma_conn_param *answer = &event->param.conn;
	const uint16_t *words = answer->private_data;
	bool is_accepted = event->event == RDMA_CM_EVENT_ESTABLISHED;

	if (is_accepted)
		printf("accepted format=%u crqsize=%u inbound=%u outbound=%u", words[0], words[1],
		       answer->responder_resources, answer->initiator_depth);
	else
		printf("rejected reason=%u", words ? words[1] : 0);
	rdma_ack_cm_event(event);
	queue_count += is_accepted;
	return is_accepted;
}

static void expect_response(struct queue *queue, unsigned slot)
{
	struct ibv_sge piece = {(uintptr_t)&memory.responses[queue - queues][slot],
				sizeof(struct nvme_cqe), registration->lkey};
	struct ibv_recv_wr work = {.wr_id = slot, .sg_list = &piece, .num_sge = 1}, *refused;

	MUST(ibv_post_recv(queue->id->qp, &work, &refused) == 0);
}

/* False if it failed, or if the target has disconnected. */
static bool await_completion(const struct queue *queue, struct ibv_cq *completions,
			     struct ibv_wc *completion)
{
	struct pollfd ready[] = {{completions->channel->fd, POLLIN, 0},
				 {queue->events->fd, POLLIN, 0}};
	void *context;

	for (;;) {
		MUST(ibv_req_notify_cq(completions, 0) == 0);
		if (ibv_poll_cq(completions, 1, completion) > 0)
			return completion->status == IBV_WC_SUCCESS;
		MUST(poll(ready, 2, PATIENCE_MS) > 0);
		if (!ready[0].revents)
			return false;
		MUST(ibv_get_cq_event(completions->channel, &completions, &context) == 0);
	}
}

static bool post(const struct queue *queue, struct ibv_send_wr *work)
{
	struct ibv_send_wr *refused;
	struct ibv_wc completion;

	work->send_flags = IBV_SEND_SIGNALED;
	return ibv_post_send(queue->id->qp, work, &refused) == 0 &&
	       await_completion(queue, queue->id->send_cq, &completion);
}

static bool send_capsule(const struct queue *queue, uint32_t data_length)
{
	struct ibv_sge piece = {(uintptr_t)&memory.capsule,
				setting("capsule", (long)sizeof(struct nvme_sqe) + data_length),
				registration->lkey};

	memory.capsule.sqe.flags = NVME_SQE_PSDT_SGL;
	if (setting("fused", 0)) { /* with a count of 2, a write is first a Compare */
		bool is_first = memory.capsule.sqe.opcode == nvme_cmd_write;

		memory.capsule.sqe.opcode = is_first ? nvme_cmd_compare : nvme_cmd_write;
		memory.capsule.sqe.flags |= is_first ? NVME_SQE_FUSE_FIRST : NVME_SQE_FUSE_SECOND;
	}
	memory.capsule.sqe.cid++;
	return post(queue,
		    &(struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &piece, .num_sge = 1});
}

/* Returns NULL if the connection has ended. With `deaf`, the response has nowhere to go. */
static const struct nvme_cqe *execute(struct queue *queue, uint32_t data_length)
{
	static const struct nvme_cqe unheard;
	struct ibv_wc completion = {0};
	bool is_deaf = setting("deaf", 0);
	long count = setting("count", 1);

	for (long i = 0; i < count; i++) {
		if (!is_deaf)
			expect_response(queue, i);
		if (!send_capsule(queue, data_length))
			return NULL;
	}
	if (is_deaf)
		return &unheard;
	for (long i = 0; i < count; i++)
		if (!await_completion(queue, queue->id->recv_cq, &completion))
			return NULL;
	return &memory.responses[queue - queues][completion.wr_id];
}

static void put_keyed(void *where, const void *data, uint32_t length, uint32_t key, uint8_t kind)
{
	const struct nvme_keyed_sgl keyed = {(uintptr_t)data + setting("shift", 0), length,
					     key ^ setting("key_error", 0), setting("kind", kind)};

	memcpy(where, &keyed, sizeof(keyed));
}

static void connect_queue(void)
{
	struct nvmf_connect_data *data = (struct nvmf_connect_data *)memory.data;
	struct nvme_sqe *sqe = &memory.capsule.sqe;
	uint32_t qid = setting("connect_qid", setting("qid", 0));

	if (!dial())
		return;
	*data = (struct nvmf_connect_data){.hostid = {1}, .cntlid = qid ? cntlid : UINT16_MAX};
	snprintf(data->subsysnqn, sizeof(data->subsysnqn), "%s", nqn);
	snprintf(data->hostnqn, sizeof(data->hostnqn), "nqn.2014-08.org.example:verbs");
	*sqe = (struct nvme_sqe){.opcode = nvme_admin_fabrics,
				 .fctype = nvme_fabrics_type_connect,
				 .cdw10 = qid << 16,
				 .cdw11 = setting("hsqsize", 31)};
	put_keyed(&sqe->sgl, data, sizeof(*data), registration->rkey, NVME_SGL_KEYED);
	if (setting("replace", 0)) /* the connection before this one */
		MUST(rdma_disconnect(chosen_queue()[-1].id) == 0);

	const struct nvme_cqe *response = execute(chosen_queue(), 0);

	MUST(response);
	printf(" status=%#x", nvme_cqe_status(response));
	if (qid || nvme_cqe_status(response))
		return;
	cntlid = response->result;
	*sqe = (struct nvme_sqe){.opcode = nvme_admin_fabrics,
				 .fctype = nvme_fabrics_type_property_set,
				 .cdw11 = NVME_REG_CC,
				 .cdw12 = 1};
	MUST(execute(chosen_queue(), 0));
}

/* Only a window's key can be invalidated. */
static uint32_t bind_window(const struct queue *queue, uint32_t length)
{
	struct ibv_mw *window = ibv_alloc_mw(queue->id->pd, IBV_MW_TYPE_2);

	MUST(window);

	struct ibv_send_wr work = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = {window,
			    ibv_inc_rkey(window->rkey),
			    {registration, (uintptr_t)memory.data, length,
			     IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE}},
	};

	MUST(post(queue, &work));
	return work.bind_mw.rkey;
}

/* The pieces lie in memory in reverse, so that a target must follow each descriptor. */
static uint32_t *piece_of(uint32_t position, uint32_t length)
{
	uint32_t size = MAX(length / setting("pieces", 1), 1);
	uint32_t start = length - size - position / size * size;

	return &memory.data[(start + position % size) / sizeof(uint32_t)];
}

/* Returns how much follows the command in its capsule. */
static uint32_t describe_data(const struct queue *queue, uint32_t length)
{
	struct nvme_sgl *sgl = &memory.capsule.sqe.sgl;
	uint32_t pieces = setting("pieces", 1), offset = setting("offset", 0);
	uint32_t claimed = setting("claim", length);

	if (setting("in_capsule", 0)) {
		*sgl = (struct nvme_sgl){offset, claimed, .kind = NVME_SGL_IN_CAPSULE};
		memcpy(memory.capsule.data + offset, memory.data, length);
		return offset + length;
	}
	if (pieces == 1) {
		if (setting("new_window", 0))
			window_key = bind_window(queue, length);
		put_keyed(sgl, memory.data, claimed,
			  setting("by_window", 0) ? window_key : registration->rkey,
			  NVME_SGL_KEYED);
		return 0;
	}
	*sgl = (struct nvme_sgl){offset, pieces * sizeof(*sgl), .kind = NVME_SGL_LIST_IN_CAPSULE};
	for (uint32_t i = 0; i < pieces; i++)
		put_keyed(memory.capsule.data + offset + i * sizeof(*sgl),
			  piece_of(i * (length / pieces), length), length / pieces,
			  registration->rkey, NVME_SGL_KEYED);
	return offset + sgl->length;
}

static void transfer(uint8_t opcode)
{
	struct queue *queue = chosen_queue();
	uint32_t length = opcode == nvme_cmd_flush ? 0 : setting("length", 4096);
	uint32_t seed = setting("seed", 0);
	bool has_pattern = length && !setting("deaf", 0), matches = true;

	for (uint32_t at = 0; has_pattern && at < length; at += sizeof(uint32_t))
		*piece_of(at, length) = opcode == nvme_cmd_write ? seed + at : ~(seed + at);
	memory.capsule.sqe = (struct nvme_sqe){
		.opcode = opcode, .nsid = 1, .cdw12 = (uint16_t)(length / BLOCK_SIZE - 1)};

	const struct nvme_cqe *response = execute(queue, describe_data(queue, length));

	for (uint32_t at = 0; has_pattern && at < length; at += sizeof(uint32_t))
		matches &= *piece_of(at, length) == seed + at;
	if (!response)
		printf("closed");
	else if (nvme_cqe_status(response))
		printf("status=%#x", nvme_cqe_status(response));
	else
		printf(matches ? "ok" : "wrong data");
}

static void step_dial(void)
{
	dial();
}

static void step_read(void)
{
	transfer(nvme_cmd_read);
}

static void step_write(void)
{
	transfer(nvme_cmd_write);
}

static void step_flush(void)
{
	transfer(nvme_cmd_flush);
}

/* The queue pair answers nothing any more, and the target is not told. */
static void vanish(void)
{
	MUST(ibv_modify_qp(chosen_queue()->id->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
			   IBV_QP_STATE) == 0);
	printf("vanished");
}

static void await_close(void)
{
	printf(next_event(chosen_queue())->event == RDMA_CM_EVENT_DISCONNECTED ? "closed"
									       : "odd event");
}

static void await_signal(void)
{
	sigset_t signals;
	int number;

	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	printf("paused");
	fflush(stdout);
	sigwait(&signals, &number);
}

static const struct {
	const char *verb;
	void (*run)(void);
} steps[] = {
	{"dial", step_dial},	      {"connect", connect_queue}, {"read", step_read},
	{"write", step_write},	      {"flush", step_flush},	  {"vanish", vanish},
	{"await_close", await_close}, {"pause", await_signal},
};

int main(int argc, char **argv)
{
	MUST(argc > 2 && getaddrinfo(argv[1], "4420",
				     &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &target) == 0);
	nqn = argv[2];
	for (int i = 3; i < argc; i++) {
		size_t which = 0;

		step = argv[i];
		while (strncmp(step, steps[which].verb, strlen(steps[which].verb)) != 0)
			MUST(++which < ARRAY_SIZE(steps));
		steps[which].run();
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
