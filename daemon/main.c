/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/commands.h"

int main(int argc, char **argv)
{
	return command_dispatch(argc, argv);
}
