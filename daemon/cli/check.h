/* SPDX-License-Identifier: BSD-3-Clause */
/* The parts of `nvmfxd check`. Each looks at one subject, changes nothing, and adds findings. */
#pragma once

#include "daemon/nic/nic.h"
#include "daemon/server.h"
#include "nvme/support/json.h"

enum verdict {
	VERDICT_OK,
	VERDICT_LIMITED, /* it works, but could work better */
	VERDICT_UNKNOWN,
	VERDICT_OFF,	/* the daemon would start, and lift no flow */
	VERDICT_BLOCKED /* the daemon could not start */
};

struct check {
	const char *root; /* the folder that holds sys/ and proc/ */
	const struct server_options *server;
	const char *subject; /* of the findings that are being added */
	json_object *findings;
	bool blocked, lifts_nothing;
};

void check_add(struct check *check, const char *item, enum verdict verdict, const char *format, ...)
	PRINTF_LIKE(4);

/* Gives the last finding the command that changes it. */
void check_advise(struct check *check, const char *format, ...) PRINTF_LIKE(2);

/* Prints the findings, as a table for each subject. */
void check_print(const struct check *check);

void check_machine(struct check *check);

/* Returns whether the fast path would run there. `word` is the name as a shell takes it. */
bool check_xdp(struct check *check, const struct nic *nic, const char *word);
void check_steering(struct check *check, const struct nic *nic, const char *word);
