/* SPDX-License-Identifier: BSD-3-Clause */
/* What other hosts are told of a change, and the Reservation Notification log page. */
#pragma once

#include "nvme/target/reservation/table.h"

struct log_window;
struct namespace_state;
struct target_request;

void reservations_notify(const struct namespace_state *state,
			 const struct reservation_table *before, struct reservation_host sender,
			 struct reservation_notices notices);
nvme_status_t reservation_log_write(struct target_request *request, struct log_window *window);
