/* SPDX-License-Identifier: BSD-3-Clause */
/* The Error Information log: each controller's latest failed commands. */
#pragma once

#include "nvmfx/nvme_wire.h"

#include <pthread.h>

struct log_window;
struct target_controller;
struct target_request;

#define CONTROLLER_ERROR_LOG_ENTRIES 32

/* Workers add to it too. Only a command that fails takes the lock. */
struct error_log {
	pthread_mutex_t lock;
	uint64_t count;
	struct nvme_error_log_page entries[CONTROLLER_ERROR_LOG_ENTRIES];
};

/* On the thread of the request's queue. */
void error_log_record(const struct target_request *request, nvme_status_t status);

uint64_t error_log_count(struct target_controller *controller);
nvme_status_t error_log_write(struct target_request *request, struct log_window *window);
