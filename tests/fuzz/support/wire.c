/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/wire.h"

#include "nvme/support/crc32c.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* With a `length`, `data` may be NULL for bytes that are all `byte`. */
static void write_pdu(struct wire *wire, const union pdu_header *header, const void *data,
		      uint8_t byte, uint32_t length)
{
	const struct pdu_format format = {
		.digests = header->common.type == PDU_IC_REQUEST ? 0 : wire->format.digests,
		.send_alignment = one_in(8) ? pick(PDU_MAX_ALIGNMENT_CODE + 1) : 0,
	};
	uint8_t *next = wire->output + wire->written;

	wire->last_pdu = wire->written;
	memcpy(next, header, sizeof(*header));
	next += pdu_seal(next, header->common.type, header->common.flags, &format, length);
	if (data)
		memcpy(next, data, length);
	else
		memset(next, byte, length);
	if (length && format.digests & PDU_DIGEST_DATA) {
		memcpy(next + length, &(uint32_t){crc32c(next, length) + one_in(32)},
		       PDU_DIGEST_SIZE);
		next += PDU_DIGEST_SIZE;
	}
	wire->written = next + length - wire->output;
}

void wire_open(struct wire *wire, int fd, struct pdu_format format)
{
	const union pdu_header request = {
		.initialize = {.alignment = format.receive_alignment, .digests = format.digests}};

	memset(wire, 0, offsetof(struct wire, output));
	wire->fd = fd;
	wire->format = format;
	write_pdu(wire, &request, NULL, 0, 0);
}

void wire_close(struct wire *wire)
{
	if (wire->fd >= 0)
		close(wire->fd);
	wire->fd = -1;
}

static bool has_room_for_a_pdu(const struct wire *wire)
{
	return wire->fd >= 0 && wire->written + 2 * FAKE_MAX_IO_SIZE < sizeof(wire->output);
}

bool wire_has_room(const struct wire *wire)
{
	return has_room_for_a_pdu(wire) && wire->command_count < WIRE_MAX_COMMANDS;
}

void wire_write_command(struct wire *wire, const struct drawn *command, uint32_t capsule_length)
{
	union pdu_header header = {.bytes = {0}};
	struct nvme_sqe *sqe = &header.command.sqe;

	header.common.type = PDU_COMMAND;
	*sqe = command->sqe;
	sqe->cid = wire->command_count++;
	sqe->sgl.length ^= command->length; /* keeps what perhaps_spoil() did */
	sqe->sgl.kind ^= capsule_length ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT;
	wire->commands[sqe->cid] = (struct wire_command){
		.is_open = true,
		.may_stay_open = sqe->opcode == nvme_admin_async_event,
		.length = sqe->sgl.length,
		.byte = command->filled ? command->data[0] : 0,
	};
	write_pdu(wire, &header, capsule_length <= command->filled ? command->data : NULL, 0,
		  capsule_length);
}

bool wire_write_data(struct wire *wire, uint32_t limit)
{
	for (unsigned i = 0, start = pick(wire->command_count); i < wire->command_count; i++) {
		struct wire_command *command = &wire->commands[(start + i) % wire->command_count];
		union pdu_header header = {.bytes = {0}};
		uint32_t length = MIN(limit, command->r2t.length);

		if (!length || !has_room_for_a_pdu(wire))
			continue;
		header.transfer = command->r2t;
		header.transfer.length = length;
		header.common.type = PDU_H2C_DATA;
		header.common.flags = length == command->r2t.length ? PDU_FLAG_LAST : 0;
		command->r2t.offset += length;
		command->r2t.length -= length;
		write_pdu(wire, &header, NULL, command->byte, length);
		return true;
	}
	return false;
}

void wire_garble(struct wire *wire)
{
	uint8_t *pdu = wire->output + wire->last_pdu;

	if (!has_room_for_a_pdu(wire))
		return;
	wire->is_garbled = true;
	if (wire->last_pdu < wire->sent || wire->last_pdu == wire->written || one_in(8)) {
		wire->last_pdu = wire->written;
		for (unsigned count = pick(256); count; count--)
			wire->output[wire->written++] = pick(256);
		return;
	}
	for (unsigned count = 1 + pick(3); count; count--)
		twist(pdu, MIN(wire->written - wire->last_pdu, PICK_OF(8, 24, 24, 128)));

	size_t size = pdu[offsetof(struct pdu_common, header_length)];

	if (wire->format.digests & PDU_DIGEST_HEADER && !one_in(4) &&
	    wire->last_pdu + size + PDU_DIGEST_SIZE <= wire->written)
		memcpy(pdu + size, &(uint32_t){crc32c(pdu, size)}, PDU_DIGEST_SIZE);
}

bool wire_send(struct wire *wire, size_t limit)
{
	size_t length = MIN(limit, wire->written - wire->sent);

	if (wire->fd < 0 || !length)
		return false;

	ssize_t sent = send(wire->fd, wire->output + wire->sent, length, MSG_NOSIGNAL);

	wire->sent += MAX(sent, 0);
	if (wire->sent == wire->written)
		wire->sent = wire->written = wire->last_pdu = 0;
	return sent > 0;
}

static void take_answer(struct wire *wire, const union pdu_header *header)
{
	enum pdu_type type = header->common.type;
	uint16_t cid = type == PDU_RESPONSE ? header->response.cqe.cid : header->transfer.cid;

	if (type == PDU_IC_RESPONSE || type == PDU_C2H_TERMINATE)
		return;
	assert_true(cid < wire->command_count && wire->commands[cid].is_open);

	struct wire_command *command = &wire->commands[cid];

	if (type == PDU_RESPONSE) {
		assert_true(!command->received || command->received == command->length);
		assert_int_equal(command->r2t.length, 0);
		if (!cid)
			wire->cntlid = header->response.cqe.result;
	} else {
		assert_int_equal(header->transfer.offset, command->received);
		assert_in_range(header->transfer.length, 1, command->length - command->received);
		command->received += header->transfer.length;
	}
	if (type == PDU_R2T)
		command->r2t = header->transfer;
	command->is_open = type != PDU_RESPONSE && !(header->common.flags & PDU_FLAG_SUCCESS);
}

/* Returns the size of the PDU at `bytes`, or 0 if it is not yet whole. */
static size_t take_pdu(struct wire *wire, const uint8_t *bytes, size_t length)
{
	union pdu_header header = {.bytes = {0}};
	struct pdu_layout layout;
	struct pdu_fault fault;

	memcpy(&header, bytes, MIN(length, sizeof(header)));
	if (length < sizeof(header.common))
		return 0;
	assert_in_range(header.common.length, sizeof(header.common), sizeof(wire->input));
	if (length < header.common.length)
		return 0;
	/* If the ICReq was garbled, this is what counts. */
	if (header.common.type == PDU_IC_RESPONSE)
		wire->format.digests = header.initialize.digests;
	if (wire->is_garbled)
		wire->format.receive_alignment = 0;
	if (!pdu_header_size(&header.common, &wire->format, PDU_FROM_CONTROLLER, &fault) ||
	    !pdu_check_header(&header, &wire->format, &layout, &fault)) {
		fail_msg("the controller sent a bad PDU: %s", fault.cause);
		return 0;
	}

	const uint8_t *data = bytes + layout.header + layout.padding;

	if (layout.data_digest)
		assert_memory_equal(data + layout.data, &(uint32_t){crc32c(data, layout.data)},
				    PDU_DIGEST_SIZE);
	if (!wire->is_garbled)
		take_answer(wire, &header);
	return header.common.length;
}

bool wire_receive(struct wire *wire)
{
	if (wire->fd < 0)
		return false;

	ssize_t length =
		recv(wire->fd, wire->input + wire->read, sizeof(wire->input) - wire->read, 0);
	size_t taken = 0;

	if (length < 0 && errno == EAGAIN)
		return false;
	if (length <= 0) {
		wire_close(wire);
		return true;
	}
	wire->read += length;
	for (size_t size; (size = take_pdu(wire, wire->input + taken, wire->read - taken));)
		taken += size;
	wire->read -= taken;
	memmove(wire->input, wire->input + taken, wire->read);
	return true;
}

bool wire_is_owed_an_answer(const struct wire *wire)
{
	for (unsigned cid = 0; wire->fd >= 0 && !wire->is_garbled && cid < wire->command_count;
	     cid++)
		if (wire->commands[cid].is_open && !wire->commands[cid].may_stay_open)
			return true;
	return false;
}
