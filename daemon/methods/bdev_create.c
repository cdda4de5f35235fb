/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The create method of every bdev kind. Opening storage may block for seconds, so a thread does it.
 * The control thread then checks the devices against their recorded identities, and registers them.
 * The retries of a pending device come through here too.
 */
#include "daemon/drive/job.h"
#include "daemon/methods/methods.h"
#include "daemon/mirrors/assembly.h"
#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/bdev_keys.h"
#include "daemon/rpc/sequence.h"
#include "daemon/state/binder.h"
#include "daemon/state/identity.h"
#include "daemon/state/pending.h"
#include "daemon/state/stacks.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/kinds.h"

#include <errno.h>
#include <string.h>

static_assert(BDEV_MAX_PARTS <= MAX_DRIVE_NAMESPACES, "`bdevs` holds either");

struct opening {
	struct assembly assembly; /* of a mirror, if there are workers */
	const struct bdev_kind *kind;
	struct bdev_options options;
	char made_up_name[BDEV_NAME_SIZE];

	/* Set if the controller is open, and only its namespace `nsid` is missing. */
	struct bdev *sibling;
	uint32_t nsid;
	bool hides_errno;
	struct bind_request binding;
	struct bdev_set *set;
	struct rpc_background background;

	int count; /* of `bdevs`, or a negative errno */
	struct bdev *bdevs[MAX_DRIVE_NAMESPACES];
	json_object *mismatched; /* the names of those that are not the storage on record */
	struct error error;

	struct rpc_call *call;
	struct rpc_sequence examination;
	json_object *result;
	bool must_remember; /* the file's identity, once it has been examined */
};

static void fail(struct rpc_call *call, void *state)
{
	const struct opening *opening = state;

	int code = opening->hides_errno ? RPC_INTERNAL_ERROR : opening->error.code;

	/* SPDK has one code for whatever is wrong with a split. */
	if (opening->kind->open_parts && !pending_of_attempt(call->service->state, call->params))
		code = RPC_INVALID_PARAMS;
	rpc_fail(call, code, "%s", opening->error.text);
}

static void open_devices(void *state)
{
	struct opening *opening = state;
	const struct bdev_kind *kind = opening->kind;

	if (kind->controller && !opening->sibling) {
		opening->count = binder_request(&opening->binding, &opening->error)
					 ?: kind->controller->open(
						    opening->set, &opening->options, opening->bdevs,
						    MAX_DRIVE_NAMESPACES, &opening->error);
		return;
	}
	if (kind->open_parts) {
		opening->count = kind->open_parts(opening->set, &opening->options, opening->bdevs,
						  &opening->error);
		return;
	}
	if (opening->sibling)
		opening->bdevs[0] = bdev_open_sibling(opening->sibling, opening->options.name,
						      opening->nsid, &opening->error);
	else
		opening->bdevs[0] = kind->open(opening->set, &opening->options, &opening->error);
	opening->count = opening->bdevs[0] ? 1 : opening->error.code;
}

static void close_devices(void *state)
{
	struct opening *opening = state;

	for (int i = 0; i < opening->count; i++)
		bdev_close(opening->bdevs[i]);
}

/* Registers all of the devices, or none. */
static int register_devices(struct opening *opening)
{
	for (int added = 0; added < opening->count; added++) {
		if (bdev_set_add(opening->set, opening->bdevs[added], &opening->error) == 0)
			continue;
		while (added)
			bdev_set_remove(opening->set, opening->bdevs[--added]);
		return opening->error.code;
	}
	return 0;
}

/* A store that cannot be opened has been logged, and its device stays open. */
static void examined(struct rpc_sequence *sequence, const struct error *failure)
{
	struct opening *opening = container_of(sequence, struct opening, examination);

	(void)failure;
	if (opening->must_remember)
		identity_remember(opening->call->service->state, opening->call->params,
				  opening->bdevs[0]);
	if (!opening->kind->replies_true) {
		rpc_succeed(opening->call, opening->result);
		return;
	}
	json_object_put(opening->result);
	rpc_succeed_with_true(opening->call);
}

/*
 * Takes the name of the call's device, or an array of its devices' names. The reply waits until
 * the volumes on them are there too.
 */
static void succeed(struct rpc_call *call, struct opening *opening, json_object *names)
{
	json_object *calls = json_object_new_array();

	for (size_t i = 0; i < bdev_base_name_count(names); i++) {
		const struct bdev *bdev = bdev_set_find(opening->set, bdev_base_name_at(names, i));

		if (bdev)
			volumes_plan_examining(call->service, bdev, calls);
	}
	opening->call = call;
	opening->result = names;
	rpc_sequence_start(&opening->examination, call->service, calls, examined);
}

/* A device that has served before, or that other storage has replaced, becomes pending instead. */
static void fail_or_wait(struct rpc_call *call, void *state)
{
	struct opening *opening = state;
	struct state *records = call->service->state;
	struct pending *pending = pending_of_attempt(records, call->params);
	json_object *result = NULL;

	if (pending) {
		json_object_put(pending->mismatched);
		pending->mismatched = json_object_get(opening->mismatched);
		opening->hides_errno = false;
	} else if (records && opening->options.source) {
		result = pending_add(records, call->method->name, call->params, opening->mismatched,
				     &opening->error);
	}
	json_object_put(opening->mismatched);
	if (result)
		succeed(call, opening, result);
	else
		fail(call, opening);
}

static int assign_identities(struct rpc_call *call, struct opening *opening, bool must_match)
{
	for (int i = 0; i < opening->count; i++) {
		if (identity_assign(call->service->state, call->params, opening->bdevs[i],
				    must_match, &opening->error) == 0)
			continue;
		opening->mismatched = opening->mismatched ?: json_object_new_array();
		json_append(opening->mismatched, json_object_new_string(opening->bdevs[i]->name));
	}
	return opening->mismatched ? opening->error.code : 0;
}

static int admit_devices(struct rpc_call *call, struct opening *opening)
{
	struct state *state = call->service->state;
	struct state *records = opening->bdevs[0]->retention == BDEV_KEEPS_DATA ? state : NULL;
	struct pending *pending = pending_of_attempt(state, call->params);

	if (key_checks_verify(state, opening->bdevs[0], call->params, &opening->error) < 0)
		return opening->error.code;
	if (records && assign_identities(call, opening, pending) < 0)
		return opening->error.code;
	if (pending)
		return pending_replace(pending, opening->bdevs, opening->count, &opening->error);
	if (register_devices(opening) < 0)
		return opening->error.code;
	if (opening->assembly.mirror)
		mirror_start(opening->assembly.mirror);
	/*
	 * Recording a file now would cost a second sync. No other call can use or delete it while
	 * it is examined, which does not hold for the devices of a call that makes several.
	 */
	opening->must_remember = records && opening->kind->source_is_path;
	for (int i = 0; records && !opening->must_remember && i < opening->count; i++)
		identity_remember(records, call->params, opening->bdevs[i]);
	key_checks_remember(state, opening->bdevs[0]);
	return 0;
}

static void finish_opening(struct rpc_call *call, void *state)
{
	struct opening *opening = state;

	if (opening->count < 0) {
		fail_or_wait(call, opening);
		return;
	}

	/* A pending entry closes a device that it cannot take after all, so the names come first.
	 */
	json_object *names = json_object_new_array();

	for (int i = 0; i < opening->count; i++)
		json_append(names, json_object_new_string(opening->bdevs[i]->name));

	int result = admit_devices(call, opening);

	if (result == 0 && opening->assembly.mirror &&
	    mirror_of(bdev_set_find(opening->set, opening->options.name)))
		assembly_finish(&opening->assembly);
	if (result < 0)
		rpc_run_in_background(call, &opening->background, close_devices, fail_or_wait);
	else if (opening->kind->controller || opening->kind->open_parts)
		succeed(call, opening, json_object_get(names));
	else
		succeed(call, opening, json_object_get(json_at(names, 0)));
	json_object_put(names);
}

static void mirror_assembled(struct rpc_call *call, struct bdev *bdev, const struct error *error)
{
	struct opening *opening = (struct opening *)call->state;

	opening->bdevs[0] = bdev;
	opening->error = *error;
	opening->count = bdev ? 1 : error->code;
	finish_opening(call, opening);
}

static void look_for_superblocks(void *state)
{
	struct opening *opening = state;

	stacks_check_members(opening->bdevs[0]->stack, &opening->error);
}

static void finish_looking(struct rpc_call *call, void *state)
{
	struct opening *opening = state;

	bdev_stack_release(opening->bdevs[0]->stack);
	if (opening->error.code) {
		close_devices(opening);
		opening->count = opening->error.code;
	}
	finish_opening(call, opening);
}

/* The loop does not run until the bases are claimed, so they stay as they were found. */
static void open_on_bases(struct rpc_call *call, struct opening *opening)
{
	json_object *params =
		stacks_resolve_bases(call->service, opening->kind, call->params, &opening->error);

	opening->options.params = params;
	if (params)
		open_devices(opening);
	else
		opening->count = opening->error.code;
	json_object_put(params);
	opening->options.params = call->params;
	if (opening->count > 0 &&
	    stacks_is_new_raid(call->service->state, call->params, opening->bdevs[0]) &&
	    bdev_stack_claim(opening->bdevs[0]->stack, &opening->error) == 0)
		rpc_run_in_background(call, &opening->background, look_for_superblocks,
				      finish_looking);
	else
		finish_opening(call, opening);
}

static void start_opening(struct rpc_call *call, struct opening *opening)
{
	/* Registering checks this too, but only after the memory or the file has been taken. */
	const struct bdev *namesake = opening->kind->controller || opening->kind->open_parts
					      ? NULL
					      : bdev_set_find(opening->set, opening->options.name);
	const struct state *records = call->service->state;

	if (records && opening->options.source && !opening->kind->lies_on_bdevs &&
	    !*records->directory.path) {
		error_set(&opening->error, -EROFS,
			  "%.200s: a file or drive needs a state directory, which keeps hosts from "
			  "taking it for another: %.450s",
			  opening->options.source, records->directory.why_none.text);
		fail(call, opening);
	} else if (namesake && !pending_of_attempt(records, call->params)) {
		error_set(&opening->error, -EEXIST, "bdev \"%s\" %s; choose another name",
			  namesake->name,
			  namesake->is_leaving ? "is still being deleted" : "exists");
		fail(call, opening);
	} else if (rpc_find_key_files(call->service, opening->kind, &opening->options,
				      &opening->error) < 0) {
		fail_or_wait(call, opening);
	} else if (opening->kind == &bdev_mirror_kind && opening->set->thread_count) {
		assembly_start(&opening->assembly, call, &opening->options, mirror_assembled);
	} else if (opening->kind->lies_on_bdevs) {
		open_on_bases(call, opening);
	} else if (opening->options.source) {
		rpc_run_in_background(call, &opening->background, open_devices, finish_opening);
	} else {
		open_devices(opening);
		finish_opening(call, opening);
	}
}

static int check_controller_is_new(struct opening *opening)
{
	const struct bdev_options *options = &opening->options;

	list_for_each(struct bdev, bdev, bdev_set_devices(opening->set), in_set) {
		if (!bdev->drive_nsid)
			continue;
		if (!opening->kind->controller->may_attach_twice &&
		    strcmp(bdev->source, options->source) == 0)
			return error_set(&opening->error, -EALREADY,
					 "%s is attached already; use bdev %s", bdev->source,
					 bdev->name);
		if (rpc_bdev_is_of_controller(bdev, options->name))
			return error_set(
				&opening->error, -EALREADY,
				"A controller named %s already exists; choose another name",
				options->name);
	}

	const struct drive_job *job = drive_job_at(options->source);

	if (job)
		return error_set(&opening->error, -EBUSY,
				 "%s: the drive is %s; try again when that is done", job->address,
				 job->activity);
	return 0;
}

/* A detach waits for this call, so the device that this finds stays open. */
static int find_sibling(struct opening *opening)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(opening->set), in_set) {
		if (bdev->kind->controller && !bdev->is_leaving &&
		    rpc_bdev_is_of_controller(bdev, opening->options.name)) {
			opening->sibling = bdev;
			return 0;
		}
	}
	return error_set(&opening->error, -ENODEV,
			 "controller %s has been detached; attach it again", opening->options.name);
}

static int prepare_attach(struct rpc_call *call, struct opening *opening)
{
	struct pending *pending = pending_of_attempt(call->service->state, call->params);

	opening->nsid = pending ? pending->lost_nsid : 0;
	if ((!pending && check_controller_is_new(opening) < 0) ||
	    (opening->nsid && find_sibling(opening) < 0))
		return opening->error.code;
	opening->kind->controller->log_ignored(call->params);
	binder_prepare(&opening->binding, call->service->state, call->params,
		       pending ? &pending->last_bound : NULL);
	return 0;
}

static void create(struct rpc_call *call, void *state)
{
	struct opening *opening = state;
	const struct bdev_kind *kind = bdev_kind_of_method(call->method->name, call->params);

	opening->kind = kind;
	opening->set = server_bdevs(call->service->server);
	if (bdev_options_check(&opening->options, kind, call->params, &opening->error) < 0 ||
	    (kind->controller && prepare_attach(call, opening) < 0)) {
		fail(call, opening);
		return;
	}
	if (!opening->options.name)
		opening->options.name = rpc_make_up_bdev_name(call->service, kind->name_stem,
							      opening->made_up_name);
	opening->hides_errno = kind->hides_open_errno;
	start_opening(call, opening);
}

struct rpc_method rpc_bdev_create_methods[BDEV_MAX_KINDS + 1];

void rpc_bdev_create_methods_fill(void)
{
	for (size_t i = 0; bdev_kinds[i]; i++) {
		const struct rpc_method method = {
			bdev_kinds[i]->create_method, create, bdev_kinds[i]->create_params,
			sizeof(struct opening),
			.bad_params_code = rpc_bdev_bad_params_code(bdev_kinds[i])};

		methods_append(rpc_bdev_create_methods, &method);
	}
}
