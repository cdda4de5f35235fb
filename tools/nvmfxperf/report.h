/* SPDX-License-Identifier: BSD-3-Clause */
/* A run's result on standard output, for a person or as JSON. */
#pragma once

#include "tools/nvmfxperf/run.h"

void report_print(const struct options *options, const struct result *result);
