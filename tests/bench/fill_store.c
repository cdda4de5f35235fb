/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * fill_store FILE MIB VOLUMES: makes the store "store" in a sparse file, with the volume "large" of
 * that many MiB, and small ones to make up VOLUMES. Every cluster is written, in a scattered order.
 *
 * The data is zeros, which the file's holes have already, so only metadata reaches the file. The
 * store is not closed, as if its daemon had been killed.
 */
#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/volume/volume.h"
#include "nvme/support/clock.h"

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BLOCK_SIZE (4 * KIB)
#define CLUSTER_BLOCKS (VOLUME_CLUSTER_SIZE / BLOCK_SIZE)
#define SMALL_VOLUME_SIZE MIB
#define DEPTH 512
#define SCATTER 2654435761ULL /* a prime, so its multiples visit each cluster once */

static struct error error;
static struct bdev_set *set;
static int fd;
static unsigned in_flight;

static void require(bool succeeded)
{
	if (!succeeded)
		errx(1, "%s", error.text);
}

static void file_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	off_t offset = (off_t)bdev_io_offset(io);
	ssize_t size = (ssize_t)bdev_io_size(io);
	bool is_data = (uintptr_t)io->buffer - (uintptr_t)set->dma_base < VOLUME_CLUSTER_SIZE;

	(void)thread;
	if (io->operation == BDEV_READ && pread(fd, io->buffer, size, offset) != size)
		err(1, "cannot read");
	if (io->operation == BDEV_WRITE && !is_data && pwrite(fd, io->buffer, size, offset) != size)
		err(1, "cannot write");
	bdev_io_complete(io, NVME_SC_SUCCESS);
}

static void poll_once(void *context)
{
	(void)context;
	bdev_thread_poll(bdev_set_thread(set, 0), clock_now());
}

static void end_write(struct bdev_io *io)
{
	if (io->status)
		errx(1, "a write failed with status %#x", io->status);
	in_flight--;
}

static void add_full_volume(struct volume_store *store, const char *name, uint64_t size)
{
	static struct bdev_io ios[DEPTH];
	struct volume *volume =
		volume_create(store, &(struct volume_options){.name = name, .size = size}, &error);
	uint64_t clusters = size / VOLUME_CLUSTER_SIZE;

	require(volume);
	for (uint64_t done = 0; done < clusters;) {
		for (unsigned i = 0; i < DEPTH && done < clusters; i++) {
			ios[i] = (struct bdev_io){.operation = BDEV_WRITE,
						  .first_block = done++ * SCATTER % clusters *
								 CLUSTER_BLOCKS,
						  .block_count = CLUSTER_BLOCKS,
						  .buffer = set->dma_base,
						  .done = end_write};
			in_flight++;
			bdev_submit(bdev_set_thread(set, 0), volume_bdev(volume), &ios[i]);
		}
		while (in_flight)
			poll_once(NULL);
	}
}

int main(int argc, char **argv)
{
	static const struct bdev_kind kind = {.name = "sparse", .submit = file_submit};
	size_t dma_size = VOLUME_CLUSTER_SIZE + BDEV_DMA_SIZE(1);
	uint8_t *region = aligned_alloc(BLOCK_SIZE, dma_size);
	char name[VOLUME_NAME_SIZE];

	if (argc != 4)
		errx(2, "usage: fill_store FILE MIB VOLUMES");
	if (!region || (fd = open(argv[1], O_RDWR | O_CLOEXEC)) < 0)
		err(1, "%s", argv[1]);
	if (lseek(fd, 0, SEEK_DATA) >= 0)
		errx(1, "%s: has data; give a new sparse file", argv[1]);
	set = bdev_set_create(1, memset(region, 0, VOLUME_CLUSTER_SIZE), dma_size, &error);
	require(set && bdev_set_reserve_dma(set, &error) == 0);

	const struct bdev_options options = {.name = "sparse",
					     .block_size = BLOCK_SIZE,
					     .block_count = lseek(fd, 0, SEEK_END) / BLOCK_SIZE};
	struct bdev *base = bdev_alloc(sizeof(*base), &kind, &options, &error);

	require(base && bdev_set_add(set, base, &error) == 0);
	volume_wait_by(poll_once, NULL);

	struct volume_store *store = volume_store_create(
		set, base, &(struct volume_store_options){.name = "store"}, &error);

	require(store && bdev_stack_claim(volume_store_stack(store), &error) == 0);
	for (unsigned long i = 1; i < strtoul(argv[3], NULL, 10); i++) {
		snprintf(name, sizeof(name), "small%lu", i);
		add_full_volume(store, name, SMALL_VOLUME_SIZE);
	}
	add_full_volume(store, "large", strtoull(argv[2], NULL, 10) * MIB);
	if (fsync(fd) < 0)
		err(1, "%s", argv[1]);
	bdev_set_destroy(set);
	free(region);
	return 0;
}
