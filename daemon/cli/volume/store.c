/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd volume store`. */
#include "daemon/cli/report.h"
#include "daemon/cli/verbs/ns.h"
#include "daemon/cli/verbs/parts.h"
#include "daemon/cli/volume/volume.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <string.h>

/* The device that a SPEC names. */
struct device {
	struct ns_settings opening; /* with the SPEC as its argument */
	char name[BDEV_NAME_SIZE];
	bool is_opened_here;
};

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

static int plan_opening(struct verb *verb, json_object *calls, struct error *error)
{
	return ns_plan_opening(container_of(verb, struct ns_settings, verb), calls, error);
}

/* Sets `name`, and opens the device unless it is open. */
static int get_device(struct verb *verb, const char *spec, uint64_t block_size,
		      struct device *device, struct error *error)
{
	if (verb_fetch(verb, error) < 0)
		return error->code;
	*device = (struct device){
		.opening = {{.client = verb->client, .argument = spec}, .block_size = block_size}};

	json_object *rows = ns_find_rows(verb, spec);
	size_t count = json_count(rows);
	uint64_t own_block_size = json_get_number(json_at(rows, 0), "block_size");

	snprintf(device->name, sizeof(device->name), "%s", json_get_text(json_at(rows, 0), "bdev"));
	json_object_put(rows);
	if (count && block_size && block_size != own_block_size)
		return error_set(
			error, -EINVAL,
			"%.300s is open with blocks of another size; leave --block-size out", spec);
	if (!count && ns_names_open_bdev(spec))
		return error_set(error, -ENOENT,
				 "%.300s: no such bdev; `nvmfxd ns list` shows them", spec);
	if (!count) {
		int result = verb_change(&device->opening.verb, plan_opening, error);
		json_object *names = json_at(device->opening.verb.results, 0);

		count = json_count(names);
		snprintf(device->name, sizeof(device->name), "%s",
			 json_object_get_string(json_at(names, 0)) ?: "");
		json_object_put(device->opening.verb.results);
		json_object_put(device->opening.verb.exports);
		if (result < 0)
			return result;
		device->is_opened_here = true;
	}
	if (count > 1)
		return error_set(
			error, -EINVAL,
			"%.300s has %zu namespaces, which `nvmfxd ns list` now shows; name "
			"one, as in " NS_BDEV_PREFIX "%.200s",
			spec, count, device->name);
	return 0;
}

/* Appends the call that closes the bdev, if it can be closed by itself. */
static void plan_closing(struct verb *verb, const char *name, json_object *calls)
{
	json_object *all = ns_get_rows(verb), *rows = json_object_new_array();

	if (verb_find(all, "bdev", name))
		json_append(rows, json_object_get(verb_find(all, "bdev", name)));
	plan_closing_devices(verb, rows, calls);
	json_object_put(rows);
	json_object_put(all);
}

static int close_device(struct verb *verb, const char *name, struct error *error)
{
	json_object *params = json_object_new_object();
	json_object *calls = json_set(params, "calls", json_object_new_array());

	plan_closing(verb, name, calls);
	if (json_count(calls))
		return volume_call(verb, "nvmfx_transaction", params, NULL, error);
	json_object_put(params);
	return error_set(
		error, -EBUSY,
		"bdev %.300s cannot be closed by itself: it lies on other bdevs, or its drive is "
		"in use; "
		"bdev_raid_delete, bdev_crypto_delete and bdev_split_delete close a store too",
		name);
}

static json_object *store_on(const struct verb *verb, const struct device *device)
{
	return verb_find(json_get(verb->exports, "stores"), "bdev", device->name);
}

static int give_up(struct verb *verb, const struct device *device, const struct error *error)
{
	struct error ignored;

	if (device->is_opened_here && verb_fetch(verb, &ignored) == 0)
		close_device(verb, device->name, &ignored);
	return error->code;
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

/* The daemon's refusal names its parameter. */
static void name_force_option(struct error *error)
{
	static const char parameter[] = "give nvmfx_force";
	const struct error cause = *error;
	const char *place = strstr(cause.text, parameter);

	if (place)
		error_set(error, cause.code, "%.*sadd --force%s", (int)(place - cause.text),
			  cause.text, place + strlen(parameter));
}

static int run_create(void *input, struct error *error)
{
	struct volume_settings *settings = input;
	struct verb *verb = input;
	struct device device = {0};

	if (get_device(verb, settings->second, settings->block_size, &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "bdev_name", device.name);
	json_set_text(params, "lvs_name", verb->argument);
	if (settings->cluster_size)
		json_set_number(params, "cluster_sz", settings->cluster_size);
	if (verb->force)
		json_set_flag(params, "nvmfx_force", true);
	if (volume_call(verb, "bdev_lvol_create_lvstore", params, NULL, error) < 0) {
		name_force_option(error);
		return give_up(verb, &device, error);
	}
	return verb_fetch(verb, error) ?: say_store(verb, "made", store_on(verb, &device), error);
}

static int run_open(void *input, struct error *error)
{
	struct volume_settings *settings = input;
	struct verb *verb = input;
	struct device device = {0};

	if (get_device(verb, verb->argument, settings->block_size, &device, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();

	json_set_text(params, "name", device.name);
	if (volume_call(verb, "bdev_examine", params, NULL, error) < 0 ||
	    verb_fetch(verb, error) < 0)
		return give_up(verb, &device, error);
	if (store_on(verb, &device))
		return say_store(verb, "opened", store_on(verb, &device), error);
	error_set(error, -ENOENT,
		  "%.300s holds no store, or is in use; `nvmfxd volume store create` makes one",
		  verb->argument);
	return give_up(verb, &device, error);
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

	if (!row || close_device(verb, json_get_text(row, "bdev"), error) < 0)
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
