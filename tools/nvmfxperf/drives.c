/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/drives.h"

#include "nvme/pci/topology.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

static bool is_allowed(const struct options *options, const char *text)
{
	char address[PCI_ADDRESS_SIZE];
	struct error malformed; /* opening it will say so */

	if (pci_address_normalize(text, address, &malformed))
		return true;
	for (unsigned i = 0; i < options->allowed_drive_count; i++)
		if (strcmp(options->allowed_drives[i], address) == 0)
			return true;
	return !options->allowed_drive_count;
}

static int add_drive(struct options *options, struct nvmfx_address pattern, const char *address,
		     struct error *error)
{
	if (options->path_count == MAX_ADDRESSES)
		return error_set(error, -E2BIG,
				 "at most %d drives can be used; choose some with -b",
				 MAX_ADDRESSES);
	snprintf(pattern.traddr, sizeof(pattern.traddr), "%s", address);
	options->paths[options->path_count++] = (struct host_path){.address = pattern};
	return 0;
}

static int add_bound_drives(struct options *options, struct nvmfx_address pattern,
			    struct error *error)
{
	unsigned first = options->path_count;
	char address[PCI_ADDRESS_SIZE];
	struct error is_no_drive;
	glob_t bound = {0};
	int failed = 0;

	glob("/sys/bus/pci/drivers/" VFIO_DRIVER "/*:*", 0, NULL, &bound);
	for (size_t i = 0; i < bound.gl_pathc && !failed; i++)
		if (!pci_find_drive(basename(bound.gl_pathv[i]), address, &is_no_drive))
			failed = add_drive(options, pattern, address, error);
	globfree(&bound);
	if (failed)
		return failed;
	if (options->path_count == first)
		return error_set(error, -ENOENT,
				 "no target, and no drive is bound to " VFIO_DRIVER
				 "; name one with "
				 "-r 'trtype:TCP traddr:ADDRESS', or see --help");
	if (options->command == COMMAND_MEASURE && load_writes(options) && !options->force)
		return error_set(error, -EPERM,
				 "this would overwrite every drive that is bound to " VFIO_DRIVER
				 "; name those that you mean, as with -b %s, or add --force",
				 options->paths[first].address.traddr);
	return 0;
}

int drives_expand(struct options *options, struct error *error)
{
	struct nvmfx_address pattern = {.trtype = NVMF_TRTYPE_MAX};
	unsigned kept = 0;

	for (unsigned i = 0; i < options->path_count; i++) {
		const struct nvmfx_address address = options->paths[i].address;

		if (address.trtype == NVMF_TRTYPE_PCI && !is_allowed(options, address.traddr))
			return error_set(error, -EINVAL, "-b leaves out %s, which -r names; add it",
					 address.traddr);
		if (address.traddr[0])
			options->paths[kept++] = options->paths[i];
		else
			pattern = address;
	}
	options->path_count = kept;
	if (pattern.trtype != NVMF_TRTYPE_PCI)
		return 0;
	for (unsigned i = 0; i < options->allowed_drive_count; i++)
		if (add_drive(options, pattern, options->allowed_drives[i], error))
			return error->code;
	return options->allowed_drive_count ? 0 : add_bound_drives(options, pattern, error);
}
