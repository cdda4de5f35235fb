/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The I/O path. `queue` only collects, and `commit` sends the batch.
 *
 * fio waits for every io_u that it queued, even after an error, so each I/O of a lost connection is
 * completed, with ENOTCONN. continue_on_error stops at that, but carries on after the EIO of a
 * command that the target refused.
 */
#include "tools/fio/job.h"

#include "nvme/support/clock.h"
#include "tools/fio/options.h"

#include <nvme/util.h>

#define MAX_SLEEP (50 * MILLISECOND)

static int prepare_trim(struct engine_job *job, struct request *request,
			const struct nvmfx_namespace *ns)
{
	const struct io_u *io_u = request->io_u;
	struct nvme_dsm_range *range = &job->trim_ranges[request - job->requests];
	uint64_t blocks = io_u->xfer_buflen / ns->block_size;

	if (blocks > UINT32_MAX)
		return E2BIG;
	*range = (struct nvme_dsm_range){.nlb = blocks, .slba = io_u->offset / ns->block_size};
	request->command =
		(struct nvme_sqe){.opcode = nvme_cmd_dsm, .nsid = ns->id, .cdw11 = NVME_DSMGMT_AD};
	request->io = (struct nvmfx_io){
		.command = &request->command,
		.buffer = range,
		.length = sizeof(*range),
	};
	return 0;
}

static int prepare_transfer(struct request *request, const struct nvmfx_namespace *ns, bool fua)
{
	const struct io_u *io_u = request->io_u;
	bool writes = io_u->ddir == DDIR_WRITE;

	if (unlikely(io_u->xfer_buflen > UINT32_MAX))
		return E2BIG;
	request->io = (struct nvmfx_io){
		.ns = ns,
		.lba = io_u->offset >> __builtin_ctz(ns->block_size),
		.opcode = writes ? nvme_cmd_write : nvme_cmd_read,
		.control = writes && fua ? NVME_IO_FUA : 0,
		.length = io_u->xfer_buflen,
		.buffer = io_u->xfer_buf,
	};
	return 0;
}

/* Returns 0 or a positive errno, as fio expects. */
static int prepare(struct thread_data *td, struct request *request,
		   const struct nvmfx_namespace *ns)
{
	const struct engine_options *options = td->eo;
	const struct io_u *io_u = request->io_u;

	if (unlikely(ddir_sync(io_u->ddir))) {
		request->command = (struct nvme_sqe){.opcode = nvme_cmd_flush, .nsid = ns->id};
		request->io = (struct nvmfx_io){.command = &request->command};
		return 0;
	}
	if (unlikely(!io_u->xfer_buflen ||
		     (io_u->offset | io_u->xfer_buflen) & (ns->block_size - 1))) {
		log_err(ENGINE_NAME ": %s: %llu bytes at offset %llu are not whole blocks; make "
				    "bs, blockalign and offset multiples of %u\n",
			io_u->file->file_name, io_u->xfer_buflen, io_u->offset, ns->block_size);
		return EINVAL;
	}
	if (unlikely(io_u->ddir == DDIR_TRIM))
		return prepare_trim(td->io_ops_data, request, ns);
	return prepare_transfer(request, ns, options->fua || td->o.sync_io);
}

/*
 * A flush is sent only on an idle queue, so that it covers every earlier write. It is synchronous,
 * because fio ignores the outcome of a queued flush, and fills the queue with more of them.
 */
static enum fio_q_status wait_for_flush(struct thread_data *td, struct io_u *io_u)
{
	job_get_events(td, 1, 1, NULL);
	if (io_u->error)
		io_u_log_error(td, io_u);
	return FIO_Q_COMPLETED;
}

enum fio_q_status job_queue(struct thread_data *td, struct io_u *io_u)
{
	const struct engine_disk *disk = FILE_ENG_DATA(io_u->file);
	struct request *request = io_u->engine_data;
	bool is_flush = ddir_sync(io_u->ddir);

	if (unlikely(is_flush) && (td->io_u_queued || td->io_u_in_flight))
		return FIO_Q_BUSY;
	io_u->error = disk->connection->queue ? prepare(td, request, &disk->ns) : ENOTCONN;
	if (unlikely(io_u->error))
		return FIO_Q_COMPLETED;
	request->connection = disk->connection;
	nvmfx_queue_submit(disk->connection->queue, &request->io);
	return unlikely(is_flush) ? wait_for_flush(td, io_u) : FIO_Q_QUEUED;
}

int job_commit(struct thread_data *td)
{
	struct engine_job *job = td->io_ops_data;

	list_for_each(struct connection, connection, &job->session.connections, link) {
		if (likely(connection->queue))
			nvmfx_queue_flush(connection->queue);
	}
	return 0;
}

char *job_error_details(struct io_u *io_u)
{
	const struct request *request = io_u->engine_data;
	char *text;

	if (io_u->error != EIO)
		return strdup(io_u->error == ENOTCONN ? "the connection was lost"
						      : "the command was not sent");
	if (asprintf(&text, "NVMe status 0x%x (%s)", request->io.status,
		     nvme_status_to_string(request->io.status, false)) < 0)
		return NULL;
	return text;
}

static struct io_u *finish(struct request *request, int error)
{
	struct io_u *io_u = request->io_u;

	request->connection = NULL;
	io_u->error = error;
	return io_u;
}

/* Each collect function adds to the `count` events so far, up to `max`, and returns the total. */
static unsigned collect_finished(struct thread_data *td, struct connection *connection,
				 unsigned count, unsigned max)
{
	struct engine_job *job = td->io_ops_data;

	for (struct nvmfx_io *io; count < max && (io = nvmfx_queue_reap(connection->queue));)
		job->events[count++] = finish(container_of(io, struct request, io),
					      io->status == NVME_SC_SUCCESS ? 0 : EIO);
	return count;
}

static unsigned collect_lost(struct thread_data *td, const struct connection *connection,
			     unsigned count, unsigned max)
{
	struct engine_job *job = td->io_ops_data;

	for (unsigned i = 0; i < td->o.iodepth && count < max; i++) {
		if (job->requests[i].connection == connection)
			job->events[count++] = finish(&job->requests[i], ENOTCONN);
	}
	return count;
}

static unsigned collect(struct thread_data *td, struct connection *connection, unsigned count,
			unsigned max)
{
	struct engine_job *job = td->io_ops_data;
	struct error error;

	if (unlikely(!connection->queue))
		return collect_lost(td, connection, count, max);
	count = collect_finished(td, connection, count, max);
	if (count == max)
		return count;
	if (likely(connection_poll(connection, &error) == 0))
		return collect_finished(td, connection, count, max);
	log_err(ENGINE_NAME ": lost the connection to %s: %s\n",
		connection->name.path.address.traddr, error.text);
	session_drop(&job->session, connection);
	return collect_lost(td, connection, count, max);
}

/* fio often asks for one event, so starting at the same connection would starve the others. */
static unsigned collect_round_robin(struct thread_data *td, unsigned count, unsigned max)
{
	struct engine_job *job = td->io_ops_data;
	struct list *head = &job->session.connections;
	struct list *first = job->next_to_poll;

	do {
		struct list *node = job->next_to_poll;

		job->next_to_poll = node->next;
		if (node != head)
			count = collect(td, container_of(node, struct connection, link), count,
					max);
	} while (count < max && job->next_to_poll != first);
	return count;
}

static void sleep_for_events(struct engine_job *job, uint64_t longest)
{
	const struct timespec timeout = {.tv_nsec = MIN(longest, MAX_SLEEP)};
	nfds_t count = 0;

	list_for_each(struct connection, connection, &job->session.connections, link) {
		if (connection->queue)
			job->pollfds[count++] = nvmfx_queue_pollfd(connection->queue);
	}
	ppoll(job->pollfds, count, &timeout, NULL);
}

int job_get_events(struct thread_data *td, unsigned min, unsigned max,
		   const struct timespec *timeout)
{
	const struct engine_options *options = td->eo;
	struct engine_job *job = td->io_ops_data;
	uint64_t deadline = NEVER;
	unsigned count = 0;

	if (min && timeout)
		deadline = clock_now() + timeout->tv_sec * SECOND + timeout->tv_nsec;
	for (;;) {
		count = collect_round_robin(td, count, max);
		if (count >= min)
			return count;

		uint64_t now = clock_now();

		if (now >= deadline)
			return count;
		if (!options->busy_poll && !job->session.has_drive)
			sleep_for_events(job, deadline - now);
	}
}

struct io_u *job_event(struct thread_data *td, int index)
{
	const struct engine_job *job = td->io_ops_data;

	return job->events[index];
}
