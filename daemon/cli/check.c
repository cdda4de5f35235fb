/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd check`. */
#include "daemon/cli/check.h"

#include "daemon/cli/commands.h"
#include "daemon/cli/cores.h"
#include "daemon/cli/report.h"
#include "nvme/support/shell.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings {
	struct option_list interfaces;
	struct server_options server;
	const char *config_path;
	bool json;
};

static const struct option_spec options[] = {
	{"iface", "IF", "check this interface for the fast path too",
	 OPTION_LIST(struct settings, interfaces), .maximum = SERVER_MAX_INTERFACES},
	{"config", "FILE", "check this configuration file too, and show what it would export",
	 OPTION_TEXT(struct settings, config_path)},
	{"cores", "LIST", "assume workers on these cores (default: as `nvmfxd start`)",
	 OPTION_CORES(struct settings, server)},
	{"json", NULL, "print the findings as JSON", OPTION_FLAG(struct settings, json)},
	{0},
};

static void check_interface(struct check *check, const char *name)
{
	char word[SHELL_WORD_SIZE(IF_NAMESIZE)];
	struct nic nic;
	int result = nic_open(&nic, check->root, name);

	check->subject = name;
	if (result < 0) {
		check_add(check, "interface", VERDICT_BLOCKED, "%s",
			  result == -ENODEV ? "no such interface" : strerror(-result));
		check_advise(check, "ip link");
		return;
	}
	shell_quote(word, sizeof(word), name);
	if (check_xdp(check, &nic, word))
		check_steering(check, &nic, word);
	nic_close(&nic);
}

/* A file that passed. */
struct checked_file {
	struct config *config;
	json_object *exports;
};

static int check_file(const struct settings *settings, struct checked_file *file,
		      struct error *error)
{
	struct config *config = config_read(settings->config_path, error);

	if (!config || config_dry_run(config, &settings->server, &file->exports, error) < 0) {
		config_free(config);
		return error->code;
	}
	file->config = config;
	return 0;
}

static void print_file(const struct checked_file *file)
{
	const struct report report = {.subsystems = json_get(file->exports, "subsystems"),
				      .bdevs = json_get(file->exports, "bdevs")};

	report_print_config_file(file->config);
	report_print_subsystems(&report);
	report_print_notes(file->config);
}

static void print_json(const struct check *check, const struct checked_file *file)
{
	json_object *report = json_object_new_object();

	json_set_flag(report, "can_start", !check->blocked);
	json_set(report, "findings", json_object_get(check->findings));
	if (file->config) {
		json_object *object = json_set(report, "config", json_object_get(file->exports));

		json_set_text(object, "format", file->config->format);
		json_set(object, "notes", json_object_get(file->config->notes));
	}
	puts(json_object_to_json_string_ext(report, JSON_C_TO_STRING_PRETTY |
							    JSON_C_TO_STRING_SPACED |
							    JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(report);
}

static void print_for_people(const struct check *check, const struct checked_file *file)
{
	check_print(check);
	if (file->config)
		print_file(file);
	if (check->blocked)
		puts("nvmfxd cannot start like this: see what is blocked");
	else if (check->lifts_nothing)
		puts("nvmfxd would start, but keep flows on sockets: see what is off");
	else if (check->server->interface_count)
		puts("nothing found that would stop nvmfxd");
	else
		puts("nothing found that would stop nvmfxd; --iface IF checks an interface too");
}

static int run(int argc, char **argv)
{
	struct settings settings = {0};
	struct server_options *server = &settings.server;
	struct checked_file file = {0};
	struct error error;
	int exit_status;

	if (!command_parse(&check_command, argc, argv, &settings, &exit_status))
		return exit_status;
	if (!server->core_count && cores_choose_default(server, &error) < 0)
		return command_fail(&error, EXIT_FAILURE);
	for (unsigned i = 0; i < settings.interfaces.count; i++)
		server->interfaces[server->interface_count++] = settings.interfaces.values[i];

	bool file_failed = settings.config_path && check_file(&settings, &file, &error) < 0;

	if (file_failed && !settings.json)
		return command_fail(&error, EXIT_FAILURE);

	struct check check = {
		.root = NIC_SYSTEM_ROOT, .server = server, .findings = json_object_new_array()};

	check_machine(&check);
	for (unsigned i = 0; i < server->interface_count; i++)
		check_interface(&check, server->interfaces[i]);
	if (file_failed) {
		check.subject = "configuration";
		check_add(&check, "file", VERDICT_BLOCKED, "%s", error.text);
	}
	if (settings.json)
		print_json(&check, &file);
	else
		print_for_people(&check, &file);
	json_object_put(file.exports);
	config_free(file.config);
	json_object_put(check.findings);
	if (fflush(stdout) != 0) {
		error_set(&error, -errno, "cannot write the findings: %s", strerror(errno));
		return command_fail(&error, EXIT_FAILURE);
	}
	return check.blocked || check.lifts_nothing ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command check_command = {
	.name = "check",
	.spec = {.usage = "nvmfxd check",
		 .summary = "Say what this machine can do, and what to change.",
		 .options = options,
		 .epilogue = "It changes nothing, and fails only if the daemon could not start, or "
			     "would\n"
			     "lift no flow on an --iface. For example:\n  nvmfxd check --iface "
			     "eth3 --cores 2-5"},
	.run = run,
};
