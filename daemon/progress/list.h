/* SPDX-License-Identifier: BSD-3-Clause */
/* Long work in the daemon, in the one form that `status` and the metrics show. */
#pragma once

#include "daemon/rpc/call.h"

struct long_work {
	const char *kind;     /* "rebuild", "scrub", "move" */
	const char *name;     /* of what it works on; unique within the kind */
	const char *state;    /* "copying", or what it waits for */
	uint64_t done, total; /* in bytes */
};

/* An array of objects with those members. On the control thread. */
json_object *progress_list(struct rpc_service *service);

/* For the functions that progress_list() asks. Returns the object. */
json_object *progress_add(json_object *list, const struct long_work *work);
