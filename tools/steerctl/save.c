/* SPDX-License-Identifier: BSD-3-Clause */
/* `steerctl save`. */
#include "nvme/support/atomic_file.h"
#include "nvme/support/log.h"
#include "tools/steerctl/command.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const struct option_spec options[] = {
	{"file", "FILE", "the file to make or replace", .positional = true,
	 OPTION_TEXT(struct arguments, file)},
	JSON_OPTION,
	RPC_SOCKET_OPTION,
	{0},
};

static int fetch(const struct arguments *arguments, json_object **config, struct error *error)
{
	struct rpc_client client;

	if (rpc_client_connect(&client, arguments->rpc_socket, error) < 0)
		return error->code;

	int result = rpc_client_call(&client, "nvmfx_get_config", NULL, config, error);

	rpc_client_close(&client);
	return result;
}

static int write_config(const char *path, json_object *config, struct error *error)
{
	const char *json = json_object_to_json_string_ext(
		config,
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
	char *text;
	int length = json ? asprintf(&text, "%s\n", json) : -1;

	if (length < 0)
		return error_set(error, -ENOMEM, "%s: out of memory", path);

	/* The one folder that is ours to make. If that fails, so does the write, which says why. */
	if (strcmp(path, CONFIG_DEFAULT_PATH) == 0)
		mkdir(CONFIG_DIRECTORY, 0755);
	signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size is an error like any other */

	int result = atomic_file_write(path, text, length, error);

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

static void print_summary(const struct arguments *arguments, json_object *config)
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
	if (count_calls(config, "bdev_malloc_create"))
		puts("note: a RAM disk's data is not saved; it comes back empty, with the same "
		     "identity");
}

static int run(const struct arguments *arguments, struct error *error)
{
	json_object *config = NULL;
	int result = fetch(arguments, &config, error);

	if (result == 0)
		result = write_config(arguments->file, config, error);
	if (result == 0)
		print_summary(arguments, config);
	json_object_put(config);
	return result;
}

const struct command save_command = {
	.name = "save",
	.spec = {.usage = "steerctl save",
		 .summary = "Write the running configuration to a file.",
		 .options = options,
		 .epilogue =
			 "`nvmfxd start --config FILE` then gives hosts the same identities.\n\n"
			 "Examples:\n"
			 "  steerctl save " CONFIG_DEFAULT_PATH},
	.run = run,
};
