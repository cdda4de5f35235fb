/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Turns I/O into commands, on any transport.
 *
 * A queue is one entry larger than the number of commands it keeps in flight, so it cannot overflow
 * and the head pointer in completions is not needed. Commands carry no time stamp: a watchdog ages
 * them a few times per timeout.
 */
#include "nvme/host/queue.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <nvme/util.h>
#include <stdlib.h>

#define TICKS_PER_TIMEOUT 8

int host_queue_init(struct nvmfx_queue *queue, const struct nvmfx_options *options, uint16_t id,
		    uint16_t depth, struct error *error)
{
	queue->id = id;
	queue->depth = depth;
	queue->timeout_ms = options->timeout_ms;
	list_init(&queue->waiting);
	list_init(&queue->finished);
	queue->commands = cache_lines_alloc_zeroed(depth * sizeof(*queue->commands));
	queue->free_cids = cache_lines_alloc_zeroed(depth * sizeof(*queue->free_cids));
	if (!queue->commands || !queue->free_cids)
		return error_set(error, -ENOMEM, "no memory for a queue of %u commands", depth);
	for (uint16_t cid = depth; cid > 0; cid--)
		queue->free_cids[queue->free_count++] = cid - 1;
	return 0;
}

void nvmfx_queue_close(struct nvmfx_queue *queue)
{
	/* An abandoned write must not go out later, on top of the caller's next one. */
	if (queue->free_count < queue->depth)
		queue->transport->disconnect(queue);
	free(queue->commands);
	free(queue->free_cids);
	queue->transport->close(queue);
}

static void build_read_or_write(struct host_command *command, const struct nvmfx_io *io)
{
	unsigned block_shift = __builtin_ctz(io->ns->block_size);
	uint64_t lba = io->lba + (io->issued_length >> block_shift);

	command->length = MIN(io->length - io->issued_length, io->ns->max_command_length);
	command->data = (uint8_t *)io->buffer + io->issued_length;
	command->sqe = (struct nvme_sqe){
		.opcode = io->opcode,
		.nsid = io->ns->id,
		.cdw10 = (uint32_t)lba,
		.cdw11 = lba >> 32,
		.cdw12 = (uint32_t)io->control << 16 | ((command->length >> block_shift) - 1),
	};
}

static void issue_next_command(struct nvmfx_queue *queue, struct nvmfx_io *io)
{
	uint16_t cid = queue->free_cids[--queue->free_count];
	struct host_command *command = &queue->commands[cid];

	if (unlikely(io->command)) {
		command->sqe = *io->command;
		command->data = io->buffer;
		command->length = io->length;
	} else {
		build_read_or_write(command, io);
	}
	command->sqe.cid = cid;
	command->io = io;
	command->age = 0;
	command->resends = 0;
	io->commands_in_flight++;
	io->issued_length += command->length;
	if (io->issued_length == io->length)
		list_remove(&io->link);
	queue->transport->submit(queue, cid);
}

static bool is_whole_blocks(const struct nvmfx_io *io)
{
	return io->length && !(io->length & (io->ns->block_size - 1));
}

void nvmfx_queue_submit(struct nvmfx_queue *queue, struct nvmfx_io *io)
{
	io->status = NVME_SC_SUCCESS;
	io->issued_length = 0;
	io->commands_in_flight = 0;
	if (likely(io->command || is_whole_blocks(io))) {
		list_append(&queue->waiting, &io->link);
		return;
	}
	/* The block count would not match the buffer, so a drive could overrun it. */
	io->status = NVME_SC_INVALID_FIELD | NVME_SC_DNR;
	list_append(&queue->finished, &io->link);
}

void nvmfx_queue_flush(struct nvmfx_queue *queue)
{
	if (unlikely(queue->failure.code))
		return;
	while (host_queue_can_issue(queue))
		issue_next_command(queue, list_first(&queue->waiting, struct nvmfx_io, link));
	if (likely(!queue->failure.code))
		queue->transport->send(queue);
}

void host_queue_complete(struct nvmfx_queue *queue, uint16_t cid, nvme_status_t status,
			 uint64_t result)
{
	struct nvmfx_io *io = queue->commands[cid].io;

	queue->commands[cid].io = NULL;
	queue->free_cids[queue->free_count++] = cid;
	if (likely(io->status == NVME_SC_SUCCESS)) {
		io->status = status;
		io->result = result;
	}
	if (--io->commands_in_flight == 0 && io->issued_length == io->length)
		list_append(&queue->finished, &io->link);
}

struct nvmfx_io *nvmfx_queue_reap(struct nvmfx_queue *queue)
{
	if (list_is_empty(&queue->finished))
		return NULL;

	struct nvmfx_io *io = list_first(&queue->finished, struct nvmfx_io, link);

	list_remove(&io->link);
	return io;
}

static bool awaits_an_event(const struct nvmfx_queue *queue, const struct host_command *command)
{
	return !queue->id && command->sqe.opcode == nvme_admin_async_event;
}

static void run_watchdog(struct nvmfx_queue *queue)
{
	uint64_t now = clock_now();

	if (likely(now < queue->next_tick))
		return;
	queue->next_tick = now + queue->timeout_ms * MILLISECOND / TICKS_PER_TIMEOUT;
	for (uint16_t cid = 0; cid < queue->depth; cid++) {
		struct host_command *command = &queue->commands[cid];

		if (command->io && !awaits_an_event(queue, command) &&
		    ++command->age > TICKS_PER_TIMEOUT) {
			error_set(&queue->failure, -ETIMEDOUT,
				  "timed out: no answer to a command (opcode 0x%02x) in %g s",
				  command->sqe.opcode, queue->timeout_ms / 1e3);
			return;
		}
	}
}

bool host_queue_advance(struct nvmfx_queue *queue)
{
	nvmfx_queue_flush(queue);
	if (likely(!queue->failure.code))
		run_watchdog(queue);
	if (likely(!queue->failure.code))
		queue->transport->receive(queue);
	return !queue->failure.code;
}

int nvmfx_queue_poll(struct nvmfx_queue *queue, struct error *error)
{
	if (likely(host_queue_advance(queue)))
		return 0;
	queue->transport->disconnect(queue);
	if (queue->recover && queue->recover(queue))
		return 0;
	return error_set(error, queue->failure.code, "queue %u: %s", queue->id,
			 queue->failure.text);
}

struct pollfd nvmfx_queue_pollfd(const struct nvmfx_queue *queue)
{
	struct pollfd waiter = queue->transport->pollfd(queue);

	if (host_queue_can_issue(queue))
		waiter.events |= POLLOUT;
	return waiter;
}

int host_queue_read(struct nvmfx_queue *queue, const struct nvmfx_namespace *ns, uint64_t offset,
		    void *buffer, uint32_t length, struct error *error)
{
	struct nvmfx_io io = {.ns = ns,
			      .lba = offset / ns->block_size,
			      .opcode = nvme_cmd_read,
			      .length = length,
			      .buffer = buffer};

	return host_queue_execute(queue, "Read", &io, error);
}

int host_queue_execute(struct nvmfx_queue *queue, const char *name, struct nvmfx_io *io,
		       struct error *error)
{
	nvmfx_queue_submit(queue, io);
	for (;;) {
		int failed = nvmfx_queue_poll(queue, error);

		/* A target may refuse a command and hang up at once: its status says more. */
		if (host_io_is_finished(io) && (!failed || io->status != NVME_SC_SUCCESS))
			break;
		if (failed) {
			list_remove(&io->link);
			return error_prefix(error, "%s", name);
		}

		struct pollfd waiter = nvmfx_queue_pollfd(queue);

		if (poll(&waiter, 1, HOST_WAIT_SLICE_MS) <= 0 &&
		    !host_keeps_waiting(queue->wait_hook))
			error_set(&queue->failure, -ECANCELED, "gave up waiting for an answer");
	}
	list_remove(&io->link);
	if (io->status == NVME_SC_SUCCESS)
		return 0;
	return error_set(
		error, -EREMOTEIO, "%s failed with status 0x%x (%s)", name, io->status,
		nvme_status_to_string(io->status,
				      io->command && io->command->opcode == nvme_admin_fabrics));
}
