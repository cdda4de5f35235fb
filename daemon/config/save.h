/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The running target as the calls that would make it again, in SPDK's format. The calls for devices
 * come from daemon/state/devices.h.
 *
 * A saved file is a promise: every later release loads it with the same meaning. So all that a host
 * can see is spelled out rather than left to a default, but for the identifiers of a RAM disk,
 * whose data is new at each start. A release that writes what an older one would misread raises the
 * version, and still reads the earlier versions.
 */
#pragma once

#include "daemon/rpc/call.h"

#define SAVE_FORMAT_VERSION 2
#define SAVE_FORMAT_METHOD "nvmfx_require_format" /* a file's first call, in every version */

/* Fails for a version that is newer than this release. */
int save_check_version(uint64_t version, struct error *error);

/* Appends a call to the array `calls`. Takes `params` and returns it. */
json_object *save_add_call(json_object *calls, const char *method, json_object *params);

/* The same with empty parameters, for the caller to fill. */
json_object *save_new_call(json_object *calls, const char *method);

/* The state directory keeps only the identifiers that were named, as its records have the rest. */
enum save_form {
	SAVE_FOR_FILE,
	SAVE_FOR_STORE
};

/* In the store's form, the name of any key that was removed while a host had it. */
#define SAVE_REMOVED_KEY "(removed)"

/* Each appends to the array `calls`. Settings are all that is neither a device nor a subsystem. */
void save_describe_settings(struct rpc_service *service, json_object *calls);
void save_describe_rate_limits(const struct bdev *bdev, json_object *calls);
void save_describe_subsystem(const struct target_subsystem *subsystem, enum save_form form,
			     json_object *calls);
void save_describe_listener(const struct target_subsystem *subsystem,
			    const struct target_listener *listener, json_object *calls);
void save_describe_examination(struct rpc_service *service, json_object *calls);
void save_describe_mirror_options(struct rpc_service *service, json_object *calls);
void save_describe_steering(struct rpc_service *service, json_object *calls);

/* These add nothing if there is no such object. */
void save_describe_pin(struct rpc_service *service, const char *match, json_object *calls);
void save_describe_key(struct rpc_service *service, const char *name, json_object *calls);
/* `params` are those of a call that adds or removes it, and need not be valid. */
void save_describe_referral(struct rpc_service *service, const json_object *params,
			    json_object *calls);

/* The parameters of nvmf_discovery_add_referral. */
json_object *save_referral_params(const struct target_referral *referral);

/*
 * The subsystem in the store's form, with at most one member: a namespace with its viewers, an
 * allowed host, or with both given, the namespace with no viewer but that host.
 */
void save_describe_member(const struct target_subsystem *subsystem,
			  const struct target_namespace *namespace, const char *host_nqn,
			  json_object *calls);

/* The "keyring" section of a saved file. Fails if a host has a key that has no file to name. */
int save_describe_keys(struct rpc_service *service, json_object *calls, struct error *error);

/* The "nvmf" section of a saved file. */
int save_describe_target(struct rpc_service *service, json_object *calls, struct error *error);

/* Whether the call that makes the device names its UUID. */
bool save_spells_out_uuid(const struct bdev *bdev, enum save_form form);

/* False for a volume of a RAM disk, or a device on one: no file can make it again. */
bool save_can_name(const struct bdev *bdev);
