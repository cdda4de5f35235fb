/* SPDX-License-Identifier: BSD-3-Clause */
/* Flush, Write Zeroes and Dataset Management, each a series of operations of a backend. */
#pragma once

struct target_request;

/* For a checked command. */
void io_start_steps(struct target_request *request);
