/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/commands.h"

#include "daemon/methods/methods.h"
#include <stdlib.h>

int main(int argc, char **argv)
{
	/* Or else libibverbs keeps the memory and descriptors of an unplugged device's objects. */
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
	methods_register();
	return command_dispatch(argc, argv);
}
