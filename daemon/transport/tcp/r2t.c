/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Write data that is not in the capsule. One R2T asks for all of it, and H2CData PDUs bring it.
 *
 * An R2T is sent with a buffer, so that its data never stops the stream. If the host leaves it
 * unanswered while buffers are short, the buffer is revoked. The data then needs one when it comes,
 * as in-capsule data does, and until then the connection gets no other R2T.
 *
 * The data of an R2T from before an upgrade is collected on the heap, and then gets its buffer.
 */
#include "daemon/transport/tcp/request.h"

#define BULK_TRANSFER_SIZE (32 * KIB)

static void count_r2t(struct nvme_tcp_connection *connection,
		      const struct nvme_tcp_request *request, int change)
{
	connection->r2ts += change;
	if (request->base.target.length >= BULK_TRANSFER_SIZE)
		connection->bulk_r2ts += change;
	connection->stream.expects_bulk = connection->bulk_r2ts && !connection->tls;
}

void nvme_tcp_r2t_send(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	const struct pdu_transfer r2t = {
		.cid = request->base.target.sqe.cid,
		.tag = request - connection->requests,
		.length = request->base.target.length,
	};

	request->state = REQUEST_AWAITS_H2C_DATA;
	request->received = 0;
	request->is_answered = false;
	count_r2t(connection, request, +1);
	nvme_tcp_send_header(connection, PDU_R2T, 0, &r2t, sizeof(r2t), 0);
	stream_send_soon(&connection->stream);
}

void nvme_tcp_r2t_inherit(struct nvme_tcp_connection *connection, struct nvme_tcp_request *request)
{
	count_r2t(connection, request, +1);
	connection->revoked_r2ts += !transport_request_data(&request->base);
}

static bool check_data_header(const struct nvme_tcp_connection *connection,
			      const struct pdu_transfer *pdu, struct pdu_fault *fault)
{
	if (pdu->tag >= connection->requests_set_up ||
	    connection->requests[pdu->tag].state != REQUEST_AWAITS_H2C_DATA)
		return pdu_fail_field(fault, transfer.tag, "H2CData with a tag that no R2T gave");

	const struct nvme_tcp_request *request = &connection->requests[pdu->tag];
	const struct target_request *target = &request->base.target;
	uint64_t end = (uint64_t)pdu->offset + pdu->length;

	if (pdu->cid != target->sqe.cid)
		return pdu_fail_field(fault, transfer.cid,
				      "H2CData for another command than its tag's");
	if (pdu->length > connection->queue.limits->max_io_size)
		return pdu_fail(fault, PDU_FATAL_LIMIT_EXCEEDED, 0,
				"H2CData longer than MAXH2CDATA");
	if (end > target->length)
		return pdu_fail(fault, PDU_FATAL_OUT_OF_RANGE, 0, "H2CData beyond its R2T");
	if (pdu->offset != request->received)
		return pdu_fail(fault, PDU_FATAL_SEQUENCE, 0, "H2CData out of order");
	if (!(pdu->common.flags & PDU_FLAG_LAST) == (end == target->length))
		return pdu_fail_field(fault, common.flags,
				      "LAST_PDU must mark the end of the data");
	return true;
}

struct nvme_tcp_request *nvme_tcp_r2t_match(struct nvme_tcp_connection *connection,
					    const struct pdu_transfer *pdu, struct pdu_fault *fault)
{
	return check_data_header(connection, pdu, fault) ? &connection->requests[pdu->tag] : NULL;
}

void nvme_tcp_r2t_revoke_buffers(struct nvme_tcp_connection *connection)
{
	for (uint32_t i = 0;
	     i < connection->requests_set_up && connection->revoked_r2ts < connection->r2ts; i++) {
		struct nvme_tcp_request *request = &connection->requests[i];

		/* The other half of a fused pair counts on this one's buffer. */
		if (request->state != REQUEST_AWAITS_H2C_DATA || request->is_answered ||
		    !request->base.is_held_by_host ||
		    transport_request_has_fuse_flags(&request->base))
			continue;
		buffer_queue_put(&connection->buffers, &request->base);
		connection->revoked_r2ts++;
	}
}

bool nvme_tcp_r2t_ensure_buffer(struct nvme_tcp_connection *connection,
				struct nvme_tcp_request *request)
{
	const struct target_request *target = &request->base.target;

	if (unlikely(!transport_request_data(&request->base))) {
		if (!nvme_tcp_request_get_input_buffer(connection, request, &target->sqe,
						       target->length))
			return false;
		if (--connection->revoked_r2ts == 0)
			nvme_tcp_connection_schedule_work(connection);
	}
	request->is_answered = true;
	return true;
}

void nvme_tcp_r2t_data_received(struct nvme_tcp_connection *connection,
				struct nvme_tcp_request *request, uint32_t length)
{
	connection->progressed_at = connection->stream.worker->loop.now;
	request->received += length;
	if (request->received < request->base.target.length)
		return;
	count_r2t(connection, request, -1);
	transport_request_note_fetched(&request->base);
	if (likely(request->base.target.data)) {
		nvme_tcp_request_execute(connection, request);
		return;
	}
	transport_request_note_data_on_heap(&request->base);
	nvme_tcp_request_start(connection, request);
}
