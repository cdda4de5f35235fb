/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of `nvmfxd check`. Each looks at one subject, changes nothing, and adds findings. */
#pragma once

#include "daemon/net/nic_set.h"
#include "daemon/nic/nic.h"
#include "daemon/server.h"
#include "nvme/support/json.h"

enum verdict {
	VERDICT_OK,
	VERDICT_LIMITED, /* it works, but could work better */
	VERDICT_UNKNOWN,
	VERDICT_OFF,	/* the daemon would start, but keep every flow on sockets */
	VERDICT_BLOCKED /* the daemon could not start */
};

struct check {
	const char *root; /* the folder that holds sys/ and proc/ */
	const struct server_options *server;
	struct nic_set nics; /* that --iface stands for */
	const char *subject; /* of the findings that are being added */
	json_object *findings;
	bool blocked, lifts_nothing;
};

void check_add(struct check *check, const char *item, enum verdict verdict, const char *format, ...)
	PRINTF_LIKE(4);

/* Gives the last finding a shell command that remedies it. */
void check_advise(struct check *check, const char *format, ...) PRINTF_LIKE(2);

/* Prints the findings, as a table for each subject. */
void check_print(const struct check *check);

void check_machine(struct check *check);

/* Returns whether the fast path would run there. `quoted_name` is for shell commands. */
bool check_xdp(struct check *check, const struct nic *nic, const char *quoted_name);
void check_steering(struct check *check, const struct nic *nic, const char *quoted_name);
