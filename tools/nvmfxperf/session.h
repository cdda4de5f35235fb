/* SPDX-License-Identifier: BSD-3-Clause */
/* The controllers and jobs of one run. */
#pragma once

#include "tools/nvmfxperf/job.h"

struct target {
	struct nvmfx_address address;
	char name[600];
	struct nvmfx_controller *controller;
};

struct session {
	const struct options *options;
	struct target *targets;
	size_t target_count;
	struct job *jobs; /* job N runs on thread N % thread_count */
	size_t job_count;
	size_t thread_count;
};

/* Discovers, connects, and opens every job. Close the session even if this fails. */
int session_open(struct session *session, const struct options *options, struct error *error);

/* Keeps the controllers alive. */
int session_poll(struct session *session, struct error *error);

/* Shuts the controllers down. */
int session_close(struct session *session, struct error *error);
