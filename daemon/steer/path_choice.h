/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides when to compare a flow's two paths, and which has won. It only calculates: path_trial.h
 * moves the flows and reads the counters.
 *
 * A round is a window of time on each path. A path wins it by doing clearly more work, or as much
 * in clearly less of the worker's time. That time alone would mislead, because a path can push its
 * costs onto another core, as XDP on veth does onto the sender's. One round proves little, since
 * loads and machines change by the moment. So the challenger must keep winning.
 *
 * Work is counted in commands, with their bytes at a fixed rate: see flow_effort().
 */
#pragma once

#include "daemon/net/xdp/modes.h"

#include <stdint.h>

#define LOAD_KINDS 4

struct load_mix {
	double rate;	    /* work in a second */
	double size;	    /* work in a command */
	double write_share; /* of the bytes */
};

/* Flows of one kind are compared together: small or large commands, reads or writes. */
unsigned load_mix_kind(const struct load_mix *mix);

/* A worker's flows of one kind, by their rates. */
struct load_group {
	double rate, due_rate, socket_rate;
};

/* The kind to compare now, or LOAD_KINDS. `worker_rate` includes flows that are in no group. */
unsigned load_groups_pick(const struct load_group groups[LOAD_KINDS], double worker_rate);

struct path_window {
	double duration, busy_time, work;
};

/* To begin one, set `incumbent` and zero the rest. */
struct path_comparison {
	enum flow_path incumbent;
	unsigned window_count;
	int score;
	struct path_window latest[2], totals[2]; /* by path */
};

enum path_verdict {
	PATH_UNDECIDED,
	PATH_STAYS,
	PATH_CHANGES
};

/* Where the next window is to be measured. */
enum flow_path path_comparison_next(const struct path_comparison *comparison);
enum path_verdict path_comparison_add(struct path_comparison *comparison,
				      const struct path_window *window);

/* What a flow remembers. All zeros is a new flow, which prefers XDP. */
struct path_choice {
	bool prefers_socket;
	bool is_on_trial, tries_socket;
	double speed, cost; /* of a socket, in times XDP's; 0 until they are measured */

	struct load_mix mix, compared_mix; /* outside a trial, and before the last one */
	uint64_t compared_at, interval;
	uint64_t noted_at;
	unsigned busy_ticks, changed_ticks; /* in a row */
};

/* Call it at each tick in which the flow has worked. Returns whether a comparison is due. */
bool path_choice_note_load(struct path_choice *choice, const struct load_mix *mix, uint64_t now);

/* A comparison that was given up ends as PATH_UNDECIDED. */
void path_choice_conclude(struct path_choice *choice, const struct path_comparison *comparison,
			  enum path_verdict verdict, uint64_t now);
