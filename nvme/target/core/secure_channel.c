/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/secure_channel.h"

#include "nvme/target/core/events.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/target.h"

bool target_accepts_tls(const struct target_queue *queue)
{
	return queue->target->authenticator.tls_host_count;
}

bool target_accepts_plain(const struct target_queue *queue)
{
	return !port_requires_tls(queue);
}

const struct tls_key *target_find_tls_key(struct target *target, const char *host_nqn,
					  const char *subsystem_nqn)
{
	const struct target_subsystem *subsystem = target_find_subsystem(target, subsystem_nqn);
	const struct target_allowed_host *host =
		subsystem ? target_subsystem_find_host(subsystem, host_nqn) : NULL;

	return host ? keyring_key_tls(host->tls_key) : NULL;
}

void target_host_set_tls_key(struct target_subsystem *subsystem, struct target_allowed_host *host,
			     struct keyring_key *key)
{
	int change = (key != NULL) - (host->tls_key != NULL);

	keyring_key_hold(key);
	keyring_key_release(host->tls_key);
	host->tls_key = key;
	subsystem->target->authenticator.tls_host_count += change;
	if (change && subsystem->listener_count)
		discovery_note_change(subsystem, host->nqn);
}

/* True even if the key has been removed from the keyring: then nobody gets in. */
static bool has_tls_key(const struct target_subsystem *subsystem, const char *host_nqn)
{
	const struct target_allowed_host *host = target_subsystem_find_host(subsystem, host_nqn);

	return host && host->tls_key;
}

/* A discovery service that answers anybody has nothing for a key to guard. */
enum nvmf_treq secure_channel_requirement(const struct target_subsystem *subsystem,
					  const struct target_listener *listener,
					  const char *host_nqn)
{
	enum listener_tls tls = listener ? listener->tls : LISTENER_TLS_PER_HOST;

	if (tls == LISTENER_TLS_REQUIRED)
		return NVMF_TREQ_REQUIRED;
	if (!has_tls_key(subsystem, host_nqn))
		return NVMF_TREQ_NOT_SPECIFIED;
	if (tls == LISTENER_TLS_OPTIONAL || (subsystem->is_discovery && subsystem->allow_any_host))
		return NVMF_TREQ_NOT_REQUIRED;
	return NVMF_TREQ_REQUIRED;
}

const char *secure_channel_refusal(const struct target_subsystem *subsystem, const char *host_nqn,
				   const struct target_queue *queue)
{
	if (queue->is_secured)
		return has_tls_key(subsystem, host_nqn) ? NULL : "it no longer has a TLS key";

	const struct target_listener *listener = subsystem_listener_for(subsystem, queue);

	if (secure_channel_requirement(subsystem, listener, host_nqn) != NVMF_TREQ_REQUIRED)
		return NULL;
	if (queue->local_address.transport == NVMF_TRTYPE_RDMA)
		return host_must_authenticate(subsystem, host_nqn)
			       ? NULL
			       : "it has a TLS key, which cannot be proved over RDMA; give it a "
				 "DH-HMAC-CHAP key too";
	if (has_tls_key(subsystem, host_nqn))
		return "it has a TLS key, and so must use TLS; connect with --tls";
	return "the listener requires TLS; give the host a key, and connect with --tls";
}
