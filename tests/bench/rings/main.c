/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What our own code costs for a 4 KiB command: a worker takes ready-made frames from rings in
 * memory, through the TCP engine, the PDU machine and the null device, and fills frames with its
 * answers. Only the worker's passes are timed. No NIC and no kernel takes part.
 *
 *	rings read|write MTU ROUNDS BATCHES	prints the nanoseconds per command of each round
 */
#include "nvme/target/controller.h"
#include "nvme/target/statistics.h"
#include "tests/bench/rings/host.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#define WARM_UP_BATCHES 200
#define MAX_PASSES 1000 /* for one batch */

static struct rig rig;
static struct host host;

static double run_round(unsigned long batches, bool verifies)
{
	uint64_t time = 0;

	for (unsigned long batch = 0; batch < batches; batch++) {
		unsigned passes = 0;

		host_send_batch(&host);
		do {
			uint64_t start = clock_now();

			rig_pass(&rig.workers[0]);
			time += clock_now() - start;
			if (++passes == MAX_PASSES)
				errx(EXIT_FAILURE, "the worker did not answer as it should have");
		} while (!host_collect(&host, verifies));
	}
	return (double)time / (double)(batches * HOST_BATCH);
}

/* A write that failed would get a response of the same size. */
static void check_all_succeeded(uint64_t commands)
{
	struct target_subsystem *subsystem = rig.io.queue.controller->subsystem;
	struct io_totals totals;

	target_bdev_totals(rig.target, target_subsystem_next_namespace(subsystem, 0)->bdev,
			   &totals);
	if (totals.kinds[host.writes ? IO_WRITE : IO_READ].bytes != commands * RIG_IO_SIZE)
		errx(EXIT_FAILURE, "not every command reached the device");
}

int main(int argc, char **argv)
{
	unsigned long mtu = argc == 5 ? strtoul(argv[2], NULL, 10) : 0;

	if (mtu < 1280 || mtu > 9000 ||
	    (strcmp(argv[1], "read") != 0 && strcmp(argv[1], "write") != 0))
		errx(2, "usage: rings read|write MTU ROUNDS BATCHES; the MTU is from 1280 to 9000");

	unsigned long rounds = strtoul(argv[3], NULL, 10);
	unsigned long batches = MAX(strtoul(argv[4], NULL, 10), 1);

	rig_start(&rig, mtu);
	host_init(&host, &rig, argv[1][0] == 'w');
	run_round(WARM_UP_BATCHES, true);
	for (unsigned long round = 0; round < rounds; round++)
		printf("%.1f\n", run_round(batches, false));
	check_all_succeeded((WARM_UP_BATCHES + rounds * batches) * HOST_BATCH);
	return EXIT_SUCCESS;
}
