/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who may and who must use TLS. All for the control thread.
 *
 * Any TCP listener takes TLS from a host that has a key, so subsystems with different needs can
 * share a port. The transport refuses only what no subsystem at that port would take. Connect,
 * which names the host and the subsystem, decides the rest.
 */
#pragma once

#include "nvme/target/core/listener.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/tls/key.h"

/* For a new connection. The first is false while no host has a TLS key. */
bool target_accepts_tls(const struct target_queue *queue);
bool target_accepts_plain(const struct target_queue *queue);

/* NULL if the host has none for that subsystem. It lasts until the configuration changes. */
const struct tls_key *target_find_tls_key(struct target *target, const char *host_nqn,
					  const char *subsystem_nqn);

/* `key` may be NULL. Afterwards call target_enforce_access(). */
void target_host_set_tls_key(struct target_subsystem *subsystem, struct target_allowed_host *host,
			     struct keyring_key *key);

/* What the discovery log tells that host of a TCP listener, which may be NULL. */
enum nvmf_treq secure_channel_requirement(const struct target_subsystem *subsystem,
					  const struct target_listener *listener,
					  const char *host_nqn);

/* Why the host may not use this queue, secured or plain as it is. NULL if it may. */
const char *secure_channel_refusal(const struct target_subsystem *subsystem, const char *host_nqn,
				   const struct target_queue *queue);
