/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl save`. */
#include "nvme/support/atomic_file.h"
#include "nvme/support/log.h"
#include "tools/steerctl/command.h"
#include "tools/steerctl/existing_file.h"

#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct argp_option options[] = {
	{"FILE", .flags = OPTION_DOC, .doc = "the file to make or replace"},
	{"force", OPTION_FORCE,
	 .doc = "replace a configuration that has things which the daemon lacks"},
	COMMON_OPTIONS,
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == ARGP_KEY_ARG && state->arg_num == 0)
		arguments->file = value;
	else if (key == OPTION_FORCE)
		arguments->force = true;
	else
		return parse_common_option(key, value, state);
	return 0;
}

static bool is_same_file(const char *one, const char *other)
{
	struct stat first, second;

	return stat(one, &first) == 0 && stat(other, &second) == 0 &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool is_in_folder(const char *path, const char *folder)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", path);
	return is_same_file(dirname(copy), folder);
}

/* The file that the daemon loaded may be replaced even if json-c cannot parse it. */
static int check_destination(const struct existing_file *old, json_object *status, bool *was_loaded,
			     struct error *error)
{
	*was_loaded = is_same_file(old->name, json_get_text(status, "config_file"));
	if (*was_loaded)
		return 0;
	if (is_in_folder(old->path[0] ? old->path : old->name,
			 json_get_text(status, "state_directory")))
		return error_set(error, -EINVAL,
				 "%s: is in the daemon's state directory; name a file elsewhere",
				 old->name);
	if (old->path[0] && !old->document)
		return error_set(
			error, -EINVAL,
			"%s: is not a configuration, so it is left alone; name another file",
			old->name);
	return 0;
}

static int fetch(const struct arguments *arguments, const struct existing_file *old,
		 json_object **config, struct error *error)
{
	struct rpc_client client;
	json_object *status = NULL;
	bool was_loaded = false;

	if (rpc_client_connect(&client, arguments->rpc_socket, error) < 0)
		return error->code;

	int result = rpc_client_call(&client, "nvmfx_get_status", NULL, &status, error)
		?: check_destination(old, status, &was_loaded, error)
		?: rpc_client_call(&client, "nvmfx_get_config", NULL, config, error);

	json_object_put(status);
	rpc_client_close(&client);
	if (result < 0 || !old->document || was_loaded || arguments->force)
		return result;
	return existing_file_check_covered(old, *config, error);
}

static int write_config(struct existing_file *old, json_object *config, struct error *error)
{
	const char *path = old->name;
	const char *json = json_object_to_json_string_ext(config, JSON_FOR_PEOPLE);
	char *text;
	int length = json ? asprintf(&text, "%s\n", json) : -1;

	if (length < 0)
		return error_set(error, -ENOMEM, "%s: out of memory", path);

	/* Only the default folder is made. If that fails, the write fails too, and says why. */
	if (strcmp(path, CONFIG_DEFAULT_PATH) == 0)
		mkdir(CONFIG_DIRECTORY, 0755);
	signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size is an error like any other */

	bool differs = old->path[0] && (!old->text || strcmp(old->text, text) != 0);
	int result = differs ? existing_file_keep(old, error) : 0;

	if (result == 0)
		result = atomic_file_write(path, text, length, error);
	if (result < 0 && old->backup[0] && is_same_file(old->backup, path))
		unlink(old->backup);
	free(text);
	return result;
}

static unsigned count_calls(json_object *config, const char *method)
{
	json_object *sections = json_get(config, "subsystems");
	unsigned count = 0;

	for (size_t i = 0; i < json_count(sections); i++) {
		json_object *calls = json_get(json_at(sections, i), "config");

		for (size_t n = 0; n < json_count(calls); n++)
			count += strcmp(json_get_text(json_at(calls, n), "method"), method) == 0;
	}
	return count;
}

static void print_summary(const struct arguments *arguments, const struct existing_file *old,
			  json_object *config)
{
	unsigned subsystems = count_calls(config, "nvmf_create_subsystem");
	unsigned namespaces = count_calls(config, "nvmf_subsystem_add_ns");
	char path[KIB];

	if (arguments->json) {
		printf("{\"subsystems\": %u, \"namespaces\": %u}\n", subsystems, namespaces);
		return;
	}
	log_escape(path, sizeof(path), arguments->file);
	printf("saved %u subsystem%s and %u namespace%s to %s\n", subsystems,
	       subsystems == 1 ? "" : "s", namespaces, namespaces == 1 ? "" : "s", path);
	log_escape(path, sizeof(path), old->backup);
	if (path[0])
		printf("the old file is now %s\n", path);
	if (count_calls(config, "bdev_malloc_create"))
		puts("note: a RAM disk's data is not saved; it comes back empty");
}

static int run(void *input, struct error *error)
{
	const struct arguments *arguments = input;
	json_object *config = NULL;
	struct existing_file old;
	int result = existing_file_read(&old, arguments->file, error);

	if (result == 0)
		result = fetch(arguments, &old, &config, error);
	if (result == 0)
		result = write_config(&old, config, error);
	if (result == 0)
		print_summary(arguments, &old, config);
	existing_file_free(&old);
	json_object_put(config);
	return result;
}

const struct command save_command = {
	.name = "save",
	.argp = {options, parse_option, "FILE",
		 .doc = "Write the running configuration to a file.\v"
			"`nvmfxd start --config FILE` then gives hosts the same identities.\n"
			"Only a configuration is replaced, and it is kept as FILE.~N~.\n\n"
			"Examples:\n"
			"  steerctl save " CONFIG_DEFAULT_PATH},
	.settings = DEFAULT_ARGUMENTS,
	.run = run,
};
