/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/host_keys.h"

#include "nvme/target/core/target.h"

struct keyring *target_keyring(struct target *target)
{
	return &target->authenticator.keyring;
}

struct dhchap_algorithms *target_dhchap_algorithms(struct target *target)
{
	return &target->authenticator.allowed;
}

static void replace(struct keyring_key **slot, struct keyring_key *key)
{
	keyring_key_hold(key);
	keyring_key_release(*slot);
	*slot = key;
}

void target_host_set_keys(struct target_allowed_host *host, struct keyring_key *host_key,
			  struct keyring_key *controller_key)
{
	replace(&host->host_key, host_key);
	replace(&host->controller_key, controller_key);
}
