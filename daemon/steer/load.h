/* SPDX-License-Identifier: BSD-3-Clause */
/* Rates of workers and flows, from counters that the control thread reads at every tick. */
#pragma once

#include "daemon/steer/path_choice.h"
#include "daemon/worker/worker.h"

#define LOAD_TICK (250 * MILLISECOND)
#define LOAD_READINGS 5 /* which span a second */

struct flows;

struct flow_load {
	uint64_t commands[LOAD_READINGS];
	uint64_t successes[LOAD_READINGS], success_time[LOAD_READINGS];
	uint64_t bytes, written_bytes;
	struct load_mix mix; /* of the last tick, if it had effort */
	double effort;	     /* commands and bytes of the last tick, as one weight */
	double share;	     /* of a core, in the last tick */
	double iops;
	struct flow *next_busy;
};

struct worker_reading {
	uint64_t busy_time, commands;
	struct latency_counts latency;
};

struct worker_load {
	struct worker_reading readings[LOAD_READINGS];
	double recent;	   /* the share of the last tick spent on work */
	double load, iops; /* over the last second */
};

struct loads {
	struct flow *busy; /* the I/O flows with effort; valid until the tick's end */
	unsigned newest;
	uint64_t idle_ticks; /* in a row, in which no worker had a command */
	uint64_t read_at[LOAD_READINGS];
	struct worker_load workers[MAX_WORKERS];
};

void loads_init(struct loads *loads, uint64_t now);

/* After an upgrade: what the counters hold by now is no part of any rate. */
void loads_start_anew(struct loads *loads, struct flows *flows);

void loads_read(struct loads *loads, struct flows *flows, uint64_t now);

/* A flow's commands and bytes so far, as one weight. */
double flow_effort(const struct flow *flow);

/* The mean of its commands that succeeded in the last second, in nanoseconds; or NAN. */
double loads_flow_latency(const struct loads *loads, const struct flow *flow);

/* A worker's I/O commands so far. */
uint64_t worker_commands(const struct worker *worker);

/* In nanoseconds, over the last second. 0 without I/O. */
uint64_t loads_latency(const struct loads *loads, unsigned worker, double percent);
