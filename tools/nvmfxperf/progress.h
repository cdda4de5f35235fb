/* SPDX-License-Identifier: BSD-3-Clause */
/* A line on standard error each second. On a terminal, each replaces the last. */
#pragma once

#include "tools/nvmfxperf/session.h"

struct progress {
	const struct session *session;
	enum phase phase;
	bool is_terminal, is_wanted;
	uint64_t started, updated;
	uint64_t finished; /* I/Os, when last updated */
};

void progress_begin(struct progress *progress, const struct session *session, enum phase phase);

/* Call it several times a second. */
void progress_update(struct progress *progress);
void progress_end(const struct progress *progress);
