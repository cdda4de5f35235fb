/* SPDX-License-Identifier: BSD-3-Clause */
/* Shows how far long work is, on standard error, while a command waits for it. */
#pragma once

#include "nvmfx/util.h"

#define PROGRESS_TEXT_SIZE 80

/* Starts zeroed. */
struct progress_meter {
	uint64_t started_at, shown_at, done_at_start;
	bool has_open_line;
};

/* As in "1.2 GiB of 4 GiB (30%)". Returns `text`. */
const char *progress_format(uint64_t done, uint64_t total, char text[PROGRESS_TEXT_SIZE]);

/*
 * Call it as often as there is news, with bytes. It adds the rate and the time left. A terminal's
 * one line is rewritten five times a second, and anything else gets a line every ten seconds.
 */
void progress_meter_show(struct progress_meter *meter, const char *activity, uint64_t done,
			 uint64_t total);

/* Clears the terminal's line, before anything else is printed. */
void progress_meter_end(struct progress_meter *meter);
