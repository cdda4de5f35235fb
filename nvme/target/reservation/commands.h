/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservation Register, Acquire, Release and Report. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct reservation_table;
struct target_request;

/* On the worker, once the namespace has been found. */
nvme_status_t reservation_command_check(const struct target_request *request);
void reservation_command_start(struct target_request *request);

/* On the control thread. */
void reservation_report(struct target_request *request, const struct reservation_table *table);
