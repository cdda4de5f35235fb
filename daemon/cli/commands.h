/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfxd's commands. */
#pragma once

#include "nvme/support/options.h"

extern const struct command start_command, status_command, stop_command, upgrade_command,
	subsystem_command, ns_command, volume_command, mirror_command, host_command, listen_command,
	drain_command, check_command, adopt_command, drive_command, bind_command, unbind_command;

/* Within `subsystem`. */
extern const struct command subsystem_move_command;
