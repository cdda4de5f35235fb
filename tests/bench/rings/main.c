/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What our own code costs for a command: a worker takes ready-made frames from rings in memory,
 * through the TCP engine, the transport and the null device, and puts its answers on a ring, with
 * descriptors into its pool. Only the worker's passes are timed. No NIC and no kernel takes part.
 *
 *   rings LOAD MTU BATCHES        prints the median cost of the rounds, the least and the most
 *   rings LOAD MTU BATCHES scale  the same for two workers' work, in times one worker's;
 *                                 each repeats its BATCHES until the round's time is up
 *   rings LOAD MTU BATCHES trace  one round on two workers, for shared_lines.py
 */
#include "nvme/target/core/controller.h"
#include "nvme/target/core/statistics.h"
#include "tests/bench/rings/host.h"

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 21 /* count-instructions has a copy of this, and of the loads' batches */
#define WARM_UP_BATCHES 200
#define BOTH_WORKERS 3
#define SCALE_ROUND_TIME (20 * MILLISECOND)
#define MAX_PASSES 1000 /* for one batch */

static const struct load loads[] = {
	{"read", "4 KiB read", 4 * KIB, .batch = 32},
	{"read-data", "4 KiB read of data", 4 * KIB, .batch = 32, .has_data = true},
	{"write", "4 KiB write", 4 * KIB, .batch = 32, .writes = true},
	{"large-read", "128 KiB read", 128 * KIB, .batch = 4},
	{"large-read-data", "128 KiB read of data", 128 * KIB, .batch = 4, .has_data = true},
	{"large-write", "128 KiB write", 128 * KIB, .batch = 4, .writes = true},
};

static struct rig rig;
static struct host hosts[RIG_MAX_WORKERS];
static unsigned long batches;

/* The main thread starts a round on the workers' threads, and waits for its end. */
static struct {
	_Alignas(CACHE_LINE) pthread_barrier_t barrier;
	_Alignas(CACHE_LINE) unsigned workers; /* a bit for each that takes part */
	uint64_t until;
	struct {
		_Alignas(CACHE_LINE) uint64_t batches;
	} done[RIG_MAX_WORKERS];
} rounds;

static double run_round(unsigned worker, unsigned long count, bool verifies)
{
	uint64_t time = 0;

	for (unsigned long batch = 0; batch < count; batch++) {
		unsigned passes = 0;

		host_send_batch(&hosts[worker]);
		do {
			uint64_t start = clock_now();

			rig_pass(&rig.workers[worker]);
			time += clock_now() - start;
			if (++passes == MAX_PASSES)
				errx(EXIT_FAILURE, "the worker did not answer as it should have");
		} while (!host_collect(&hosts[worker], verifies));
	}
	return (double)time / (double)(count * rig.load->batch);
}

/* A write that failed would get a response of the same size. */
static void check_all_succeeded(uint64_t commands)
{
	struct target_subsystem *subsystem = rig.io[0]->queue.controller->subsystem;
	struct io_totals totals;

	target_bdev_totals(rig.target, target_subsystem_next_namespace(subsystem, 0)->bdev,
			   &totals);
	if (totals.kinds[rig.load->writes ? IO_WRITE : IO_READ].bytes != commands * rig.load->size)
		errx(EXIT_FAILURE, "not every command reached the device");
}

static int compare_figures(const void *left, const void *right)
{
	double difference = *(const double *)left - *(const double *)right;

	return (difference > 0) - (difference < 0);
}

static void print_cost(void)
{
	double costs[ROUNDS];

	run_round(0, WARM_UP_BATCHES, true);
	for (unsigned round = 0; round < ROUNDS; round++)
		costs[round] = run_round(0, batches, false);
	check_all_succeeded((WARM_UP_BATCHES + ROUNDS * batches) * rig.load->batch);
	qsort(costs, ROUNDS, sizeof(*costs), compare_figures);
	printf("%.0f ns (%.0f-%.0f), %.0f Gb/s\n", costs[ROUNDS / 2], costs[0], costs[ROUNDS - 1],
	       8.0 * rig.load->size / costs[ROUNDS / 2]);
}

static void *serve_rounds(void *host)
{
	unsigned worker = (struct host *)host - hosts;

	for (;;) {
		pthread_barrier_wait(&rounds.barrier);
		for (bool goes_on = rounds.workers >> worker & 1; goes_on;
		     goes_on = clock_now() < rounds.until) {
			run_round(worker, batches, false);
			rounds.done[worker].batches += batches;
		}
		pthread_barrier_wait(&rounds.barrier);
	}
	return NULL;
}

/* Each gets a core of its own, as far as there are any. */
static void start_threads(void)
{
	cpu_set_t allowed, one;
	pthread_t thread;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		err(EXIT_FAILURE, "sched_getaffinity");
	pthread_barrier_init(&rounds.barrier, NULL, rig.worker_count + 1);
	for (unsigned worker = 0, core = 0; worker < rig.worker_count; worker++, core++) {
		while (!CPU_ISSET(core % CPU_SETSIZE, &allowed))
			core++;
		CPU_ZERO(&one);
		CPU_SET(core % CPU_SETSIZE, &one);
		if (pthread_create(&thread, NULL, serve_rounds, &hosts[worker]) ||
		    pthread_setaffinity_np(thread, sizeof(one), &one))
			errx(EXIT_FAILURE, "cannot start a thread");
	}
}

static uint64_t batches_done(void)
{
	return rounds.done[0].batches + rounds.done[1].batches;
}

/* By the wall clock, hosts included, so that workers that take turns gain nothing. */
static double measure_rate(unsigned workers, uint64_t duration)
{
	uint64_t before = batches_done(), start = clock_now();

	rounds.workers = workers;
	rounds.until = start + duration;
	pthread_barrier_wait(&rounds.barrier);
	pthread_barrier_wait(&rounds.barrier);
	return (double)(batches_done() - before) / (double)(clock_now() - start);
}

static void print_scaling(void)
{
	double gains[ROUNDS];

	start_threads();
	measure_rate(BOTH_WORKERS, SCALE_ROUND_TIME);
	for (unsigned round = 0; round < ROUNDS; round++) {
		double first = measure_rate(1, SCALE_ROUND_TIME);
		double both = measure_rate(BOTH_WORKERS, SCALE_ROUND_TIME);

		gains[round] = 2 * both / (first + measure_rate(2, SCALE_ROUND_TIME));
	}
	check_all_succeeded(batches_done() * rig.load->batch);
	qsort(gains, ROUNDS, sizeof(*gains), compare_figures);
	printf("two workers do %.2f times the work of one (%.2f-%.2f)\n", gains[ROUNDS / 2],
	       gains[0], gains[ROUNDS - 1]);
}

/* The first round is left out: a worker's first command registers its counters with the others'. */
static void mark_round(void)
{
	start_threads();
	measure_rate(BOTH_WORKERS, 0);
	printf("\nbegin %p\n", (void *)&rounds.barrier);
	fflush(stdout);
	measure_rate(BOTH_WORKERS, 0);
	puts("end");
	fflush(stdout);
	check_all_succeeded(batches_done() * rig.load->batch);
}

static const struct load *find_load(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(loads); i++)
		if (!strcmp(loads[i].name, name))
			return &loads[i];
	return NULL;
}

int main(int argc, char **argv)
{
	bool scales = argc == 5 && strcmp(argv[4], "scale") == 0;
	bool traces = argc == 5 && strcmp(argv[4], "trace") == 0;
	unsigned long mtu = argc == 4 || scales || traces ? strtoul(argv[2], NULL, 10) : 0;
	const struct load *load = mtu ? find_load(argv[1]) : NULL;

	if (mtu < 1280 || mtu > 9000 || !load)
		errx(2, "usage: rings [large-](read|read-data|write) MTU BATCHES [scale|trace]; "
			"the MTU is from 1280 to 9000");
	batches = MAX(strtoul(argv[3], NULL, 10), 1);
	rig_start(&rig, load, scales || traces ? 2 : 1, mtu);
	for (unsigned i = 0; i < rig.worker_count; i++)
		host_init(&hosts[i], &rig, i, traces ? 1 : UINT_MAX);
	printf("%s, MTU %lu: ", load->description, mtu);
	if (scales)
		print_scaling();
	else if (traces)
		mark_round();
	else
		print_cost();
	return EXIT_SUCCESS;
}
