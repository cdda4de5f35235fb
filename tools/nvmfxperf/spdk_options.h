/* SPDX-License-Identifier: BSD-3-Clause */
/* The options of spdk_nvme_perf that nvmfxperf does not act on. */
#pragma once

#include "nvme/support/options.h"

#define SPDK_OPTION_LIMIT 40

/* Writes them as hidden options, and a {0} after them. */
void spdk_options_list(struct argp_option list[SPDK_OPTION_LIMIT]);

/* Refuses the option, or sets its bit in `given`. Returns ARGP_ERR_UNKNOWN for any other key. */
int spdk_option_take(int key, uint64_t *given, struct error *error);

/* Says on standard error that each of those has no effect, and why. */
void spdk_options_print_notes(uint64_t given);
