/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd start`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/daemon.h"
#include "daemon/rpc/names.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEFAULT_WORKERS 4

struct settings {
	struct plan_flags flags;
	struct server_options server;
	const char *rpc_socket;
	enum log_level log_level;
};

static const char *const log_level_names[] = {
	[LOG_LEVEL_ERROR] = "error",
	[LOG_LEVEL_WARNING] = "warning",
	[LOG_LEVEL_INFO] = "info",
	[LOG_LEVEL_DEBUG] = "debug",
	NULL,
};

static int store_cores(const struct option_spec *option, const char *text, void *field,
		       struct error *error)
{
	struct server_options *server = field;
	int count = parse_cores(text, server->cores, SERVER_MAX_WORKERS, error);

	(void)option;
	if (count < 0)
		return count;
	server->core_count = count;
	return 0;
}

static int refuse_config(const struct option_spec *option, const char *text, void *field,
			 struct error *error)
{
	(void)option, (void)text, (void)field;
	return error_set(
		error, -ENOTSUP,
		"this version reads no configuration file; use the other flags, or --empty "
		"and RPC");
}

static const struct option_spec options[] = {
	{"iface", "IF", "turn the XDP fast path on for this interface",
	 OPTION_LIST(struct settings, flags.interfaces), .maximum = SERVER_MAX_INTERFACES},
	{"listen", "ADDR:PORT",
	 "listen here (default: port 4420 on the addresses of each --iface, or on 127.0.0.1)",
	 OPTION_LIST(struct settings, flags.listeners)},
	{"ns", "SPEC",
	 "export ram:SIZE, null:SIZE, vfio:PCI-ADDR, or the path of a file or block device "
	 "(default " PLAN_DEFAULT_NAMESPACE ")",
	 OPTION_LIST(struct settings, flags.namespaces)},
	{"nqn", "NQN", "name the subsystem (default " PLAN_DEFAULT_NQN ")",
	 OPTION_TEXT(struct settings, flags.nqn)},
	{"allow-host", "NQN", "let this host connect; its NQN is in its /etc/nvme/hostnqn",
	 OPTION_LIST(struct settings, flags.allowed_hosts)},
	{"allow-any-host", NULL, "let any host connect (the default for ram: and null: alone)",
	 OPTION_FLAG(struct settings, flags.allow_any_host)},
	{"empty", NULL, "make no transport, listener or subsystem: RPC does the rest",
	 OPTION_FLAG(struct settings, flags.empty)},
	{"cores", "LIST",
	 "run a worker on each of these, as in 2,4-7 (default: half of the allowed cores, from 1 "
	 "to 4)",
	 .store = store_cores, OPTION_FIELD(struct settings, server, struct server_options)},
	{"xdp-mode", "MODE", "auto (default), native or generic",
	 OPTION_CHOICE(struct settings, server.xdp_mode, xdp_mode_names)},
	{"xdp-transmit", "WAY", "auto (default), ring or super-frames",
	 OPTION_CHOICE(struct settings, server.xdp_transmit, xdp_transmit_names)},
	{"poll", NULL, "keep the workers polling when they are idle, rather than let them sleep",
	 OPTION_FLAG(struct settings, server.never_sleep)},
	{"rpc-socket", "PATH", RPC_SOCKET_HELP, OPTION_TEXT(struct settings, rpc_socket)},
	{"log-level", "LEVEL", "error, warning, info (default) or debug",
	 OPTION_CHOICE(struct settings, log_level, log_level_names)},
	{"config", "FILE", NULL, .store = refuse_config},
	{0},
};

/* Leaves out the first allowed core, where housekeeping tends to run, unless it is the only one. */
static int choose_cores(struct server_options *server, struct error *error)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return error_set(error, -errno, "cannot read the affinity mask: %s",
				 strerror(errno));

	unsigned wanted = MAX(1, MIN(CPU_COUNT(&allowed) / 2, MAX_DEFAULT_WORKERS));
	bool skip = CPU_COUNT(&allowed) > 1;

	for (unsigned core = 0; server->core_count < wanted; core++) {
		if (!CPU_ISSET(core, &allowed))
			continue;
		if (!skip)
			server->cores[server->core_count++] = core;
		skip = false;
	}
	return 0;
}

static int complete_server_options(struct settings *settings, struct error *error)
{
	const struct option_list *interfaces = &settings->flags.interfaces;
	struct server_options *server = &settings->server;

	if (!interfaces->count &&
	    (server->xdp_mode != XDP_MODE_AUTO || server->xdp_transmit != XDP_TRANSMIT_AUTO))
		return error_set(
			error, -EINVAL,
			"%s has no effect without the fast path; add --iface or leave it out",
			server->xdp_mode != XDP_MODE_AUTO ? "--xdp-mode" : "--xdp-transmit");
	for (unsigned i = 0; i < interfaces->count; i++)
		server->interfaces[server->interface_count++] = interfaces->values[i];
	return server->core_count ? 0 : choose_cores(server, error);
}

static int run(int argc, char **argv)
{
	struct settings settings = {.log_level = LOG_LEVEL_INFO};
	struct plan plan;
	struct error error;
	int exit_status;

	if (!command_parse(&start_command, argc, argv, &settings, &exit_status))
		return exit_status;
	log_set_level(settings.log_level);
	if (complete_server_options(&settings, &error) < 0 ||
	    plan_make(&plan, &settings.flags, &error) < 0)
		return command_fail(&error, EXIT_USAGE);
	if (daemon_run(&settings.server, &plan, settings.rpc_socket, &error) < 0)
		return command_fail(&error, EXIT_FAILURE);
	return EXIT_SUCCESS;
}

const struct command start_command = {
	.name = "start",
	.spec = {.usage = "nvmfxd start",
		 .summary = "Run the target in the foreground.",
		 .options = options,
		 .epilogue = "Options with ... may be repeated. For example:\n"
			     "  nvmfxd start --iface eth3 --ns vfio:0000:17:00.0 --allow-any-host"},
	.run = run,
};
