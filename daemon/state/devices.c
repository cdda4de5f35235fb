/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/devices.h"

#include "daemon/config/backing.h"
#include "daemon/config/save.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/pending.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/volume/volume.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Adds the call that creates the device, and returns its parameters for the kind to complete. */
static json_object *add_create_call(json_object *calls, const char *method, const struct bdev *bdev,
				    enum save_form form)
{
	json_object *params = save_new_call(calls, method);

	/* One call makes all of a controller's devices, which are named NAMEn1, NAMEn2... */
	if (bdev->drive_nsid) {
		json_set(params, "name",
			 json_object_new_string_len(bdev->name,
						    (int)rpc_controller_name_length(bdev)));
		return params;
	}
	if (bdev_number_in_call(bdev))
		return params;
	json_set_text(params, "name", bdev->name);
	if (save_spells_out_uuid(bdev, form))
		json_set(params, "uuid", rpc_new_uuid(bdev->uuid));
	return params;
}

static void describe_pending(const struct pending *pending, const struct bdev *bdev,
			     enum save_form form, json_object *calls)
{
	json_object *params = bdev->drive_nsid
				      ? save_new_call(calls, pending->method)
				      : add_create_call(calls, pending->method, bdev, form);

	if (bdev->placeholder_for->source_is_path)
		json_set_number(params, "block_size", bdev->block_size);
	model_for_each(name, value, pending->params)
		if (!json_get(params, name) && strcmp(name, "uuid") != 0)
			json_set(params, name, json_object_get(value));
}

static int find_path_to_save(const struct bdev *bdev, char path[PATH_MAX], struct error *error)
{
	if (backing_absolute_path(bdev->source, path, error) < 0)
		return error->code;
	if (!utf8_is_printable(path))
		return error_set(error, -EILSEQ,
				 "%s: a file cannot hold a path that is not plain UTF-8; rename it",
				 path);
	return 0;
}

static int describe_device(struct rpc_service *service, const struct bdev *bdev,
			   enum save_form form, json_object *calls, struct error *error)
{
	const struct bdev_kind *kind = bdev->kind;
	char path[PATH_MAX];

	if (bdev_belongs_to(bdev, &bdev_volume_kind)) /* it comes with its store's device */
		return 0;
	if (bdev->placeholder_for) {
		describe_pending(pending_of_bdev(service->state, bdev), bdev, form, calls);
		return 0;
	}
	if (kind->source_is_path && find_path_to_save(bdev, path, error) < 0)
		return error->code;

	json_object *params = add_create_call(calls, kind->create_method, bdev, form);

	kind->describe(bdev, params);
	if (kind->source_is_path)
		json_set_text(params, kind->source_param, path);
	return 0;
}

static bool is_first_of_its_call(const struct bdev *bdev, json_object *drives)
{
	char name[BDEV_NAME_SIZE];

	if (!bdev->drive_nsid)
		return bdev_number_in_call(bdev) <= 1;
	snprintf(name, sizeof(name), "%.*s", (int)rpc_controller_name_length(bdev), bdev->name);
	if (json_get(drives, name))
		return false;
	json_set_flag(drives, name, true);
	return true;
}

/* What a pending device will lie on is not known, so it comes last. */
static unsigned saved_level(const struct bdev *bdev)
{
	return bdev->placeholder_for && bdev->placeholder_for->lies_on_bdevs ? BDEV_MAX_LEVEL
									     : bdev_level(bdev);
}

static int describe_level(struct rpc_service *service, unsigned level, json_object *calls,
			  struct error *error)
{
	json_object *drives = json_object_new_object();
	int result = 0;

	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)), in_set) {
		if (bdev->is_leaving || saved_level(bdev) != level || !save_can_name(bdev))
			continue;
		if (is_first_of_its_call(bdev, drives) &&
		    describe_device(service, bdev, SAVE_FOR_FILE, calls, error) < 0)
			result = error->code;
		save_describe_rate_limits(bdev, calls);
	}
	json_object_put(drives);
	return result;
}

/* Bases come first, for a client that makes the calls in their order. */
int save_describe_devices(struct rpc_service *service, json_object *calls, struct error *error)
{
	save_describe_examination(service, calls);
	save_describe_mirror_options(service, calls);
	for (unsigned level = 0; level <= BDEV_MAX_LEVEL; level++)
		if (describe_level(service, level, calls, error) < 0)
			return error->code;
	return 0;
}

static int add_to_model(json_object *model, struct rpc_service *service, const struct bdev *bdev,
			enum save_form form, struct error *error)
{
	if (bdev->is_leaving)
		return 0;

	json_object *calls = json_object_new_array();
	int result = describe_device(service, bdev, form, calls, error);

	save_describe_rate_limits(bdev, calls);
	model_add_calls(model, calls);
	json_object_put(calls);
	return result;
}

int model_add_device(json_object *model, struct rpc_service *service, const struct bdev *bdev,
		     struct error *error)
{
	return add_to_model(model, service, bdev, SAVE_FOR_STORE, error);
}

/* By level, so that a restart does not change their order, and with it a save's id. */
static int add_all_to_model(json_object *model, struct rpc_service *service, enum save_form form,
			    struct error *error)
{
	struct list *devices = bdev_set_devices(server_bdevs(service->server));

	for (unsigned level = 0; level <= BDEV_MAX_LEVEL; level++)
		list_for_each(struct bdev, bdev, devices, in_set)
			if (saved_level(bdev) == level &&
			    add_to_model(model, service, bdev, form, error) < 0)
				return error->code;
	return 0;
}

json_object *model_describe(struct rpc_service *service, bool as_saved, struct error *error)
{
	json_object *model = json_object_new_object();

	model_add_settings(model, service);
	if (add_all_to_model(model, service, as_saved ? SAVE_FOR_FILE : SAVE_FOR_STORE, error) <
	    0) {
		json_object_put(model);
		return NULL;
	}
	list_for_each(struct target_subsystem, subsystem,
		      target_subsystems(server_target(service->server)), in_target)
		model_add_subsystem(model, subsystem);
	if (!json_has_failed())
		return model;
	json_object_put(model);
	error_set(error, -ENOMEM, "out of memory; try again later");
	return NULL;
}
