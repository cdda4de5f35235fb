/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * nvmfx_adopt: the operator says whether mismatched storage (see identity.h) is a copy of the old.
 *
 * A copy replaces the placeholder, and hosts keep their disk. Where the identity changes, the
 * namespace is removed and added again with its NSID and its settings, so hosts see one disk go and
 * another come.
 */
#include "daemon/config/save.h"
#include "daemon/methods/methods.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/rpc/sequence.h"
#include "daemon/state/devices.h"
#include "daemon/state/identity.h"
#include "daemon/state/retry.h"
#include "nvme/bdev/core/stack.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct adoption {
	const char *name;
	bool wants_new_identity;

	struct rpc_call *call;
	struct state *state;
	char bdev_name[BDEV_NAME_SIZE];
	bool is_for_one_namespace; /* of a controller that is open */
	json_object *model;	   /* of all that was running */
	json_object *device;	   /* its entry in `model` */
	struct model_name device_name;
	json_object *uuids; /* by name, of the bdevs whose namespaces are removed */
	struct rpc_sequence sequence;
	struct error failure;
};

static const char *device_name(const struct adoption *adoption)
{
	return adoption->device_name.text;
}

static struct bdev *find_bdev(const struct adoption *adoption, const char *name)
{
	return bdev_set_find(server_bdevs(adoption->call->service->server), name);
}

static struct pending *find_pending(const struct adoption *adoption)
{
	const struct bdev *bdev = find_bdev(adoption, adoption->bdev_name);

	return bdev && bdev->placeholder_for ? pending_of_bdev(adoption->state, bdev) : NULL;
}

static const char *decision_key(const struct adoption *adoption)
{
	return adoption->is_for_one_namespace ? adoption->bdev_name : device_name(adoption);
}

static void set_decision(const struct adoption *adoption, enum identity_decision decision)
{
	json_set_number(adoption->state->decisions, decision_key(adoption), decision);
}

static void finish(void *context, const struct error *failure)
{
	struct adoption *adoption = context;
	const struct error outcome =
		adoption->failure.code || !failure ? adoption->failure : *failure;

	json_object_object_del(adoption->state->decisions, decision_key(adoption));
	json_object_put(adoption->model);
	json_object_put(adoption->uuids);
	if (outcome.code)
		rpc_fail(adoption->call, outcome.code, "%s", outcome.text);
	else
		rpc_succeed_with_true(adoption->call);
}

static void namespaces_added(struct rpc_sequence *sequence, const struct error *failure)
{
	finish(container_of(sequence, struct adoption, sequence), failure);
}

static void add_namespace(const struct adoption *adoption, const char *nqn, json_object *namespace,
			  json_object *calls)
{
	const char *name = json_get_text(namespace, "bdev_name");
	const struct bdev *bdev = find_bdev(adoption, name);
	json_object *uuid = bdev ? rpc_new_uuid(bdev->uuid) : NULL;

	/* Given identifiers, and the reservations in a file, belonged to the old data. */
	if (!json_object_equal(uuid, json_get(adoption->uuids, name))) {
		model_drop_identifiers(namespace);
		json_object_object_del(namespace, "ptpl_file");
	}
	json_object_put(uuid);
	save_add_call(calls, "nvmf_subsystem_add_ns", model_namespace_params(nqn, namespace));
	model_for_each(host, unused, json_get(namespace, "viewers"))
		save_add_call(calls, "nvmf_ns_add_host",
			      model_viewer_params(nqn, json_get_number(namespace, "nsid"), host));
}

/* Adds the removed namespaces again, even after a failure, so that none is lost. */
static void add_namespaces(void *context, const struct error *failure)
{
	struct adoption *adoption = context;
	json_object *calls = json_object_new_array();

	if (failure)
		adoption->failure = *failure;
	model_for_each(name, limits, model_section(adoption->model, MODEL_LIMITS))
		if (json_get(adoption->uuids, name))
			json_append(calls, json_object_get(limits));
	model_for_each(nqn, subsystem, model_section(adoption->model, MODEL_SUBSYSTEMS))
		model_for_each(name, namespace, json_get(subsystem, "namespaces"))
			if (json_get(adoption->uuids, name))
				add_namespace(adoption, nqn, namespace, calls);
	rpc_sequence_start(&adoption->sequence, adoption->call->service, calls, namespaces_added);
}

static void note_bdev(struct adoption *adoption, const struct bdev *bdev)
{
	if (bdev)
		json_set(adoption->uuids, bdev->name, rpc_new_uuid(bdev->uuid));
}

static void renew(struct rpc_sequence *sequence, const struct error *failure)
{
	struct adoption *adoption = container_of(sequence, struct adoption, sequence);
	struct pending *pending = find_pending(adoption);

	if (failure || !pending) {
		add_namespaces(adoption, failure);
		return;
	}
	set_decision(adoption, DECISION_RENEW);
	retry_now(pending, add_namespaces, adoption);
}

/* Hosts lose the disk only once other storage is known to be there. */
static void remove_mismatched_namespaces(void *context, const struct error *failure)
{
	struct adoption *adoption = context;
	const struct pending *pending = find_pending(adoption);

	if (!failure || failure->code != -ESTALE || !pending) {
		finish(adoption, failure);
		return;
	}

	json_object *calls = json_object_new_array();

	for (size_t i = 0; i < json_count(pending->mismatched); i++)
		note_bdev(adoption, find_bdev(adoption, json_object_get_string(
								json_at(pending->mismatched, i))));
	model_for_each(nqn, subsystem, model_section(adoption->model, MODEL_SUBSYSTEMS)) {
		model_for_each(name, namespace, json_get(subsystem, "namespaces")) {
			if (!json_get(adoption->uuids, name))
				continue;

			json_object *params = save_add_call(calls, "nvmf_subsystem_remove_ns",
							    json_object_new_object());

			json_set_text(params, "nqn", nqn);
			json_set_number(params, "nsid", json_get_number(namespace, "nsid"));
		}
	}
	rpc_sequence_start(&adoption->sequence, adoption->call->service, calls, renew);
}

static void reopened(struct rpc_sequence *sequence, const struct error *failure)
{
	add_namespaces(container_of(sequence, struct adoption, sequence), failure);
}

static void adopt_earlier(struct adoption *adoption, const struct bdev *bdev)
{
	struct list *devices = bdev_set_devices(server_bdevs(adoption->call->service->server));
	json_object *calls = json_object_new_array();
	json_object *params =
		save_add_call(calls, bdev->kind->delete_method, json_object_new_object());

	if (bdev->kind->open_parts)
		json_set_text(params, "base_bdev", bdev->stack->bases[0]->name);
	else
		json_set_text(params, "name", device_name(adoption));
	json_append(calls, json_object_get(adoption->device));
	list_for_each(struct bdev, each, devices, in_set)
		if (each == bdev || (bdev->stack && each->stack == bdev->stack) ||
		    (bdev->drive_nsid && rpc_bdev_is_of_controller(each, device_name(adoption))))
			note_bdev(adoption, each);
	set_decision(adoption, DECISION_ADOPT_EARLIER);
	rpc_sequence_start(&adoption->sequence, adoption->call->service, calls, reopened);
}

static const struct bdev *find_by_any_name(struct rpc_service *service, const char *name,
					   struct error *error)
{
	const struct bdev *named = rpc_find_bdev(service, name, error), *found = NULL;

	if (named)
		return named;
	/* A controller's name means a namespace of it that is pending, if there is one. */
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set)
		if ((!found || (!found->placeholder_for && bdev->placeholder_for)) &&
		    bdev->source &&
		    (strcmp(bdev->source, name) == 0 || rpc_bdev_is_of_controller(bdev, name)))
			found = bdev;
	return found;
}

static int check_can_adopt(const struct adoption *adoption, const struct bdev *bdev,
			   struct error *error)
{
	const struct pending *pending = find_pending(adoption);

	if (!adoption->device || json_get(adoption->state->decisions, device_name(adoption)) ||
	    json_get(adoption->state->decisions, bdev->name))
		return error_set(error, -EBUSY,
				 "bdev %s is being changed; try again when that is done",
				 bdev->name);
	if (!pending &&
	    (adoption->wants_new_identity || !identity_has_earlier(adoption->state, bdev)))
		return error_set(error, -EALREADY,
				 "bdev %s is not pending, and %s; `nvmfxd status` lists what is",
				 bdev->name,
				 adoption->wants_new_identity ? "has an identity of its own"
							      : "has no earlier identity to adopt");
	return target_check_bdev_is_settled(server_target(adoption->call->service->server), bdev,
					    error);
}

static int prepare(struct adoption *adoption, struct error *error)
{
	struct rpc_service *service = adoption->call->service;
	const struct bdev *bdev = find_by_any_name(service, adoption->name, error);

	if (!bdev)
		return error->code;
	if (!service->state)
		return error_set(error, -ENOTSUP, "this daemon keeps no records");
	adoption->state = service->state;
	snprintf(adoption->bdev_name, sizeof(adoption->bdev_name), "%s", bdev->name);
	adoption->model = model_describe(service, false, error);
	if (!adoption->model)
		return error->code;
	adoption->device = bdev->drive_nsid ? model_find_controller_of(adoption->model, bdev->name)
					    : model_find_maker_of(adoption->model, bdev->name);
	adoption->device_name = model_name_of(json_get(adoption->device, "params"));
	return check_can_adopt(adoption, bdev, error);
}

static void adopt(struct rpc_call *call, void *state)
{
	struct adoption *adoption = state;
	struct error error;

	adoption->call = call;
	if (prepare(adoption, &error) < 0) {
		json_object_put(adoption->model);
		rpc_fail(call, error.code, "%s", error.text);
		return;
	}

	struct pending *pending = find_pending(adoption);

	adoption->uuids = json_object_new_object();
	if (!pending) {
		adopt_earlier(adoption, find_bdev(adoption, adoption->bdev_name));
		return;
	}
	adoption->is_for_one_namespace = pending->lost_nsid;
	set_decision(adoption, adoption->wants_new_identity ? DECISION_NONE : DECISION_ADOPT);
	retry_now(pending, adoption->wants_new_identity ? remove_mismatched_namespaces : finish,
		  adoption);
}

static const struct rpc_param adopt_params[] = {
	{"name", RPC_TEXT(struct adoption, name), .required = true},
	{"new_identity", RPC_FLAG(struct adoption, wants_new_identity)},
	{0},
};

const struct rpc_method rpc_adopt_methods[] = {
	{"nvmfx_adopt", adopt, adopt_params, sizeof(struct adoption),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
