/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd bind` and `nvmfxd unbind`. */
#include "daemon/cli/commands.h"
#include "nvme/pci/binding.h"

#include <stdio.h>
#include <stdlib.h>

struct settings {
	const char *address;
};

static const struct option_spec options[] = {
	{"address", "PCI-ADDR", "the drive, as `lspci -D` shows it: 0000:17:00.0",
	 OPTION_TEXT(struct settings, address), .positional = true},
	{0},
};

static int move_drive(const struct command *command, int argc, char **argv)
{
	bool to_vfio = command == &bind_command;
	struct settings settings = {0};
	char address[PCI_ADDRESS_SIZE];
	struct error error;
	int exit_status;

	if (!command_parse(command, argc, argv, &settings, &exit_status))
		return exit_status;
	if (pci_address_normalize(settings.address, address, &error) < 0)
		return command_fail(&error, EXIT_USAGE);

	int moved = (to_vfio ? pci_bind_to_vfio : pci_unbind_from_vfio)(address, &error);

	if (moved < 0)
		return command_fail(&error, EXIT_FAILURE);
	printf("%s is %s bound to ", address, moved ? "now" : "already");
	if (to_vfio)
		printf("vfio-pci; export it with `nvmfxd start --ns vfio:%s`\n", address);
	else
		puts("the kernel's driver");
	return EXIT_SUCCESS;
}

static int run_bind(int argc, char **argv)
{
	return move_drive(&bind_command, argc, argv);
}

static int run_unbind(int argc, char **argv)
{
	return move_drive(&unbind_command, argc, argv);
}

const struct command bind_command = {
	.name = "bind",
	.spec = {.usage = "nvmfxd bind",
		 .summary = "Move an NVMe drive that is not in use to vfio-pci.",
		 .options = options},
	.run = run_bind,
};

const struct command unbind_command = {
	.name = "unbind",
	.spec = {.usage = "nvmfxd unbind",
		 .summary = "Give an NVMe drive that is not in use back to the kernel.",
		 .options = options},
	.run = run_unbind,
};
