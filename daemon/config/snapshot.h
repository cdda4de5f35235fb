/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The running state as the calls that would make it again, in SPDK's shape.
 *
 * A saved file is a promise: every later release loads it with the same meaning. So all that a
 * host can see is spelled out rather than left to a default, but for the identifiers of a RAM disk,
 * whose data is new at each start. A release that writes what an older
 * one would misread raises the version, and its reader goes on taking the earlier ones.
 */
#pragma once

#include "daemon/rpc/call.h"

#define SNAPSHOT_FORMAT_VERSION 2
#define SNAPSHOT_FORMAT_METHOD "nvmfx_require_format" /* a file's first call, in every version */

struct snapshot_section {
	const char *name;
	const char *depends_on; /* an earlier section, or NULL */
	/* Appends to the array `calls`. */
	int (*describe)(struct rpc_service *service, json_object *calls, struct error *error);
};

/* In the order of loading. Ends with {0}. */
extern const struct snapshot_section snapshot_sections[];

/* Fails for a version that is newer than this release. */
int snapshot_check_version(uint64_t version, struct error *error);

/* Takes `params` and returns it. */
json_object *snapshot_add_call(json_object *calls, const char *method, json_object *params);

/* The state directory keeps only the identifiers that were named, as its records have the rest. */
enum snapshot_form {
	SNAPSHOT_FOR_FILE,
	SNAPSHOT_FOR_STORE
};

/* In the store's form, the name of any key that was removed while a host had it. */
#define SNAPSHOT_REMOVED_KEY "(removed)"

/* The parts. Settings are all that is neither a device nor a subsystem. */
void snapshot_describe_settings(struct rpc_service *service, json_object *calls);
int snapshot_describe_device(struct rpc_service *service, const struct bdev *bdev,
			     enum snapshot_form form, json_object *calls, struct error *error);
void snapshot_describe_rate_limits(const struct bdev *bdev, json_object *calls);
void snapshot_describe_subsystem(const struct target_subsystem *subsystem, enum snapshot_form form,
				 json_object *calls);

/* snapshot_access.c */
void snapshot_describe_viewers(const struct target_subsystem *subsystem,
			       const struct target_namespace *namespace, json_object *calls);
void snapshot_describe_listener(const struct target_subsystem *subsystem,
				const struct target_listener *listener, json_object *calls);
