/* SPDX-License-Identifier: BSD-3-Clause */
/* The controllers, devices and jobs of one run. */
#pragma once

#include "tools/nvmfxperf/job.h"

#define TARGET_NAME_SIZE 600

struct perf_target {
	struct nvmfx_address address;
	struct host_extras extras;
	char name[TARGET_NAME_SIZE];
	struct nvmfx_controller *controller;
};

struct session {
	const struct options *options;
	struct perf_target *targets;
	size_t target_count;
	struct device devices[MAX_ADDRESSES];
	size_t device_count;
	size_t disk_count; /* namespaces and devices */
	struct job *jobs;  /* job N runs on thread N % thread_count */
	size_t job_count;
	size_t thread_count;
};

void target_set(struct perf_target *target, const struct nvmfx_address *address);

/* Lists the targets, by discovery where need be. Close the session even if this fails. */
int session_find_targets(struct session *session, const struct options *options,
			 struct error *error);

/* Discovers, connects, and opens every job. Close the session even if this fails. */
int session_open(struct session *session, const struct options *options, struct error *error);

/* Keeps the controllers alive. */
int session_poll(struct session *session, struct error *error);

/* Shuts the controllers down. */
int session_close(struct session *session, struct error *error);
