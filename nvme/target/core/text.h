/* SPDX-License-Identifier: BSD-3-Clause */
/* The rules for names and other text, from the configuration and from hosts. */
#pragma once

#include "nvme/support/error.h"
#include "nvmfx/nvme_wire.h"

/* Whether a subsystem or host may have this name. `what` names it in the error: "host NQN". */
int nqn_check(const char *what, const char *nqn, struct error *error);

/* The same for a field of a Connect command, which need not end in a zero. */
bool nqn_field_is_valid(const char field[NVME_NQN_LENGTH]);

int ascii_check(const char *what, const char *text, size_t max_length, struct error *error);

/* Fills a field of an NVMe structure, which is padded with spaces and has no final zero. */
void ascii_pad(char *field, size_t size, const char *text);
