/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The controller's side of DH-HMAC-CHAP: messages in, messages out, and no thread, clock or queue.
 *
 *   host:        Negotiate             Reply              Success2, if it asked for our proof
 *   controller:            Challenge         Success1
 *
 * Either side may send a failure instead. That is final: a connection gets one guess.
 * Secure channel concatenation is left out: TLS keys are always configured ones.
 */
#pragma once

#include "nvme/auth/crypto.h"

/* The first six are named for the message that is due. */
enum dhchap_state {
	DHCHAP_AT_NEGOTIATE,
	DHCHAP_AT_CHALLENGE,
	DHCHAP_AT_REPLY,
	DHCHAP_AT_SUCCESS1,
	DHCHAP_AT_SUCCESS2,
	DHCHAP_AT_FAILURE1,
	DHCHAP_HAS_FAILED,
	DHCHAP_HAS_SUCCEEDED,
};

/* What the controller's configuration says now. A key that is missing is NULL. */
struct dhchap_policy {
	struct dhchap_algorithms allowed;
	const struct dhchap_key *host_key, *controller_key;
};

/* Starts zeroed, except for the NQNs, and may go through many transactions. */
struct dhchap_exchange {
	const char *host_nqn, *subsystem_nqn;

	enum dhchap_state state;
	enum dhchap_failure failure;
	const char *cause; /* of the failure, for the log: a static string */
	enum dhchap_hash hash;
	enum dhchap_group group;
	uint16_t transaction;
	uint32_t sequence;

	/* Wiped when the transaction ends. */
	struct {
		struct dhchap_key host_key, controller_key;
		EVP_PKEY *pair;
		bool is_mutual;
		uint32_t host_sequence;
		uint16_t public_size;
		uint8_t challenge[DHCHAP_MAX_HASH_SIZE], host_challenge[DHCHAP_MAX_HASH_SIZE];
		uint8_t response[DHCHAP_MAX_HASH_SIZE];	     /* the host's, and then ours */
		uint8_t public_value[DHCHAP_MAX_GROUP_SIZE]; /* ours, and then the host's */
	} work;
};

enum dhchap_outcome {
	DHCHAP_DONE,	     /* the command succeeds, even if the exchange has failed */
	DHCHAP_MUST_COMPUTE, /* call dhchap_exchange_compute() before anything else */
	DHCHAP_NO_TRANSACTION,
	DHCHAP_NO_ROOM,
};

/* Handles an Authentication Send. A Negotiate starts afresh, unless the exchange has failed. */
enum dhchap_outcome dhchap_exchange_auth_send(struct dhchap_exchange *exchange,
					      const struct dhchap_policy *policy, const void *bytes,
					      size_t length);

/* All of the cryptography. It touches nothing but the exchange, and may run on any thread. */
void dhchap_exchange_compute(struct dhchap_exchange *exchange);

/* Handles an Authentication Receive, by writing the next message to `bytes`. */
enum dhchap_outcome dhchap_exchange_auth_receive(struct dhchap_exchange *exchange,
						 const struct dhchap_policy *policy, void *bytes,
						 size_t room);

/* Forgets the transaction and its secrets. Call it at the end, too. */
void dhchap_exchange_abandon(struct dhchap_exchange *exchange);

static inline bool dhchap_exchange_is_idle(const struct dhchap_exchange *exchange)
{
	return exchange->state == DHCHAP_AT_NEGOTIATE || exchange->state == DHCHAP_HAS_SUCCEEDED;
}
