/* SPDX-License-Identifier: BSD-3-Clause */
/* `nvmfxd bind` and `nvmfxd unbind`. */
#include "daemon/cli/commands.h"
#include "nvme/pci/binding.h"

#include <stdio.h>

static char address[PCI_ADDRESS_SIZE];

static const struct argp_option options[] = {
	{"PCI-ADDR", .flags = OPTION_DOC, .doc = "the drive, as `lspci -D` shows it: 0000:17:00.0"},
	{0},
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	if (key != ARGP_KEY_ARG || state->arg_num > 0)
		return ARGP_ERR_UNKNOWN;
	return pci_address_normalize(value, state->input, option_error(state));
}

static int run_bind(void *input, struct error *error)
{
	const char *drive = input;
	int moved = pci_bind_to_vfio(drive, error);

	if (moved < 0)
		return moved;
	printf("%s is %s bound to vfio-pci; export it with `nvmfxd start --ns vfio:%s`\n", drive,
	       moved ? "now" : "already", drive);
	return 0;
}

static int run_unbind(void *input, struct error *error)
{
	const char *drive = input;
	int moved = pci_unbind_from_vfio(drive, error);

	if (moved < 0)
		return moved;
	printf("%s is %s bound to the kernel's driver\n", drive, moved ? "now" : "already");
	return 0;
}

const struct command bind_command = {
	.name = "bind",
	.argp = {options, parse_option, "PCI-ADDR",
		 .doc = "Move an NVMe drive that is not in use to vfio-pci."},
	.settings = address,
	.run = run_bind,
};

const struct command unbind_command = {
	.name = "unbind",
	.argp = {options, parse_option, "PCI-ADDR",
		 .doc = "Give an NVMe drive that is not in use back to the kernel."},
	.settings = address,
	.run = run_unbind,
};
