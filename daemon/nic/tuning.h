/* SPDX-License-Identifier: BSD-3-Clause */
/* Applies `nvmfxd start --tune` to one device, and undoes it. */
#pragma once

#include "daemon/nic/interrupts.h"
#include "daemon/nic/record.h"

#include <stdio.h>

struct tuning {
	struct nic nic;
	struct nic_record record;
	struct nic_interrupts interrupts;
	const unsigned *cores; /* the workers'; NULL if this daemon does not tune */
	unsigned core_count;
	FILE *report;
	bool busy_poll; /* the interface defers its interrupts, so the workers should poll it */
};

/*
 * Tunes the interface for workers on `cores`, or with NULL only undoes what a dead daemon left. It
 * never fails: each change, and each that could not be made, is a line on `report`.
 */
void tuning_begin(struct tuning *tuning, const char *root, const char *interface,
		  const unsigned *cores, unsigned core_count, FILE *report);

/* Keeps RSS to the first `count` queues. Returns whether it now is. */
bool tuning_confine_rss(struct tuning *tuning, unsigned count);

/* Call it after XDP is attached, since many drivers then recreate their interrupts. */
void tuning_pin_interrupts(struct tuning *tuning, unsigned first_queue);

/* Restores the originals. */
void tuning_end(struct tuning *tuning);
