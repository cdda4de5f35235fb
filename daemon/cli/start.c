/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd start`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/cores.h"
#include "daemon/cli/daemon.h"
#include "daemon/net/address.h"
#include "daemon/rpc/names.h"
#include "daemon/state/directory.h"
#include "nvme/support/log.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_METRICS_PORT 9420

struct settings {
	struct plan_flags flags;
	struct server_options server;
	const char *rpc_socket, *state_directory;
	enum log_level log_level;
};

static const char *const log_level_names[] = {
	[LOG_LEVEL_ERROR] = "error",
	[LOG_LEVEL_WARNING] = "warning",
	[LOG_LEVEL_INFO] = "info",
	[LOG_LEVEL_DEBUG] = "debug",
	NULL,
};

static int store_metrics_address(const struct option_spec *option, const char *text, void *field,
				 struct error *error)
{
	(void)option;
	return address_parse_with_port(field, text, DEFAULT_METRICS_PORT, error);
}

static const struct option_spec options[] = {
	{"iface", "IF", "turn the XDP fast path on for this interface",
	 OPTION_LIST(struct settings, flags.interfaces), .maximum = SERVER_MAX_INTERFACES},
	{"listen", "ADDR:PORT",
	 "listen here, or at rdma://ADDR:PORT (default: port 4420 on the addresses of each "
	 "--iface, or on 127.0.0.1)",
	 OPTION_LIST(struct settings, flags.listeners)},
	{"ns", "SPEC",
	 "export ram:SIZE, null:SIZE, vfio:PCI-ADDR, or the path of a file or block device "
	 "(default " PLAN_DEFAULT_NAMESPACE ")",
	 OPTION_LIST(struct settings, flags.namespaces)},
	{"read-only", NULL, "let hosts only read each --ns, and open files and devices so",
	 OPTION_FLAG(struct settings, flags.read_only)},
	{"nqn", "NQN",
	 "name the subsystem (default: a name that is made once for each state directory)",
	 OPTION_TEXT(struct settings, flags.nqn)},
	{"allow-host", "NQN", "let this host connect; its NQN is in its /etc/nvme/hostnqn",
	 OPTION_LIST(struct settings, flags.allowed_hosts)},
	{"dhchap-key", "FILE",
	 "make hosts prove that they have the key in this file; give it once, or once for each "
	 "--allow-host",
	 OPTION_LIST(struct settings, flags.host_keys)},
	{"dhchap-ctrl-key", "FILE", "likewise, the key by which the target proves itself to hosts",
	 OPTION_LIST(struct settings, flags.controller_keys)},
	{"allow-any-host", NULL,
	 "let any host connect (the default for ram: on loopback, and for null:)",
	 OPTION_FLAG(struct settings, flags.allow_any_host)},
	{"config", "FILE",
	 "export what a file saved by steerctl, SPDK or nvmetcli says (default, without "
	 "--ns: " CONFIG_DEFAULT_PATH ", if it exists)",
	 OPTION_TEXT(struct settings, flags.config_path)},
	{"no-default-export", NULL,
	 "without --ns or a file, export only what RPC has made, and no RAM disk",
	 OPTION_FLAG(struct settings, flags.no_default_export)},
	{"empty", NULL,
	 "start with nothing, and store nothing that RPC makes: for a caller that makes it all "
	 "again",
	 OPTION_FLAG(struct settings, flags.empty)},
	{"reset", NULL, "drop what RPC has changed, and export just what the flags or the file say",
	 OPTION_FLAG(struct settings, flags.reset)},
	{"state-dir", "DIR",
	 "keep changes, identities and reservations here (default: "
	 "$STATE_DIRECTORY, " STATE_ROOT_DIRECTORY
	 " for root, or $XDG_STATE_HOME/nvmfxd; with --rpc-socket, a folder in that)",
	 OPTION_TEXT(struct settings, state_directory)},
	{"cores", "LIST",
	 "run a worker on each of these, as in 2,4-7 (default: half of the allowed cores, from 1 "
	 "to 4)",
	 OPTION_CORES(struct settings, server)},
	{"xdp-mode", "MODE", "auto (default), native or generic",
	 OPTION_CHOICE(struct settings, server.xdp.mode, xdp_mode_names)},
	{"xdp-zero-copy", "WHEN", "auto (default), on or off",
	 OPTION_CHOICE(struct settings, server.xdp.zero_copy, xdp_zero_copy_names)},
	{"xdp-transmit", "WAY", "auto (default), ring or super-frames",
	 OPTION_CHOICE(struct settings, server.xdp.transmit, xdp_transmit_names)},
	{"poll", NULL, "keep the workers polling when they are idle, rather than let them sleep",
	 OPTION_FLAG(struct settings, server.never_sleep)},
	{"tune", NULL,
	 "set ntuple filters, RSS, IRQ affinity and busy polling on each --iface until exit",
	 OPTION_FLAG(struct settings, server.xdp.tune)},
	{"rpc-socket", "PATH", RPC_SOCKET_HELP, OPTION_TEXT(struct settings, rpc_socket)},
	{"metrics", "ADDR:PORT", "serve Prometheus metrics here, at /metrics",
	 .store = store_metrics_address,
	 OPTION_FIELD(struct settings, server.metrics_address, struct target_address)},
	{"log-level", "LEVEL", "error, warning, info (default) or debug",
	 OPTION_CHOICE(struct settings, log_level, log_level_names)},
	{0},
};

/* NULL if none was given. */
static const char *name_xdp_option(const struct fast_path_options *xdp)
{
	if (xdp->mode != XDP_MODE_AUTO)
		return "--xdp-mode";
	if (xdp->zero_copy != XDP_ZERO_COPY_AUTO)
		return "--xdp-zero-copy";
	return xdp->transmit != XDP_TRANSMIT_AUTO ? "--xdp-transmit" : NULL;
}

static int complete_server_options(struct settings *settings, struct error *error)
{
	const struct option_list *interfaces = &settings->flags.interfaces;
	struct server_options *server = &settings->server;

	if (!interfaces->count && name_xdp_option(&server->xdp))
		return error_set(
			error, -EINVAL,
			"%s has no effect without the fast path; add --iface or leave it out",
			name_xdp_option(&server->xdp));
	if (server->xdp.mode == XDP_MODE_GENERIC && server->xdp.zero_copy == XDP_ZERO_COPY_ON)
		return error_set(
			error, -EINVAL,
			"--xdp-zero-copy on needs native XDP; leave it or --xdp-mode generic out");
	if (!interfaces->count && server->xdp.tune)
		return error_set(error, -EINVAL,
				 "--tune has no interface to tune; add --iface or leave it out");
	for (unsigned i = 0; i < interfaces->count; i++)
		server->interfaces[server->interface_count++] = interfaces->values[i];
	return server->core_count ? 0 : cores_choose_default(server, error);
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
	exit_status = daemon_run(&settings.server, &plan, settings.rpc_socket,
				 settings.state_directory, &error);
	config_free(plan.config);
	return exit_status == EXIT_SUCCESS ? EXIT_SUCCESS : command_fail(&error, exit_status);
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
