/* SPDX-License-Identifier: BSD-3-Clause */
/* What `slow` and `trace` share in showing a command's record. */
#pragma once

#include "nvme/support/json.h"

#define RECORD_TEXT_SIZE 24

/* The time of day at which it arrived, in UTC, with that many decimals. Returns `text`. */
const char *record_time(const json_object *record, int decimals, char text[RECORD_TEXT_SIZE]);

/* "ok", the status of a failure, or why there is no status. */
const char *record_result(const json_object *record, char text[RECORD_TEXT_SIZE]);

#define RECORD_CAUSES_HELP                                                                         \
	"A command's time is split by what it waited for:\n"                                       \
	"  network     the host's data, or room to send the answer\n"                              \
	"  buffer      memory for its data\n"                                                      \
	"  rate limit  the limit that was set for its device\n"                                    \
	"  ordering    other commands: older writes, a fused pair, a reservation\n"                \
	"  device      the device, and all other time in the daemon\n\n"
