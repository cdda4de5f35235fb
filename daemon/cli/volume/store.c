/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd volume store`. */
#include "daemon/cli/report.h"
#include "daemon/cli/verbs/device.h"
#include "daemon/cli/volume/volume.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <string.h>

json_object *volume_find_store(const struct verb *verb, const char *name, struct error *error)
{
	json_object *stores = json_get(verb->exports, "stores");
	json_object *row = verb_find(stores, "name", name) ?: verb_find(stores, "uuid", name);

	if (!row)
		error_set(error, -ENOENT,
			  "there is no store \"%.300s\"; `nvmfxd volume store list` shows them",
			  name);
	return row;
}

static json_object *store_on(const struct verb *verb, const struct verb_device *device)
{
	return verb_find(json_get(verb->exports, "stores"), "bdev", device->name);
}

static int say_store(const struct verb *verb, const char *done, json_object *row,
		     struct error *error)
{
	char size[SIZE_TEXT_SIZE], free_size[SIZE_TEXT_SIZE];

	if (row)
		verb_say(verb, "%s store %s on %s: %s, of which %s are free", done,
			 json_get_text(row, "name"), json_get_text(row, "backend"),
			 format_size(json_get_number(row, "size"), size),
			 format_size(json_get_number(row, "free"), free_size));
	return volume_finish(verb, row, error);
}

static int run_create(void *input, struct error *error)
{
	struct volume_settings *settings = input;
	struct verb *verb = input;
	struct verb_device device = {0};

	if (verb_get_device(verb, settings->second, settings->block_size, &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "bdev_name", device.name);
	json_set_text(params, "lvs_name", verb->argument);
	if (settings->cluster_size)
		json_set_number(params, "cluster_sz", settings->cluster_size);
	if (verb->force)
		json_set_flag(params, "nvmfx_force", true);
	if (volume_call(verb, "bdev_lvol_create_lvstore", params, NULL, error) < 0) {
		verb_name_force_option(error);
		return verb_give_up_device(verb, &device, error);
	}
	return verb_fetch(verb, error) ?: say_store(verb, "made", store_on(verb, &device), error);
}

static int run_open(void *input, struct error *error)
{
	struct volume_settings *settings = input;
	struct verb *verb = input;
	struct verb_device device = {0};

	if (verb_get_device(verb, verb->argument, settings->block_size, &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "name", device.name);
	if (volume_call(verb, "bdev_examine", params, NULL, error) < 0 ||
	    verb_fetch(verb, error) < 0)
		return verb_give_up_device(verb, &device, error);
	if (store_on(verb, &device))
		return say_store(verb, "opened", store_on(verb, &device), error);
	error_set(error, -ENOENT,
		  "%.300s holds no store, or is in use; `nvmfxd volume store create` makes one",
		  verb->argument);
	return verb_give_up_device(verb, &device, error);
}

static json_object *fetch_named(struct verb *verb, struct error *error)
{
	return verb_fetch(verb, error) < 0 ? NULL : volume_find_store(verb, verb->argument, error);
}

static int call_on_store(struct verb *verb, const char *method, json_object *row,
			 struct error *error)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "uuid", json_get_text(row, "uuid"));
	return volume_call(verb, method, params, NULL, error);
}

static int run_close(void *input, struct error *error)
{
	struct verb *verb = input;
	json_object *row = fetch_named(verb, error);

	if (!row || verb_close_device(verb, json_get_text(row, "bdev"), error) < 0)
		return error->code;
	verb_say(verb, "closed store %s, which stays on %s", json_get_text(row, "name"),
		 json_get_text(row, "backend"));
	return volume_finish(verb, row, error);
}

/* A file or block device has its new size only once it is rescanned. */
static int rescan(struct verb *verb, const char *name, struct error *error)
{
	const char *kind_name = json_get_text(
		verb_find(json_get(verb->exports, "unexported"), "bdev", name), "kind");

	for (size_t i = 0; bdev_kinds[i]; i++) {
		if (strcmp(bdev_kinds[i]->name, kind_name) != 0 || !bdev_kinds[i]->rescan_method)
			continue;

		json_object *params = json_object_new_object();

		json_set_text(params, "name", name);
		return volume_call(verb, bdev_kinds[i]->rescan_method, params, NULL, error);
	}
	return 0;
}

static int run_grow(void *input, struct error *error)
{
	struct verb *verb = input;
	json_object *row = fetch_named(verb, error);

	if (!row || rescan(verb, json_get_text(row, "bdev"), error) < 0 ||
	    call_on_store(verb, "bdev_lvol_grow_lvstore", row, error) < 0)
		return error->code;

	uint64_t old_size = json_get_number(row, "size");

	row = fetch_named(verb, error);
	if (!row)
		return error->code;
	return say_store(
		verb, json_get_number(row, "size") > old_size ? "grew" : "found no new space for",
		row, error);
}

static int run_delete(void *input, struct error *error)
{
	struct verb *verb = input;
	json_object *row = fetch_named(verb, error);

	if (!row)
		return error->code;
	if (json_get_number(row, "volumes") && !verb->force)
		return error_set(
			error, -ENOTEMPTY,
			"store %s has volumes; delete them first, or add --force to destroy "
			"them all",
			json_get_text(row, "name"));
	if (call_on_store(verb, "bdev_lvol_delete_lvstore", row, error) < 0)
		return error->code;
	verb_say(verb, "deleted store %s; %s stays open as " NS_BDEV_PREFIX "%s",
		 json_get_text(row, "name"), json_get_text(row, "backend"),
		 json_get_text(row, "bdev"));
	return volume_finish(verb, row, error);
}

static int run_list(void *input, struct error *error)
{
	struct verb *verb = input;

	if (verb_fetch(verb, error) < 0)
		return error->code;

	json_object *stores = json_get(verb->exports, "stores");

	if (verb->client.json)
		output_print_json(stores);
	else if (json_count(stores))
		report_print_stores(stores, "");
	else
		puts("no stores");
	return output_flush("the output", error);
}

#define SPEC_DOC "A SPEC is as for `nvmfxd ns add`: a path, vfio:PCI-ADDR or bdev:NAME."
#define BLOCK_SIZE_OPTION                                                                          \
	{                                                                                          \
		"block-size", VOLUME_OPTION_BLOCK_SIZE, "SIZE",                                    \
			.doc = "of a file, and so of its volumes (default: a device's own, and "   \
			       "otherwise 512)"                                                    \
	}

static const struct command create_command = {
	.name = "create",
	.argp = {(const struct argp_option[]){
			 {"cluster-size", VOLUME_OPTION_CLUSTER_SIZE, "SIZE",
			  .doc = "the unit to which volumes' sizes are rounded (default 64K)"},
			 BLOCK_SIZE_OPTION,
			 VERB_FORCE_OPTION("even over a store, a file system or a partition table"),
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "STORE SPEC",
		 .doc = "Make an empty store on a drive, file or bdev.\v" SPEC_DOC},
	.settings = &(struct volume_settings){.second_name = "SPEC"},
	.run = run_create,
};

static const struct command open_command = {
	.name = "open",
	.argp = {(const struct argp_option[]){BLOCK_SIZE_OPTION, CLIENT_OPTIONS, {0}},
		 volume_parse_option, "SPEC",
		 .doc = "Open the store that a device holds, as from another machine.\v" SPEC_DOC
			" A host that could write to the device could have forged the store."},
	.settings = &(struct volume_settings){},
	.run = run_open,
};

static const struct command close_command = {
	.name = "close",
	.argp = {client_options, volume_parse_option, "STORE",
		 .doc = "Close a store and its device. Its volumes stay on the device."},
	.settings = &(struct volume_settings){},
	.run = run_close,
};

static const struct command grow_command = {
	.name = "grow",
	.argp = {client_options, volume_parse_option, "STORE",
		 .doc = "Take the space that its device has gained."},
	.settings = &(struct volume_settings){},
	.run = run_grow,
};

static const struct command delete_command = {
	.name = "delete",
	.argp = {(const struct argp_option[]){
			 VERB_FORCE_OPTION("even if it has volumes, which are destroyed"),
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "STORE", .doc = "Delete a store."},
	.settings = &(struct volume_settings){},
	.run = run_delete,
};

static const struct command list_command = {
	.name = "list",
	.argp = {client_options, client_parse_option,
		 .doc = "List the stores, and how full they are."},
	.settings = &(struct volume_settings){},
	.run = run_list,
};

const struct command volume_store_command = {
	.name = "store",
	.argp = {client_options, .doc = "Make, list or check the stores that hold volumes."},
	.commands = (const struct command *const[]){&create_command, &list_command, &open_command,
						    &close_command, &grow_command, &delete_command,
						    &volume_check_command, NULL},
};
