/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/vacancy.h"

#include "nvme/host/queue.h"
#include "nvme/support/signature.h"
#include "tools/nvmfxperf/pattern.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

struct job_disk {
	struct signature_disk disk;
	const struct job *job;
};

static int read_blocks(struct signature_disk *disk, uint64_t offset, uint32_t length,
		       struct error *error)
{
	const struct job *job = container_of(disk, struct job_disk, disk)->job;
	uint8_t *blocks = disk->buffer;

	if (!job->device) {
		if (host_queue_read(job->queues[0], &job->ns, offset, blocks, length, error))
			return error->code;
	} else {
		ssize_t count = pread(job->device->fd, blocks, length, offset);

		if (count != length)
			return error_set(error, -EIO, "a read failed: %s",
					 count < 0 ? strerror(errno) : "it was cut short");
	}
	/* Some signatures are so short that an earlier run's data could pass for one. */
	for (uint32_t at = 0; at < length; at += disk->block_size) {
		if (pattern_is_ours(blocks + at, disk->block_size))
			memset(blocks + at, 0, disk->block_size);
	}
	return 0;
}

int vacancy_check(const struct job *job, struct error *error)
{
	struct job_disk source = {
		.disk.size = job->ns.block_count * job->ns.block_size,
		.disk.block_size = job->ns.block_size,
		.disk.buffer =
			nvmfx_buffer_allocate(MAX(SIGNATURE_READ_SIZE, job->ns.block_size), error),
		.disk.read = read_blocks,
		.job = job,
	};

	if (!source.disk.buffer)
		return error->code;

	int failed = signature_check_absent(&source.disk, error);

	nvmfx_buffer_free(source.disk.buffer);
	if (!failed)
		return 0;

	const struct error cause = *error;

	error_set(error, cause.code, "%s; nothing was written. To overwrite it, add --force",
		  cause.text);
	return job->device ? error->code : error_prefix(error, "namespace %u", job->ns.id);
}
