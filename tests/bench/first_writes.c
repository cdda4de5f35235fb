/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * first_writes ADDRESS STRIDE COUNT [SPAN]: writes 4 KiB at COUNT multiples of STRIDE bytes, each
 * once and in random order, at depth 32. They lie anywhere in the namespace, or in its first SPAN
 * bytes. Prints the writes a second.
 */
#include "nvme/host/host.h"
#include "nvme/support/clock.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEPTH 32
#define WRITE_SIZE (4 * KIB)

static struct error error;

static void require(bool succeeded)
{
	if (!succeeded)
		errx(1, "%s", error.text);
}

static uint32_t *shuffle(uint32_t count)
{
	uint32_t *order = calloc(count, sizeof(*order));

	if (!order)
		errx(1, "out of memory");
	for (uint32_t i = 0; i < count; i++) {
		uint32_t other = arc4random_uniform(i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	return order;
}

static void write_all(struct nvmfx_queue *queue, const struct nvmfx_namespace *ns, uint64_t stride,
		      uint32_t count, uint64_t span)
{
	uint32_t places = MIN(span, ns->block_count * ns->block_size) / stride, started = 0;

	if (!count || count > places)
		errx(1, "COUNT must be 1 to %u", places);

	uint32_t *order = shuffle(places);
	void *buffer = nvmfx_buffer_allocate(WRITE_SIZE, &error);
	struct nvmfx_io ios[DEPTH];

	require(buffer);
	arc4random_buf(buffer, WRITE_SIZE);

	uint64_t began = clock_now();

	for (uint32_t ended = 0; ended < count;) {
		struct nvmfx_io *io = started < MIN(DEPTH, count) ? &ios[started] : NULL;

		if (!io && !(io = nvmfx_queue_reap(queue))) {
			require(!nvmfx_queue_poll(queue, &error));
			continue;
		}
		if (started >= MIN(DEPTH, count)) {
			if (io->status)
				errx(1, "a write failed with status %#x", io->status);
			ended++;
		}
		if (started == count)
			continue;
		*io = (struct nvmfx_io){.ns = ns,
					.lba = order[started++] * stride / ns->block_size,
					.opcode = nvme_cmd_write,
					.length = WRITE_SIZE,
					.buffer = buffer};
		nvmfx_queue_submit(queue, io);
	}
	printf("%.0f\n", (double)count * SECOND / (double)(clock_now() - began));
	nvmfx_buffer_free(buffer);
	free(order);
}

int main(int argc, char **argv)
{
	const struct nvmfx_options options = {.io_queues = 1, .timeout_ms = 60000};
	struct nvmfx_address address;
	struct nvmfx_namespace ns;

	if (argc < 4 || argc > 5 || strtoull(argv[2], NULL, 10) < WRITE_SIZE)
		errx(2, "usage: first_writes ADDRESS STRIDE COUNT [SPAN]");
	require(!nvmfx_address_parse(&address, argv[1], &error));

	struct nvmfx_controller *controller = nvmfx_controller_open(&address, &options, &error);

	require(controller && !nvmfx_namespace_identify(controller, address.nsid, &ns, &error));

	struct nvmfx_queue *queue = nvmfx_queue_open(controller, DEPTH, &error);

	require(queue);
	write_all(queue, &ns, strtoull(argv[2], NULL, 10), strtoul(argv[3], NULL, 10),
		  argc == 5 ? strtoull(argv[4], NULL, 10) : UINT64_MAX);
	nvmfx_queue_close(queue);
	require(!nvmfx_controller_close(controller, &error));
	return 0;
}
