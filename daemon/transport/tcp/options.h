/* SPDX-License-Identifier: BSD-3-Clause */
/* What nvmf_create_transport sets for TCP. */
#pragma once

#include "nvme/target/queue.h"

struct tcp_options {
	struct target_limits limits;
	bool c2h_success;
	uint32_t socket_priority;
};

extern const struct tcp_options tcp_default_options;

/* An error names the option as the RPC does. */
int tcp_options_check(const struct tcp_options *options, struct error *error);

/* Brings checked options within what can be served, as SPDK does, and logs each change. */
void tcp_options_adjust(struct tcp_options *options);
