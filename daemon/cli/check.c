/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd check`. */
#include "daemon/cli/check.h"

#include "daemon/cli/commands.h"
#include "daemon/cli/cores.h"
#include "daemon/cli/report.h"
#include "daemon/config/keys.h"
#include "nvme/support/output.h"
#include "nvme/support/shell.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings {
	struct option_list interfaces;
	struct server_options server;
	const char *config_path;
	struct plan_flags keys; /* only --tls-key and --allow-host */
	bool json;
};

enum {
	OPTION_IFACE = OPTION_FIRST_KEY,
	OPTION_CONFIG,
	OPTION_TLS_KEY,
	OPTION_ALLOW_HOST,
	OPTION_CORES,
	OPTION_JSON
};

static const struct argp_option options[] = {
	{"iface", OPTION_IFACE, "IF...", .doc = "check this interface for the fast path too"},
	{"config", OPTION_CONFIG, "FILE",
	 .doc = "check this configuration file too, and show what it would export"},
	{"tls-key", OPTION_TLS_KEY, "FILE...",
	 .doc = "check this key too, and give it to the hosts of --config as `nvmfxd start` would"},
	{"allow-host", OPTION_ALLOW_HOST, "NQN...", .doc = "the host that a --tls-key is for"},
	{"cores", OPTION_CORES, "LIST",
	 .doc = "assume workers on these cores (default: as `nvmfxd start`)"},
	{"json", OPTION_JSON, .doc = "print the findings as JSON"},
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;

	switch (key) {
	case OPTION_IFACE:
		return option_list_add(&settings->interfaces, value, SERVER_MAX_INTERFACES,
				       option_error(state));
	case OPTION_CORES:
		return cores_parse(&settings->server, value, option_error(state));
	case OPTION_CONFIG:
		settings->config_path = value;
		return 0;
	case OPTION_TLS_KEY:
		return option_list_add(&settings->keys.tls_keys, value, OPTION_LIST_MAX,
				       option_error(state));
	case OPTION_ALLOW_HOST:
		return option_list_add(&settings->keys.allowed_hosts, value, OPTION_LIST_MAX,
				       option_error(state));
	case ARGP_KEY_END:
		if (settings->keys.allowed_hosts.count && !settings->keys.tls_keys.count)
			return error_set(
				option_error(state), -EINVAL,
				"--allow-host only says whose a key is here; add --tls-key");
		return 0;
	case OPTION_JSON:
		settings->json = true;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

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

/* Says nothing of a name that stands for itself alone. */
static void check_stack(struct check *check, const char *name)
{
	char nics[XDP_MAX_INTERFACES * (IF_NAMESIZE + sizeof(", "))];
	struct nic_set set = {0};
	size_t used = 0;

	nic_set_update(&set, &name, 1);
	if (set.count == 1 && !strcmp(set.nics[0].name, name))
		return;
	for (unsigned i = 0; i < set.count; i++)
		used += snprintf(nics + used, sizeof(nics) - used, "%s%.*s", i ? ", " : "",
				 IF_NAMESIZE, set.nics[i].name);
	check->subject = name;
	check_add(check, "nics", VERDICT_OK, "the program goes on %s", nics);
}

static void check_interfaces(struct check *check)
{
	const struct nic_set *set = &check->nics;

	for (unsigned i = 0; i < check->server->interface_count; i++)
		check_stack(check, check->server->interfaces[i]);
	for (unsigned i = 0; i < set->count; i++)
		check_interface(check, set->nics[i].name);
	if (!*set->left_out)
		return;
	check->subject = set->left_out;
	check_add(check, "nics", VERDICT_OFF, "--iface stands for more than %d NICs",
		  XDP_MAX_INTERFACES);
}

/* A configuration file that passed its dry run, and what it would export. */
struct checked_file {
	struct config *config;
	json_object *exports;
};

static int give_tls_keys(const struct settings *settings, struct config *config,
			 struct error *error)
{
	const struct plan plan = {.flags = &settings->keys,
				  .config = config,
				  .allowed_hosts = &settings->keys.allowed_hosts};
	json_object *nothing = json_object_new_object();
	int result = plan_give_tls_keys(
		&plan, &(struct plan_history){.stored = nothing, .applied = nothing}, error);

	json_object_put(nothing);
	return result;
}

static int check_file(const struct settings *settings, struct checked_file *file,
		      struct error *error)
{
	struct config *config = config_read(settings->config_path, error);

	if (!config || give_tls_keys(settings, config, error) < 0 ||
	    config_dry_run(config, &settings->server, &file->exports, error) < 0) {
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
	output_print_json(report);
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

static int run(void *input, struct error *error)
{
	struct settings *settings = input;
	struct server_options *server = &settings->server;
	struct checked_file file = {0};

	for (unsigned i = 0; i < settings->interfaces.count; i++)
		server->interfaces[server->interface_count++] = settings->interfaces.values[i];
	if (!server->core_count && cores_choose_default(server, error) < 0)
		return error->code;

	bool file_failed = plan_check_keys(&settings->keys, error) < 0 ||
			   (settings->config_path && check_file(settings, &file, error) < 0);

	if (file_failed && !settings->json)
		return error->code;

	struct check check = {
		.root = NIC_SYSTEM_ROOT, .server = server, .findings = json_object_new_array()};

	nic_set_update(&check.nics, server->interfaces, server->interface_count);
	check_machine(&check);
	check_interfaces(&check);
	if (file_failed) {
		check.subject = "configuration";
		check_add(&check, "file", VERDICT_BLOCKED, "%s", error->text);
	}
	if (settings->json)
		print_json(&check, &file);
	else
		print_for_people(&check, &file);
	json_object_put(file.exports);
	config_free(file.config);
	json_object_put(check.findings);
	error->code = 0; /* the findings have said why it fails */
	if (output_flush("the findings", error) < 0)
		return error->code;
	return check.blocked || check.lifts_nothing ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command check_command = {
	.name = "check",
	.argp = {options, parse_option,
		 .doc = "Say what this machine can do, and what to change.\v"
			"It changes nothing, and fails only if the daemon could not start, or "
			"would\n"
			"lift no flow on an --iface. For example:\n"
			"  nvmfxd check --iface eth3 --cores 2-5"},
	.settings = &(struct settings){.json = false},
	.run = run,
};
