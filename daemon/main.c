/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/client.h"
#include "daemon/cli/commands.h"
#include "daemon/methods/methods.h"
#include "daemon/upgrade/parent.h"
#include "nvme/support/log.h"
#include "nvme/tls/handshake.h"

#include <stdlib.h>

/* clang-format off */
static const struct command *const commands[] = {
	&start_command,
	&status_command,
	&stop_command,
	&upgrade_command,
	&subsystem_command,
	&ns_command,
	&volume_command,
	&mirror_command,
	&host_command,
	&listen_command,
	&drain_command,
	&check_command,
	&adopt_command,
	&drive_command,
	&bind_command,
	&unbind_command,
	NULL,
};
/* clang-format on */

static const struct program program = {
	.name = "nvmfxd",
	.summary = "An NVMe over Fabrics target with an XDP fast path.",
	.epilogue = "`nvmfxd COMMAND --help` lists a command's options.",
	.options = (const struct argp_option[]){CLIENT_SOCKET_OPTION, {0}},
	.commands = commands,
};

int main(int argc, char **argv)
{
	struct error error;

	/* Without this, libibverbs leaks the memory and descriptors of an unplugged device. */
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
	if (!tls_use_undumped_memory())
		log_warning(
			"OpenSSL was in use before nvmfxd started, so core files may hold keys");
	methods_register();
	parent_note_arguments(argc, argv);

	int exit_status = program_run(&program, argc, argv, &error);

	if (exit_status != EXIT_SUCCESS && error.code)
		log_error("%s", error.text);
	log_flush();
	return exit_status;
}
