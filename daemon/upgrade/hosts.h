/* SPDX-License-Identifier: BSD-3-Clause */
/* All that hosts could notice: connections, controllers, the target's records, and counters. */
#pragma once

#include "daemon/upgrade/part.h"

extern const struct upgrade_part hosts_part;
