/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands that describe a target and move no data. If one fails, it prints nothing. */
#pragma once

#include "tools/nvmfxperf/options.h"

int inspect_discover(const struct options *options, struct error *error);
int inspect_identify(const struct options *options, struct error *error);
