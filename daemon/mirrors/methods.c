/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/methods.h"

#include "daemon/mirror_set.h"
#include "daemon/mirrors/assembly.h"
#include "daemon/mirrors/copy_target.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/identity.h"
#include "daemon/state/retry.h"
#include "daemon/state/stacks.h"
#include "nvme/bdev/stacked/stacked.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>

struct request {
	const char *name, *base_name;
	bool grows, overwrites, cancels, repairs;

	struct rpc_call *call;
	char mirror_name[BDEV_NAME_SIZE];
	struct candidates member;
	struct rpc_background background;
	struct target_store_sync sync;
	struct mirror_call change;
	struct error error;
};

static void fail(struct request *request)
{
	rpc_fail(request->call, request->error.code, "%s", request->error.text);
}

static struct mirror_set *mirrors_of(const struct request *request)
{
	return server_mirrors(request->call->service->server);
}

/* Sets `mirror_name`. */
static struct mirror *find_mirror(struct request *request, struct error *error)
{
	const struct bdev *bdev = rpc_find_bdev(request->call->service, request->name, error);
	struct mirror *mirror = bdev ? mirror_set_find(mirrors_of(request), bdev->name) : NULL;

	if (mirror)
		memcpy(request->mirror_name, bdev->name, BDEV_NAME_SIZE);
	else if (bdev && bdev->placeholder_for == &bdev_mirror_kind)
		error_set(error, -ENODEV, "mirror %.300s is pending; `nvmfxd status` says why",
			  bdev->name);
	else if (bdev && bdev->kind == &bdev_raid_kind)
		error_set(error, -EINVAL, "bdev %.300s is no raid1, so its members are fixed",
			  bdev->name);
	else
		error_set(error, -ENODEV,
			  "there is no mirror \"%.200s\"; bdev_raid_get_bdevs lists them",
			  request->name);
	return mirror;
}

static struct mirror_call *prepare_change(struct request *request,
					  void (*done)(struct mirror_call *call))
{
	request->change.reply_to = &server_loop(request->call->service->server)->mailbox;
	request->change.done = done;
	return &request->change;
}

static void answer(struct mirror_call *call)
{
	struct request *request = container_of(call, struct request, change);

	if (call->result < 0)
		rpc_fail(request->call, call->result, "%s", call->error.text);
	else
		rpc_succeed_with_true(request->call);
}

static void note_members(const struct request *request)
{
	struct mirror *mirror = mirror_set_find(mirrors_of(request), request->mirror_name);

	if (!mirror || !request->call->service->state)
		return;
	mirror_records_update(request->call->service->state, mirror);
	identity_remember_bases(request->call->service->state, mirror_bdev(mirror));
}

static void members_changed(struct mirror_call *call)
{
	struct request *request = container_of(call, struct request, change);

	note_members(request);
	if (call->result == 0)
		log_info("mirror %s: %s member %s", request->mirror_name,
			 request->member.count ? "added" : "removed", request->base_name);
	answer(call);
}

/* As in SPDK, it takes the place of a missing member, unless the mirror is to grow. */
static int choose_slot(struct request *request, struct mirror *mirror)
{
	const struct bdev *device = request->member.devices[0];
	int missing = -1, empty = -1;
	struct mirror_info info;

	mirror_get_info(mirror, &info);
	for (int slot = MIRROR_MAX_MEMBERS; slot-- > 0;) {
		const struct mirror_member_info *member = &info.members[slot];

		if (member->state == MIRROR_MISSING && !uuid_compare(member->uuid, device->uuid))
			return slot;
		if (member->state == MIRROR_MISSING && !request->grows)
			missing = slot;
		if (member->state == MIRROR_EMPTY)
			empty = slot;
	}
	if (missing >= 0 || empty >= 0)
		return missing >= 0 ? missing : empty;
	return error_set(&request->error, -EINVAL,
			 "mirror %.300s has %d members, which is the limit; remove one first",
			 request->mirror_name, MIRROR_MAX_MEMBERS);
}

static void add_stored(struct target_store_sync *sync, const struct error *error)
{
	struct request *request = container_of(sync, struct request, sync);
	struct mirror *mirror = error ? NULL : find_mirror(request, &request->error);
	int slot = mirror ? choose_slot(request, mirror) : -1;

	candidates_release(&request->member);
	if (slot >= 0) {
		mirror_add(mirror, request->member.devices[0], slot,
			   MIRROR_MAY_OVERWRITE | MIRROR_COPIES_ALL,
			   prepare_change(request, members_changed));
		return;
	}
	if (error)
		request->error = *error;
	note_members(request);
	fail(request);
}

/* Its row comes first: after a kill, half a copy must not pass for a disk of its own. */
static void store_new_member(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct mirror *mirror = request->error.code ? NULL : find_mirror(request, &request->error);

	if (!mirror) {
		candidates_release(&request->member);
		fail(request);
		return;
	}
	if (!call->service->state) {
		add_stored(&request->sync, NULL);
		return;
	}
	mirror_records_note_joining(call->service->state, mirror, request->member.devices[0]);
	request->sync.done = add_stored;
	store_sync(call->service->state->store, &request->sync, STORE_ORDINARY);
}

static void inspect_new_member(void *state)
{
	struct request *request = state;

	candidates_close_stores(&request->member);
	copy_target_check_content(request->member.hold.set, request->member.devices[0],
				  request->overwrites, &request->error);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static bool lies_on(const struct bdev *upper, const struct bdev *lower)
{
	for (unsigned i = 0; upper->stack && i < upper->stack->base_count; i++)
		if (lies_on(upper->stack->bases[i], lower))
			return true;
	return upper == lower;
}

static int check_new_member(struct request *request, struct mirror *mirror, struct error *error)
{
	struct rpc_service *service = request->call->service;
	struct bdev *device = rpc_find_bdev(service, request->base_name, error);
	const struct bdev *bdev = mirror_bdev(mirror);
	struct member_record record;
	struct mirror_info info;

	if (!device)
		return error->code;
	if (lies_on(device, bdev))
		return error_set(error, -ELOOP, "bdev %.300s lies on that mirror; choose another",
				 device->name);
	request->member = (struct candidates){.service = service, .devices = {device}, .count = 1};
	mirror_get_info(mirror, &info);
	/* An old copy of this very mirror is worth nothing. */
	if (mirror_records_find(service->state, device, &record) &&
	    record.membership != MEMBER_DIVERGED && uuid_compare(record.mirror, info.uuid) == 0)
		request->overwrites = true;

	uint64_t size = bdev->block_count * bdev->block_size +
			(info.has_superblock ? MIRROR_DATA_OFFSET : 0);

	return candidate_check(service, device, size, bdev->block_size, request->overwrites, error)
		       ?: MIN(choose_slot(request, mirror), 0);
}

static const struct rpc_param add_params[] = {
	{"base_bdev", RPC_TEXT(struct request, base_name), .required = true},
	{"raid_bdev", RPC_TEXT(struct request, name), .required = true},
	{"nvmfx_grow", RPC_FLAG(struct request, grows)},
	{COPY_TARGET_FORCE, RPC_FLAG(struct request, overwrites)},
	{0},
};

static void add_member(struct rpc_call *call, void *state)
{
	struct request *request = state;

	request->call = call;

	struct mirror *mirror = find_mirror(request, &request->error);

	if (!mirror || check_new_member(request, mirror, &request->error) < 0) {
		fail(request);
		return;
	}
	candidates_hold(&request->member, request->mirror_name);
	rpc_run_in_background(call, &request->background, inspect_new_member, store_new_member);
}

static const struct rpc_param remove_params[] = {
	{"name", RPC_TEXT(struct request, base_name), .required = true},
	{0},
};

/* A member whose bdev is gone goes by its UUID, or by the name that it last had. */
static int find_slot(struct mirror *mirror, const struct bdev *device, const char *name)
{
	struct mirror_info info;
	uuid_t uuid;
	bool is_uuid = uuid_parse(name, uuid) == 0;

	mirror_get_info(mirror, &info);
	for (int slot = 0; slot < MIRROR_MAX_MEMBERS; slot++) {
		const struct mirror_member_info *member = &info.members[slot];
		const struct bdev *own = mirror_member_device(mirror_bdev(mirror)->set, member);
		bool is_named = is_uuid ? uuid_compare(member->uuid, uuid) == 0
					: strcmp(member->name, name) == 0;

		if (member->state != MIRROR_EMPTY && (device ? own == device : !own && is_named))
			return slot;
	}
	return -1;
}

static bool try_removing(struct request *request, const struct bdev *device)
{
	mirror_set_for_each(mirror, mirrors_of(request)) {
		int slot = find_slot(mirror, device, request->base_name);

		if (slot < 0)
			continue;
		memcpy(request->mirror_name, mirror_bdev(mirror)->name, BDEV_NAME_SIZE);
		mirror_remove(mirror, slot, true, prepare_change(request, members_changed));
		return true;
	}
	return false;
}

static void remove_member(struct rpc_call *call, void *state)
{
	struct request *request = state;
	const struct bdev *device =
		rpc_find_bdev(call->service, request->base_name, &request->error);

	request->call = call;
	if (!try_removing(request, device) && !(device && try_removing(request, NULL)))
		rpc_fail(
			call, -ENODEV,
			"bdev %.300s is no member of a mirror that is running; bdev_raid_get_bdevs "
			"lists them",
			request->base_name);
}

static const struct rpc_param options_params[] = {
	{"process_window_size_kb", RPC_IS_NUMBER(uint32_t), RPC_FIXED(1024)},
	{"process_max_bandwidth_mb_sec", RPC_IS_NUMBER(uint32_t)},
	{0},
};

static void set_options(struct rpc_call *call, void *state)
{
	struct mirror_set *mirrors = server_mirrors(call->service->server);

	(void)state;
	if (json_get(call->params, "process_window_size_kb") &&
	    !json_get_number(call->params, "process_window_size_kb")) {
		rpc_fail(call, -EINVAL, "process_window_size_kb: must not be 0");
		return;
	}
	if (json_get(call->params, "process_max_bandwidth_mb_sec"))
		mirrors->max_rate_mib =
			json_get_number(call->params, "process_max_bandwidth_mb_sec");
	mirror_set_for_each(mirror, mirrors)
		mirror_set_max_rate(mirror, mirrors->max_rate_mib * MIB);
	rpc_succeed_with_true(call);
}

static const struct rpc_param scrub_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{"repair", RPC_FLAG(struct request, repairs)},
	{"cancel", RPC_FLAG(struct request, cancels)},
	{0},
};

static void scrub(struct rpc_call *call, void *state)
{
	struct request *request = state;
	enum mirror_scrub mode = request->repairs ? MIRROR_SCRUB_REPAIR : MIRROR_SCRUB_CHECK;
	struct mirror_info info;

	request->call = call;

	struct mirror *mirror = find_mirror(request, &request->error);

	if (!mirror) {
		fail(request);
		return;
	}
	mirror_get_info(mirror, &info);
	if (request->cancels)
		mirror_scrub(mirror, MIRROR_SCRUB_NONE, prepare_change(request, answer));
	else if (info.scrub == mode)
		rpc_succeed_with_true(call);
	else if (info.current_count < MIRROR_MIN_MEMBERS)
		rpc_fail(
			call, -EINVAL,
			"mirror %.300s has only one current member, so there is nothing to compare",
			request->mirror_name);
	else
		mirror_scrub(mirror, mode, prepare_change(request, answer));
}

static const struct rpc_param start_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{"base_bdev", RPC_TEXT(struct request, base_name), .required = true},
	{0},
};

static void retried(void *context, const struct error *failure)
{
	struct request *request = context;

	json_object_object_del(request->call->service->state->decisions,
			       assembly_forcing_key(request->name).text);
	if (failure)
		rpc_fail(request->call, failure->code, "%s", failure->text);
	else
		rpc_succeed_with_true(request->call);
}

static void created(void *context, json_object *result, const struct error *failure)
{
	json_object_put(result);
	retried(context, failure);
}

/* For a mirror that this daemon has no call for, as on another machine. */
static void create_from(struct request *request, const struct bdev *device)
{
	json_object *params = json_object_new_object();
	struct member_record record;

	json_set_text(params, "name", request->name);
	json_set_text(params, "raid_level", "raid1");
	json_append(json_set(params, "base_bdevs", json_object_new_array()),
		    json_object_new_string(device->name));
	json_set_flag(params, "superblock",
		      !mirror_records_find(request->call->service->state, device, &record) ||
			      record.has_superblock);
	rpc_call_start(request->call->service, bdev_mirror_kind.create_method, params, created,
		       request);
}

static void start_from_member(struct rpc_call *call, void *state)
{
	struct request *request = state;
	struct state *records = call->service->state;
	const struct bdev *device =
		rpc_find_bdev(call->service, request->base_name, &request->error);
	const struct bdev *bdev = bdev_set_find(server_bdevs(call->service->server), request->name);
	struct pending *pending = bdev && bdev->placeholder_for == &bdev_mirror_kind
					  ? pending_of_bdev(records, bdev)
					  : NULL;
	const struct assembly_key key = assembly_forcing_key(request->name);

	request->call = call;
	if (!device) {
		fail(request);
	} else if (!records) {
		rpc_fail(call, -ENOTSUP, "this daemon keeps no records");
	} else if (bdev && !pending) {
		rpc_fail(call, -EALREADY, "bdev %.300s is no pending mirror, so it needs no start",
			 bdev->name);
	} else if (json_get(records->decisions, key.text) || (pending && pending->done)) {
		rpc_fail(call, -EBUSY,
			 "mirror %.300s is being changed; try again when that is done",
			 request->name);
	} else {
		json_set_text(records->decisions, key.text, device->name);
		if (pending)
			retry_now(pending, retried, request);
		else
			create_from(request, device);
	}
}

static const struct rpc_param forget_params[] = {
	{"base_bdev", RPC_TEXT(struct request, base_name), .required = true},
	{0},
};

static void forget_member(struct rpc_call *call, void *state)
{
	struct request *request = state;
	const struct bdev *device =
		rpc_find_bdev(call->service, request->base_name, &request->error);
	struct member_record record;

	request->call = call;
	if (!device || bdev_check_unclaimed(device, &request->error) < 0 ||
	    stacks_check_base_is_free(call->service->state, device, &request->error) < 0) {
		fail(request);
	} else if (!mirror_records_find(call->service->state, device, &record)) {
		rpc_fail(call, -ENOENT, "bdev %.300s is on record for no mirror", device->name);
	} else {
		mirror_records_forget(call->service->state, device);
		rpc_succeed_with_true(call);
	}
}

#define REQUEST(code) sizeof(struct request), .bad_params_code = (code)

const struct rpc_method rpc_mirror_methods[] = {
	{"bdev_raid_add_base_bdev", add_member, add_params, REQUEST(RPC_INTERNAL_ERROR)},
	{"bdev_raid_remove_base_bdev", remove_member, remove_params, REQUEST(RPC_PARSE_ERROR)},
	{"bdev_raid_set_options", set_options, options_params, .bad_params_code = RPC_PARSE_ERROR},
	{"nvmfx_mirror_scrub", scrub, scrub_params, REQUEST(RPC_INVALID_PARAMS)},
	{"nvmfx_mirror_start", start_from_member, start_params, REQUEST(RPC_INVALID_PARAMS)},
	{"nvmfx_mirror_forget", forget_member, forget_params, REQUEST(RPC_INVALID_PARAMS)},
	{0},
};
