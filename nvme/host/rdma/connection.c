/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and ending a connection, through the RDMA connection manager. */
#include "nvme/host/rdma/connection.h"

#include "nvme/host/rdma/rdma.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/rdma_devices.h"
#include "nvmfx/rdma_wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RESOLVE_TIMEOUT_MS 2000
#define RETRIES 7 /* the field's maximum; for "receiver not ready" it means no limit */
#define IB_REJECT_NO_LISTENER 8
#define IB_REJECT_BY_CONSUMER 28

static void destroy_connection(struct host_rdma_connection *connection)
{
	if (!connection)
		return;
	if (connection->id && connection->id->qp) {
		rdma_disconnect(connection->id);
		rdma_destroy_qp(connection->id);
	}
	if (connection->completions)
		ibv_destroy_cq(connection->completions);
	if (connection->wakeups)
		ibv_destroy_comp_channel(connection->wakeups);
	if (connection->capsule_region)
		ibv_dereg_mr(connection->capsule_region);
	if (connection->staging_region)
		ibv_dereg_mr(connection->staging_region);
	host_rdma_memory_close(&connection->memory);
	/* A removed device that the library still lists may be why none was found. */
	if (connection->id && !connection->id->verbs)
		rdma_forget_removed_devices();
	if (connection->id)
		rdma_destroy_id(connection->id);
	if (connection->events)
		rdma_destroy_event_channel(connection->events);
	if (connection->always_ready >= 0)
		close(connection->always_ready);
	free(connection->capsules);
	free(connection->staging);
	free(connection);
}

/* Once the queue pair is destroyed, the target cannot reach our memory. */
static void disconnect(struct nvmfx_queue *queue)
{
	destroy_connection(host_rdma_queue_of(queue)->connection);
	host_rdma_queue_of(queue)->connection = NULL;
}

static void close_queue(struct nvmfx_queue *queue)
{
	disconnect(queue);
	free(host_rdma_queue_of(queue));
}

static void take_connection(struct nvmfx_queue *queue, struct nvmfx_queue *from)
{
	host_rdma_queue_of(queue)->connection = host_rdma_queue_of(from)->connection;
	host_rdma_queue_of(from)->connection = NULL;
}

static int expose(struct nvmfx_queue *queue, void *start, size_t size,
		  enum nvme_direction direction, struct error *error)
{
	struct host_rdma_memory *memory = &host_rdma_queue_of(queue)->connection->memory;

	return host_rdma_expose(memory, start, size, direction, error) ? 0 : error->code;
}

static const struct host_transport rdma_transport = {
	.disconnect = disconnect,
	.take_connection = take_connection,
	.close = close_queue,
	.expose = expose,
	.submit = host_rdma_submit,
	.send = host_rdma_send,
	.receive = host_rdma_receive,
	.pollfd = host_rdma_pollfd,
};

/* Leaves `reply` alone if the event carries too little. */
static void read_private_data(const struct rdma_cm_event *event, void *reply, size_t size)
{
	if (event->param.conn.private_data && event->param.conn.private_data_len >= size)
		memcpy(reply, event->param.conn.private_data, size);
}

static void honour_receive_queue_size(struct host_rdma_connection *connection,
				      const struct rdma_cm_event *event)
{
	struct rdma_connect_accept accept = {0};

	read_private_data(event, &accept, sizeof(accept));
	if (accept.receive_queue_size)
		connection->credits = MIN(connection->credits, accept.receive_queue_size);
}

static int explain_rejection(const struct host_connector *connector,
			     const struct rdma_cm_event *event, struct error *error)
{
	static const char *const reasons[] = {
		[0] = "no reason given",
		[RDMA_REJECT_LENGTH] = "invalid private data length",
		[RDMA_REJECT_RECORD_FORMAT] = "invalid record format",
		[RDMA_REJECT_QID] = "invalid queue identifier",
		[RDMA_REJECT_SEND_QUEUE_SIZE] = "invalid send queue size",
		[RDMA_REJECT_RECEIVE_QUEUE_SIZE] = "invalid receive queue size",
		[RDMA_REJECT_NO_RESOURCES] = "no resources",
		[RDMA_REJECT_INBOUND_READ_DEPTH] = "invalid RDMA Read depth (IRD)",
		[RDMA_REJECT_OUTBOUND_READ_DEPTH] = "invalid RDMA Read depth (ORD)",
		[RDMA_REJECT_CNTLID] = "invalid controller identifier",
	};
	struct rdma_connect_reject reject = {0};

	/* iWARP reports an errno, so only private data shows that the target refused. */
	if (event->status == IB_REJECT_BY_CONSUMER || event->status < 0)
		read_private_data(event, &reject, sizeof(reject));

	uint16_t reason = reject.reason;

	if (event->status == IB_REJECT_NO_LISTENER || (event->status < 0 && !reason))
		return host_connector_fail(connector, ECONNREFUSED, error);
	return error_set(error, -ECONNREFUSED,
			 "the target rejected the connection: %s (status %d); see its log",
			 reason < ARRAY_SIZE(reasons) ? reasons[reason] : "unknown reason",
			 event->status);
}

static int explain_failure(const struct host_connector *connector, int cause, struct error *error)
{
	if (cause != ENODEV)
		return host_connector_fail(connector, cause, error);
	return error_set(error, -ENODEV,
			 "no RDMA device leads to that address; compare `ip route get %s` with "
			 "`rdma link`, or use TCP",
			 connector->address->traddr);
}

static int await_event(struct host_rdma_connection *connection,
		       const struct host_connector *connector, enum rdma_cm_event_type wanted,
		       struct error *error)
{
	struct rdma_cm_event *event;
	int failed = 0, cause = host_connector_wait(connector, connection->events->fd, POLLIN);

	if (cause || rdma_get_cm_event(connection->events, &event))
		return explain_failure(connector, cause ?: errno, error);
	if (event->event == RDMA_CM_EVENT_REJECTED)
		failed = explain_rejection(connector, event, error);
	else if (event->event != wanted)
		failed = explain_failure(connector,
					 event->status < 0 ? -event->status : EHOSTUNREACH, error);
	else if (wanted == RDMA_CM_EVENT_ESTABLISHED)
		honour_receive_queue_size(connection, event);
	rdma_ack_cm_event(event);
	return failed;
}

/* Leaves `id` NULL on failure. */
static void create_id(struct host_rdma_connection *connection,
		      const struct host_connector *connector, struct error *error)
{
	connection->events = rdma_create_event_channel();
	if (!connection->events && errno != EMFILE)
		error_set(error, -ENODEV,
			  "this machine has no usable RDMA device: %m; check `rdma link`, "
			  "`modprobe rdma_ucm` and the package ibverbs-providers, or use TCP");
	else if (!connection->events || fcntl(connection->events->fd, F_SETFL, O_NONBLOCK) ||
		 rdma_create_id(connection->events, &connection->id, NULL, RDMA_PS_TCP))
		explain_failure(connector, errno, error);
}

static int find_route(struct host_rdma_connection *connection,
		      const struct host_connector *connector, struct error *error)
{
	if (rdma_resolve_addr(connection->id, connector->source ? connector->source->ai_addr : NULL,
			      connector->peers->ai_addr, RESOLVE_TIMEOUT_MS))
		return explain_failure(connector, errno, error);
	if (await_event(connection, connector, RDMA_CM_EVENT_ADDR_RESOLVED, error))
		return error->code;
	if (rdma_resolve_route(connection->id, RESOLVE_TIMEOUT_MS))
		return explain_failure(connector, errno, error);
	return await_event(connection, connector, RDMA_CM_EVENT_ROUTE_RESOLVED, error);
}

static int register_own_memory(struct host_rdma_connection *connection, uint32_t depth,
			       struct error *error)
{
	size_t size =
		align_up(depth * sizeof(struct nvme_sqe) + (depth + 1) * sizeof(struct nvme_cqe),
			 CACHE_LINE);

	connection->capsules = aligned_alloc(CACHE_LINE, size);
	connection->staging = aligned_alloc(HOST_RDMA_STAGING_SIZE, HOST_RDMA_STAGING_SIZE);
	if (!connection->capsules || !connection->staging)
		return error_set(error, -ENOMEM, "no memory for a connection");
	memset(connection->staging, 0, HOST_RDMA_STAGING_SIZE);
	connection->responses = (struct nvme_cqe *)(connection->capsules + depth);
	connection->capsule_region = host_rdma_register(&connection->memory, connection->capsules,
							size, IBV_ACCESS_LOCAL_WRITE, error);
	if (!connection->capsule_region)
		return error->code;
	connection->staging_region = host_rdma_register(
		&connection->memory, connection->staging, HOST_RDMA_STAGING_SIZE,
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE, error);
	return connection->staging_region ? 0 : error->code;
}

/* Returns 0 or a positive errno. */
static int create_queue_pair(struct host_rdma_connection *connection, uint32_t depth)
{
	struct ibv_context *device = connection->id->verbs;
	uint32_t receives = depth + 1;

	/* A send keeps its place until a signalled one after it has been reaped. */
	connection->send_room = depth + 2 * HOST_RDMA_SIGNAL_INTERVAL;
	connection->wakeups = ibv_create_comp_channel(device);
	if (!connection->wakeups || fcntl(connection->wakeups->fd, F_SETFL, O_NONBLOCK))
		return errno;
	connection->completions = ibv_create_cq(device, connection->send_room + receives, NULL,
						connection->wakeups, 0);

	struct ibv_qp_init_attr attributes = {
		.send_cq = connection->completions,
		.recv_cq = connection->completions,
		.cap.max_send_wr = connection->send_room,
		.cap.max_recv_wr = receives,
		.cap.max_send_sge = ARRAY_SIZE(connection->commands[0].pieces),
		.cap.max_recv_sge = 1,
		.qp_type = IBV_QPT_RC,
	};

	if (!connection->completions ||
	    rdma_create_qp(connection->id, connection->memory.protection, &attributes))
		return errno;
	for (uint32_t index = 0; index < receives; index++) {
		int cause = host_rdma_post_receives(connection, &index, 1);

		if (cause)
			return cause;
	}
	return 0;
}

static int establish(struct host_rdma_queue *rdma, const struct host_connector *connector,
		     struct error *error)
{
	struct host_rdma_connection *connection = rdma->connection;
	const struct nvmfx_queue *queue = &rdma->queue;
	const struct rdma_connect_request request = {
		.qid = queue->id,
		.receive_queue_size = queue->depth + 1,
		.send_queue_size = queue->depth,
		.cntlid = queue->id ? connector->controller_id : 0,
	};
	/* Only the target issues RDMA Reads, so the initiator depth is 0. */
	struct rdma_conn_param parameters = {
		.private_data = &request,
		.private_data_len = sizeof(request),
		.responder_resources = RDMA_MAX_RESP_RES,
		.flow_control = 1,
		.retry_count = RETRIES,
		.rnr_retry_count = RETRIES,
	};
	int cause = create_queue_pair(connection, queue->depth);

	if (cause)
		return error_set(error, -cause,
				 "%s gives no queue pair of depth %u: %s; use fewer or shallower "
				 "queues",
				 connection->id->verbs->device->name, queue->depth,
				 strerror(cause));
	if (rdma_connect(connection->id, &parameters))
		return explain_failure(connector, errno, error);
	return await_event(connection, connector, RDMA_CM_EVENT_ESTABLISHED, error);
}

static int open_connection(struct host_rdma_queue *rdma, const struct host_connector *connector,
			   struct error *error)
{
	uint32_t depth = rdma->queue.depth;
	struct host_rdma_connection *connection = cache_lines_alloc_zeroed(
		sizeof(*connection) + depth * sizeof(connection->commands[0]));

	if (!connection)
		return error_set(error, -ENOMEM, "no memory for a connection");
	rdma->connection = connection;
	connection->credits = depth;
	list_init(&connection->unposted);
	connection->always_ready = eventfd(0, EFD_CLOEXEC);
	if (connection->always_ready < 0)
		return host_connector_fail(connector, errno, error);
	create_id(connection, connector, error);
	if (!connection->id || find_route(connection, connector, error) ||
	    host_rdma_memory_open(&connection->memory, connector->controller, connection->id->verbs,
				  error) ||
	    register_own_memory(connection, depth, error))
		return error->code;
	return establish(rdma, connector, error);
}

struct nvmfx_queue *host_rdma_open(const struct host_connector *connector, uint16_t id,
				   uint16_t depth, struct error *error)
{
	struct host_rdma_queue *rdma = cache_lines_alloc_zeroed(sizeof(*rdma));

	if (!rdma) {
		error_set(error, -ENOMEM, "no memory for a queue");
		return NULL;
	}
	rdma->queue.transport = &rdma_transport;
	if (!host_queue_init(&rdma->queue, connector->options, id, depth, error) &&
	    !open_connection(rdma, connector, error))
		return &rdma->queue;
	nvmfx_queue_close(&rdma->queue);
	return NULL;
}
