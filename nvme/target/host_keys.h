/* SPDX-License-Identifier: BSD-3-Clause */
/* Which hosts must authenticate, and how. All for the control thread. */
#pragma once

#include "nvme/auth/keyring.h"
#include "nvme/target/core/secure_channel.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/fabrics/authentication.h"

struct target;

struct keyring *target_keyring(struct target *target);

/* What hosts may choose from, in transactions that have yet to start. At first, everything. */
struct dhchap_algorithms *target_dhchap_algorithms(struct target *target);

/* Either may be NULL. After a host's first key, call target_enforce_access(). */
void target_host_set_keys(struct target_allowed_host *host, struct keyring_key *host_key,
			  struct keyring_key *controller_key);
