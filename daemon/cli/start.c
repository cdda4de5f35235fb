/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd start`. */
#include "daemon/cli/commands.h"
#include "daemon/cli/cores.h"
#include "daemon/cli/daemon.h"
#include "daemon/net/address.h"
#include "daemon/rpc/names.h"
#include "daemon/state/directory.h"
#include "daemon/upgrade/link.h"
#include "nvme/bdev/kinds.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>

#define DEFAULT_METRICS_PORT 9420

struct settings {
	struct plan_flags flags;
	struct server_options server;
	const char *rpc_socket, *state_directory;
	enum log_level log_level;
	uint64_t link; /* to the parent, in a successor; otherwise 0 */
};

static const char *const log_level_names[] = {
	[LOG_LEVEL_ERROR] = "error",
	[LOG_LEVEL_WARNING] = "warning",
	[LOG_LEVEL_INFO] = "info",
	[LOG_LEVEL_DEBUG] = "debug",
	NULL,
};

enum {
	OPTION_NS = OPTION_FIRST_KEY,
	OPTION_STORE,
	OPTION_READ_ONLY,
	OPTION_NQN,
	OPTION_CONFIG,
	OPTION_NO_DEFAULT_EXPORT,
	OPTION_EMPTY,
	OPTION_RESET,
	OPTION_LISTEN,
	OPTION_DISCOVERY,
	OPTION_MDNS,
	OPTION_ALLOW_HOST,
	OPTION_ALLOW_ANY_HOST,
	OPTION_DHCHAP_KEY,
	OPTION_DHCHAP_CTRL_KEY,
	OPTION_TLS_KEY,
	OPTION_IFACE,
	OPTION_PATH,
	OPTION_XDP_MODE,
	OPTION_XDP_ZERO_COPY,
	OPTION_XDP_TRANSMIT,
	OPTION_TUNE,
	OPTION_CORES,
	OPTION_POLL,
	OPTION_STATE_DIR,
	OPTION_RPC_SOCKET,
	OPTION_METRICS,
	OPTION_LOG_LEVEL,
	OPTION_LINK,
};

static const struct argp_option options[] = {
	{.doc = "What to export:"},
	{"ns", OPTION_NS, "SPEC...",
	 .doc = "the path of a file or block device (default " PLAN_DEFAULT_NAMESPACE ")"},
	{"store", OPTION_STORE, "SPEC...",
	 .doc = "open the volume store on this file or drive, for --ns volume:STORE/NAME"},
	{"read-only", OPTION_READ_ONLY,
	 .doc = "let hosts only read each --ns, and open files and devices read-only"},
	{"nqn", OPTION_NQN, "NQN",
	 .doc = "name the subsystem (default: a name that is made once for each state directory)"},
	{"config", OPTION_CONFIG, "FILE",
	 .doc = "export what a file saved by steerctl, SPDK or nvmetcli says (default, without "
		"--ns: " CONFIG_DEFAULT_PATH ", if it exists)"},
	{"no-default-export", OPTION_NO_DEFAULT_EXPORT,
	 .doc = "without --ns or a file, export only what RPC has made, and no RAM disk"},
	{"empty", OPTION_EMPTY,
	 .doc = "start with nothing, and store nothing that RPC makes: for a caller that makes it "
		"all again"},
	{"reset", OPTION_RESET,
	 .doc = "drop what RPC has changed, and export just what the flags or the file say"},

	{.doc = "Where, and to whom:"},
	{"listen", OPTION_LISTEN, "ADDR:PORT...",
	 .doc = "listen here, at ADDR%VRF:PORT, or at rdma://ADDR:PORT (default: port 4420 on the "
		"addresses of each "
		"--iface, or on 127.0.0.1)"},
	{"discovery", OPTION_DISCOVERY,
	 .doc = "also answer discovery on port 8009 of each address that has a TCP listener"},
	{"mdns", OPTION_MDNS,
	 .doc = "as --discovery, and have Avahi announce those ports, so that nvme-stas finds "
		"them"},
	{"allow-host", OPTION_ALLOW_HOST, "NQN...",
	 .doc = "let this host connect; its NQN is in its /etc/nvme/hostnqn"},
	{"allow-any-host", OPTION_ALLOW_ANY_HOST,
	 .doc = "let any host connect (the default for ram: on loopback, and for null:)"},
	{"dhchap-key", OPTION_DHCHAP_KEY, "FILE...",
	 .doc = "make hosts prove that they have the key in this file; give it once, or once for "
		"each --allow-host"},
	{"dhchap-ctrl-key", OPTION_DHCHAP_CTRL_KEY, "FILE...",
	 .doc = "the key by which the target proves itself to hosts; give it like --dhchap-key"},
	{"tls-key", OPTION_TLS_KEY, "FILE...",
	 .doc = "make hosts use TLS, with the key in this file; give it like --dhchap-key, or with "
		"a "
		"--config that has listeners for TLS"},

	{.doc = "The fast path:"},
	{"iface", OPTION_IFACE, "IF...", .doc = "turn the XDP fast path on for this interface"},
	{"path", OPTION_PATH, "PATH",
	 .doc = "keep I/O queues on xdp or on a socket (default: auto, which measures both)"},
	{"xdp-mode", OPTION_XDP_MODE, "MODE", .doc = "auto (default), native or generic"},
	{"xdp-zero-copy", OPTION_XDP_ZERO_COPY, "WHEN", .doc = "auto (default), on or off"},
	{"xdp-transmit", OPTION_XDP_TRANSMIT, "WAY", .doc = "auto (default), ring or super-frames"},
	{"tune", OPTION_TUNE,
	 .doc = "set ntuple filters, RSS, IRQ affinity and busy polling on each --iface until "
		"exit"},

	{.doc = "The process:"},
	{"cores", OPTION_CORES, "LIST",
	 .doc = "run a worker on each of these, as in 2,4-7 (default: half of the allowed cores, "
		"from 1 to 4)"},
	{"poll", OPTION_POLL,
	 .doc = "keep the workers polling when they are idle, rather than let them sleep"},
	{"state-dir", OPTION_STATE_DIR, "DIR",
	 .doc = "keep changes, identities and reservations here (default: "
		"$STATE_DIRECTORY, " STATE_ROOT_DIRECTORY
		" for root, or $XDG_STATE_HOME/nvmfxd; with --rpc-socket, a folder in that)"},
	{"rpc-socket", OPTION_RPC_SOCKET, "PATH", .doc = RPC_SOCKET_HELP},
	{"metrics", OPTION_METRICS, "ADDR:PORT",
	 .doc = "serve Prometheus metrics here, at /metrics"},
	{"log-level", OPTION_LOG_LEVEL, "LEVEL", .doc = "error, warning, info (default) or debug"},
	{LINK_OPTION, OPTION_LINK, "FD", .flags = OPTION_HIDDEN},
	{0},
};

static error_t parse_export_option(struct plan_flags *flags, int key, const char *value,
				   struct error *error)
{
	switch (key) {
	case OPTION_NS:
		return option_list_add(&flags->namespaces, value, OPTION_LIST_MAX, error);
	case OPTION_STORE:
		return option_list_add(&flags->stores, value, OPTION_LIST_MAX, error);
	case OPTION_LISTEN:
		return option_list_add(&flags->listeners, value, OPTION_LIST_MAX, error);
	case OPTION_ALLOW_HOST:
		return option_list_add(&flags->allowed_hosts, value, OPTION_LIST_MAX, error);
	case OPTION_DHCHAP_KEY:
		return option_list_add(&flags->host_keys, value, OPTION_LIST_MAX, error);
	case OPTION_DHCHAP_CTRL_KEY:
		return option_list_add(&flags->controller_keys, value, OPTION_LIST_MAX, error);
	case OPTION_TLS_KEY:
		return option_list_add(&flags->tls_keys, value, OPTION_LIST_MAX, error);
	case OPTION_IFACE:
		return option_list_add(&flags->interfaces, value, SERVER_MAX_INTERFACES, error);
	case OPTION_NQN:
		flags->nqn = value;
		return 0;
	case OPTION_CONFIG:
		flags->config_path = value;
		return 0;
	case OPTION_READ_ONLY:
		flags->read_only = true;
		return 0;
	case OPTION_ALLOW_ANY_HOST:
		flags->allow_any_host = true;
		return 0;
	case OPTION_NO_DEFAULT_EXPORT:
		flags->no_default_export = true;
		return 0;
	case OPTION_EMPTY:
		flags->empty = true;
		return 0;
	case OPTION_RESET:
		flags->reset = true;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

/* Stores the index of `text` among `names` in an enum. */
static int set_choice(unsigned *choice, const char *text, const char *const *names,
		      struct error *error)
{
	int index = parse_choice(text, names, error);

	if (index < 0)
		return index;
	*choice = index;
	return 0;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct settings *settings = state->input;
	struct server_options *server = &settings->server;
	struct error *error = option_error(state);

	switch (key) {
	case OPTION_PATH:
		return set_choice(&server->xdp.path, value, path_wish_names, error);
	case OPTION_XDP_MODE:
		return set_choice(&server->xdp.mode, value, xdp_mode_names, error);
	case OPTION_XDP_ZERO_COPY:
		return set_choice(&server->xdp.zero_copy, value, xdp_zero_copy_names, error);
	case OPTION_XDP_TRANSMIT:
		return set_choice(&server->xdp.transmit, value, xdp_transmit_names, error);
	case OPTION_LOG_LEVEL:
		return set_choice(&settings->log_level, value, log_level_names, error);
	case OPTION_LINK:
		return parse_number(value, 1, INT_MAX, &settings->link, error);
	case OPTION_CORES:
		return cores_parse(server, value, error);
	case OPTION_METRICS:
		return address_parse_with_port(&server->metrics_address, value,
					       DEFAULT_METRICS_PORT, error);
	case OPTION_MDNS:
		server->has_mdns = server->has_discovery_port = true;
		return 0;
	case OPTION_DISCOVERY:
		server->has_discovery_port = true;
		return 0;
	case OPTION_TUNE:
		server->xdp.tune = true;
		return 0;
	case OPTION_POLL:
		server->never_sleep = true;
		return 0;
	case OPTION_STATE_DIR:
		settings->state_directory = value;
		return 0;
	case OPTION_RPC_SOCKET:
		settings->rpc_socket = value;
		return 0;
	default:
		return parse_export_option(&settings->flags, key, value, error);
	}
}

/* Returns an option that was given and needs --iface, or NULL. */
static const char *name_xdp_option(const struct fast_path_options *xdp)
{
	if (xdp->path == PATH_WISH_XDP)
		return "--path xdp";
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

static int run(void *input, struct error *error)
{
	struct settings *settings = input;
	struct plan plan;

	log_set_level(settings->log_level);
	if (complete_server_options(settings, error) < 0)
		return EXIT_USAGE;
	if (settings->link)
		return daemon_take_over(&settings->server, (int)settings->link, error);
	if (plan_make(&plan, &settings->flags, error) < 0)
		return EXIT_USAGE;

	int exit_status = daemon_run(&settings->server, &plan, settings->rpc_socket,
				     settings->state_directory, error);

	config_free(plan.config);
	return exit_status;
}

/* Puts the prefixes of all bdev kinds into the help of --ns. argp frees a text that is new. */
static char *filter_help(int key, const char *text, void *input)
{
	char prefixes[BDEV_KINDS_TEXT_SIZE], *help;

	(void)input;
	if (key != OPTION_NS ||
	    asprintf(&help, "export %s, or %s", bdev_kinds_list_prefixes(prefixes), text) < 0)
		return (char *)text;
	return help;
}

const struct command start_command = {
	.name = "start",
	.argp = {options, parse_option,
		 .doc = "Run the target in the foreground.\v"
			"Options with ... may be repeated. For example:\n"
			"  nvmfxd start --iface eth3 --ns vfio:0000:17:00.0 --allow-any-host",
		 .help_filter = filter_help},
	.settings = &(struct settings){.log_level = LOG_LEVEL_INFO},
	.run = run,
};
