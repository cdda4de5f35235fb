/* SPDX-License-Identifier: BSD-3-Clause */
/* The Compare command. */
#pragma once

struct target_request;

/* For a checked command. */
void compare_start(struct target_request *request);

/* The same, but it leaves the outcome in `io.status` for `compared` to complete. */
void compare_blocks(struct target_request *request,
		    void (*compared)(struct target_request *request));
