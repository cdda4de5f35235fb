/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps a load that writes away from a disk that is in use for something else. */
#pragma once

#include "tools/nvmfxperf/job.h"

/* For an open job that has not begun. Fails if its namespace or device has a signature. */
int vacancy_check(const struct job *job, struct error *error);
