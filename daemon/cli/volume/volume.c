/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd volume`, and its verbs for volumes. */
#include "daemon/cli/volume/volume.h"

#include "daemon/cli/commands.h"
#include "nvme/support/output.h"
#include "nvme/support/parse.h"
#include "nvme/support/shell.h"
#include "nvme/target/target.h"

#include <errno.h>
#include <string.h>

error_t volume_parse_option(int key, char *value, struct argp_state *state)
{
	struct volume_settings *settings = state->input;
	struct error *error = option_error(state);

	if (key == VOLUME_OPTION_CLUSTER_SIZE)
		return parse_size(value, &settings->cluster_size, error);
	if (key == VOLUME_OPTION_BLOCK_SIZE)
		return parse_size(value, &settings->block_size, error);
	if (key == VOLUME_OPTION_MAX_RATE)
		return parse_size(value, &settings->max_rate, error);
	if (key == ARGP_KEY_END && settings->second_name && !settings->second)
		return error_set(error, -EINVAL, "%s is missing; see `%s --help`",
				 settings->second_name, state->name);
	if (key == VOLUME_OPTION_THICK)
		settings->is_thick = true;
	else if (key == VOLUME_OPTION_SINCE)
		settings->since = value;
	else if (key == VOLUME_OPTION_RAW)
		settings->is_raw = true;
	else if (key == VOLUME_OPTION_PLAIN_TEXT)
		settings->allows_plain_text = true;
	else if (key == ARGP_KEY_ARG && state->arg_num == 1 && settings->second_name)
		settings->second = value;
	else
		return verb_parse_with_argument(key, value, state);
	return 0;
}

int volume_call(struct verb *verb, const char *method, json_object *params, json_object **result,
		struct error *error)
{
	json_object *answer = NULL;

	if (verb_call_patiently(verb, method, params, &answer, error) < 0)
		return error->code;
	if (result)
		*result = answer;
	else
		json_object_put(answer);
	return 0;
}

int volume_finish(const struct verb *verb, json_object *row, struct error *error)
{
	if (verb->client.json) {
		json_object *rows = json_object_new_array();

		if (row)
			json_append(rows, json_object_get(row));
		output_print_json(rows);
		json_object_put(rows);
	}
	return output_flush("the output", error);
}

static json_object *find_volume(const struct verb *verb, const char *name)
{
	json_object *volumes = json_get(verb->exports, "volumes");

	return verb_find(volumes, "name", name) ?: verb_find(volumes, "uuid", name);
}

/* The row of the volume that the first argument names, or NULL. */
static json_object *fetch_named(struct verb *verb, struct error *error)
{
	if (verb_fetch(verb, error) < 0)
		return NULL;

	json_object *row = find_volume(verb, verb->argument);

	if (!row)
		error_set(error, -ENOENT,
			  "there is no volume \"%.300s\"; `nvmfxd volume list` shows them, each as "
			  "STORE/NAME",
			  verb->argument);
	return row;
}

static json_object *params_naming(const char *key, json_object *row)
{
	json_object *params = json_object_new_object();

	json_set_text(params, key, json_get_text(row, "uuid"));
	return params;
}

/* The row of the volume's namespace, or NULL. */
static json_object *find_namespace(const struct verb *verb, json_object *row,
				   json_object **subsystem)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");

	for (size_t i = 0; i < json_count(subsystems); i++) {
		*subsystem = json_at(subsystems, i);

		json_object *namespace = verb_find(json_get(*subsystem, "namespaces"), "bdev",
						   json_get_text(row, "uuid"));

		if (namespace)
			return namespace;
	}
	return NULL;
}

static int parse_volume_size(const char *text, uint64_t *size, struct error *error)
{
	if (parse_size(text, size, error) < 0)
		return error->code;
	if (!*size || *size % MIB)
		return error_set(error, -EINVAL,
				 "the size %.50s is not a whole number of MiB; give it as in 10G",
				 text);
	return 0;
}

static void say_made(const struct verb *verb, json_object *row)
{
	char size[SIZE_TEXT_SIZE], spec[BDEV_ALIAS_SIZE + sizeof("volume:")];
	char word[SHELL_WORD_SIZE(sizeof(spec))];
	json_object *store =
		verb_find(json_get(verb->exports, "stores"), "name", json_get_text(row, "store"));

	verb_say(verb, "made %s: %s, %s", json_get_text(row, "name"),
		 format_size(json_get_number(row, "size"), size), json_get_text(row, "type"));
	if (json_get_number(store, "provisioned") > json_get_number(store, "size"))
		verb_say(verb,
			 "note: the volumes of %s promise more than its %s, so writes can fail for "
			 "lack of space",
			 json_get_text(store, "name"),
			 format_size(json_get_number(store, "size"), size));
	snprintf(spec, sizeof(spec), "volume:%s", json_get_text(row, "name"));
	verb_say(verb, "export it with: nvmfxd ns add %s", shell_quote(word, sizeof(word), spec));
}

/* For a method whose result is the UUID of a new volume. */
static int make(struct verb *verb, const char *method, json_object *params, struct error *error)
{
	json_object *uuid = NULL;

	if (volume_call(verb, method, params, &uuid, error) < 0)
		return error->code;

	int result = verb_fetch(verb, error);
	json_object *row = find_volume(verb, json_object_get_string(uuid));

	json_object_put(uuid);
	if (result < 0)
		return result;
	if (row)
		say_made(verb, row);
	return volume_finish(verb, row, error);
}

static int run_create(void *input, struct error *error)
{
	struct volume_settings *settings = input;
	struct verb *verb = input;
	const char *slash = strchr(verb->argument, '/');
	char store[BDEV_NAME_SIZE];
	uint64_t size;

	if (!slash) {
		error_set(error, -EINVAL, "\"%.200s\" names no store; give it as STORE/NAME",
			  verb->argument);
		return EXIT_USAGE;
	}
	if (parse_volume_size(settings->second, &size, error) < 0)
		return EXIT_USAGE;
	snprintf(store, sizeof(store), "%.*s", (int)(slash - verb->argument), verb->argument);
	if (verb_fetch(verb, error) < 0 || !volume_find_store(verb, store, error))
		return error->code;

	json_object *params = params_naming("uuid", volume_find_store(verb, store, error));

	json_set_text(params, "lvol_name", slash + 1);
	json_set_number(params, "size_in_mib", size / MIB);
	json_set_flag(params, "thin_provision", !settings->is_thick);
	return make(verb, "bdev_lvol_create", params, error);
}

/* The second argument names a volume in the same store as `row`, with or without "STORE/". */
static json_object *params_with_new_name(const struct volume_settings *settings, json_object *row,
					 const char *old_key, const char *new_key,
					 struct error *error)
{
	const char *store = json_get_text(row, "store"), *name = settings->second;
	size_t length = strlen(store);

	if (strncmp(name, store, length) == 0 && name[length] == '/') {
		name += length + 1;
	} else if (strchr(name, '/')) {
		error_set(error, -EINVAL, "%.200s must be in store %s too; give just its name",
			  name, store);
		return NULL;
	}

	json_object *params = params_naming(old_key, row);

	json_set_text(params, new_key, name);
	return params;
}

static int derive(struct volume_settings *settings, const char *method, const char *old_key,
		  const char *new_key, struct error *error)
{
	json_object *row = fetch_named(&settings->verb, error);
	json_object *params =
		row ? params_with_new_name(settings, row, old_key, new_key, error) : NULL;

	return params ? make(&settings->verb, method, params, error) : error->code;
}

static int run_snapshot(void *input, struct error *error)
{
	return derive(input, "bdev_lvol_snapshot", "lvol_name", "snapshot_name", error);
}

static int run_clone(void *input, struct error *error)
{
	return derive(input, "bdev_lvol_clone", "snapshot_name", "clone_name", error);
}

/* Makes the call, and says what the volume of `row` is afterwards. */
static int change(struct verb *verb, json_object *row, const char *method, json_object *params,
		  struct error *error)
{
	char uuid[BDEV_NAME_SIZE], size[SIZE_TEXT_SIZE];

	snprintf(uuid, sizeof(uuid), "%s", json_get_text(row, "uuid"));
	if (volume_call(verb, method, params, NULL, error) < 0 || verb_fetch(verb, error) < 0)
		return error->code;
	row = find_volume(verb, uuid);
	if (row)
		verb_say(verb, "it is now %s, of %s", json_get_text(row, "name"),
			 format_size(json_get_number(row, "size"), size));
	return volume_finish(verb, row, error);
}

static int run_rename(void *input, struct error *error)
{
	json_object *row = fetch_named(input, error);
	json_object *params =
		row ? params_with_new_name(input, row, "old_name", "new_name", error) : NULL;

	return params ? change(input, row, "bdev_lvol_rename", params, error) : error->code;
}

static int run_resize(void *input, struct error *error)
{
	struct volume_settings *settings = input;
	struct verb *verb = input;
	char text[SIZE_TEXT_SIZE];
	uint64_t size;

	if (parse_volume_size(settings->second, &size, error) < 0)
		return EXIT_USAGE;

	json_object *row = fetch_named(verb, error);

	if (!row)
		return error->code;
	if (size < json_get_number(row, "size") && !verb->force)
		return error_set(error, -EPERM,
				 "%s has %s, and shrinking it destroys the data at its end; add "
				 "--force if nothing is there",
				 json_get_text(row, "name"),
				 format_size(json_get_number(row, "size"), text));

	json_object *params = params_naming("name", row);

	json_set_number(params, "size_in_mib", size / MIB);
	return change(verb, row, "bdev_lvol_resize", params, error);
}

static int run_delete(void *input, struct error *error)
{
	struct verb *verb = input;
	json_object *row = fetch_named(verb, error), *subsystem;

	if (!row)
		return error->code;

	json_object *namespace = find_namespace(verb, row, &subsystem);

	if (namespace && !verb->force)
		return error_set(
			error, -EBUSY,
			"%s is namespace %s of %s; remove that with `nvmfxd ns remove`, or "
			"add --force",
			json_get_text(row, "name"), json_get_text(namespace, "nsid"),
			json_get_text(subsystem, "nqn"));
	if (volume_call(verb, "bdev_lvol_delete", params_naming("name", row), NULL, error) < 0)
		return error->code;
	verb_say(verb, "deleted %s", json_get_text(row, "name"));
	return volume_finish(verb, row, error);
}

/* As texts by the names of their bdevs: "namespace 1 of NAME". */
static json_object *list_exported(const struct verb *verb)
{
	json_object *subsystems = json_get(verb->exports, "subsystems");
	json_object *exported = json_object_new_object();
	char text[2 * TARGET_NQN_SIZE];

	for (size_t i = 0; i < json_count(subsystems); i++) {
		json_object *namespaces = json_get(json_at(subsystems, i), "namespaces");

		for (size_t n = 0; n < json_count(namespaces); n++) {
			snprintf(text, sizeof(text), "namespace %s of %s",
				 json_get_text(json_at(namespaces, n), "nsid"),
				 json_get_text(json_at(subsystems, i), "name"));
			json_set_text(exported, json_get_text(json_at(namespaces, n), "bdev"),
				      text);
		}
	}
	return exported;
}

static void note_unfinished(const struct verb *verb, const json_object *only_store)
{
	json_object *stores = json_get(verb->exports, "stores");

	for (size_t i = 0; i < json_count(stores); i++) {
		const json_object *store = json_at(stores, i);

		if (json_get(store, "unfinished") && (!only_store || store == only_store))
			verb_say(verb,
				 "note: %s has an unfinished import, which `nvmfxd status` shows",
				 json_get_text(store, "name"));
	}
}

static int run_list(void *input, struct error *error)
{
	static const struct column columns[] = {
		{"VOLUME", COLUMN_TEXT, .key = "name"},
		{"SIZE", COLUMN_SIZE, .key = "size"},
		{"USED", COLUMN_SIZE, .key = "used"},
		{"TYPE", COLUMN_TEXT, .key = "type"},
		{"PARENT", COLUMN_TEXT, .key = "parent"},
		{"EXPORTED AS", COLUMN_TEXT, .key = "exported_as"},
		{0},
	};
	static const struct noun noun = {"volumes", .columns = columns};
	struct verb *verb = input;

	if (verb_fetch(verb, error) < 0)
		return error->code;

	json_object *store = verb->argument ? volume_find_store(verb, verb->argument, error) : NULL;

	if (verb->argument && !store)
		return error->code;

	json_object *all = json_get(verb->exports, "volumes"), *rows = json_object_new_array();
	json_object *exported = list_exported(verb);

	for (size_t i = 0; i < json_count(all); i++) {
		json_object *row = json_at(all, i);

		if (store && strcmp(json_get_text(row, "store"), json_get_text(store, "name")) != 0)
			continue;
		json_set(row, "exported_as",
			 json_object_get(json_get(exported, json_get_text(row, "uuid"))));
		json_append(rows, json_object_get(row));
	}
	json_object_put(exported);
	if (verb_print_rows(verb, &noun, rows, error) < 0)
		return error->code;
	note_unfinished(verb, store);
	return output_flush("the output", error);
}

static const struct command create_command = {
	.name = "create",
	.argp = {(const struct argp_option[]){
			 {"thick", VOLUME_OPTION_THICK,
			  .doc = "reserve all of its space now (default: it takes space as hosts "
				 "write)"},
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "STORE/NAME SIZE",
		 .doc = "Make a volume, which reads as zeros.\vFor example:\n"
			"  nvmfxd volume create pool/db 100G"},
	.settings = &(struct volume_settings){.second_name = "SIZE"},
	.run = run_create,
};

static const struct command list_command = {
	.name = "list",
	.argp = {client_options, volume_parse_option, "[STORE]",
		 .doc = "List the volumes and snapshots, and the space that each uses."},
	.settings = &(struct volume_settings){},
	.run = run_list,
};

static const struct command resize_command = {
	.name = "resize",
	.argp = {(const struct argp_option[]){
			 VERB_FORCE_OPTION("even to shrink it, which destroys the data at its end"),
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "STORE/NAME SIZE",
		 .doc = "Give a volume another size, and tell its hosts."},
	.settings = &(struct volume_settings){.second_name = "SIZE"},
	.run = run_resize,
};

static const struct command snapshot_command = {
	.name = "snapshot",
	.argp = {client_options, volume_parse_option, "STORE/NAME SNAPSHOT",
		 .doc = "Keep what a volume holds now, as a read-only volume.\v"
			"Hosts may go on writing. The snapshot has every write that had "
			"completed."},
	.settings = &(struct volume_settings){.second_name = "SNAPSHOT"},
	.run = run_snapshot,
};

static const struct command clone_command = {
	.name = "clone",
	.argp = {client_options, volume_parse_option, "STORE/SNAPSHOT NAME",
		 .doc = "Make a thin volume that starts with a snapshot's data."},
	.settings = &(struct volume_settings){.second_name = "NAME"},
	.run = run_clone,
};

static const struct command rename_command = {
	.name = "rename",
	.argp = {client_options, volume_parse_option, "STORE/NAME NEW-NAME",
		 .doc = "Rename a volume. Hosts see no change."},
	.settings = &(struct volume_settings){.second_name = "NEW-NAME"},
	.run = run_rename,
};

static const struct command delete_command = {
	.name = "delete",
	.argp = {(const struct argp_option[]){
			 VERB_FORCE_OPTION("even if it is exported"),
			 CLIENT_OPTIONS,
			 {0},
		 },
		 volume_parse_option, "STORE/NAME",
		 .doc = "Delete a volume or snapshot, and its data."},
	.settings = &(struct volume_settings){},
	.run = run_delete,
};

const struct command volume_command = {
	.name = "volume",
	.argp = {client_options,
		 .doc = "Divide a drive into thin volumes, with snapshots and clones.\v"
			"From a drive to a host's disk:\n"
			"  nvmfxd volume store create pool vfio:0000:17:00.0\n"
			"  nvmfxd volume create pool/db 100G\n"
			"  nvmfxd ns add volume:pool/db"},
	.commands =
		(const struct command *const[]){
			&volume_store_command, &create_command, &list_command, &resize_command,
			&snapshot_command, &clone_command, &rename_command, &delete_command,
			&volume_export_command, &volume_import_command, &volume_verify_command,
			&volume_cancel_command, NULL},
};
