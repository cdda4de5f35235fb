/* SPDX-License-Identifier: BSD-3-Clause */
/* The options of nvmf_create_transport that every transport has. Messages name them as it does. */
#pragma once

#include "nvme/target/queue.h"

int limits_check(const struct target_limits *limits, struct error *error);

/* Brings checked limits within what can be served, as SPDK does, and logs each change. */
void limits_adjust(struct target_limits *limits, const struct target_limits *defaults,
		   const char *transport);
void limits_replace(const char *transport, const char *name, uint32_t *value, uint32_t usable);
