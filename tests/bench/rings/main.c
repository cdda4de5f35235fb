/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What our own code costs for a 4 KiB command: a worker takes ready-made frames from rings in
 * memory, through the TCP engine, the transport and the null device, and fills frames with its
 * answers. Only the worker's passes are timed. No NIC and no kernel takes part.
 *
 *	rings read|write MTU BATCHES	prints the median cost of the rounds, the least and the most
 */
#include "nvme/target/core/controller.h"
#include "nvme/target/core/statistics.h"
#include "tests/bench/rings/host.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 21 /* count-instructions has a copy of this and of HOST_BATCH */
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

static int compare_costs(const void *left, const void *right)
{
	double difference = *(const double *)left - *(const double *)right;

	return (difference > 0) - (difference < 0);
}

int main(int argc, char **argv)
{
	unsigned long mtu = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;

	if (mtu < 1280 || mtu > 9000 ||
	    (strcmp(argv[1], "read") != 0 && strcmp(argv[1], "write") != 0))
		errx(2, "usage: rings read|write MTU BATCHES; the MTU is from 1280 to 9000");

	unsigned long batches = MAX(strtoul(argv[3], NULL, 10), 1);
	double costs[ROUNDS];

	rig_start(&rig, mtu);
	host_init(&host, &rig, argv[1][0] == 'w');
	run_round(WARM_UP_BATCHES, true);
	for (unsigned round = 0; round < ROUNDS; round++)
		costs[round] = run_round(batches, false);
	check_all_succeeded((WARM_UP_BATCHES + ROUNDS * batches) * HOST_BATCH);
	qsort(costs, ROUNDS, sizeof(*costs), compare_costs);
	printf("4 KiB %s, MTU %lu: %.0f ns (%.0f-%.0f)\n", argv[1], mtu, costs[ROUNDS / 2],
	       costs[0], costs[ROUNDS - 1]);
	return EXIT_SUCCESS;
}
