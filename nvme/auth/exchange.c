/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/auth/exchange.h"

#include "nvme/support/undumped.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <string.h>

#define NO_HOST_KEY "the target has no key for it; give it one with nvmf_subsystem_set_keys"
#define OPENSSL_FAILED "OpenSSL failed; check its configuration and the free memory"

static void end_transaction(struct dhchap_exchange *exchange, enum dhchap_state state)
{
	EVP_PKEY_free(exchange->work.pair);
	OPENSSL_cleanse(&exchange->work, sizeof(exchange->work));
	exchange->state = state;
}

void dhchap_exchange_abandon(struct dhchap_exchange *exchange)
{
	end_transaction(exchange, DHCHAP_AT_NEGOTIATE);
	exchange->failure = DHCHAP_NO_FAILURE;
}

static enum dhchap_outcome fail(struct dhchap_exchange *exchange, enum dhchap_failure failure,
				const char *cause)
{
	end_transaction(exchange, DHCHAP_AT_FAILURE1);
	exchange->failure = failure;
	exchange->cause = cause;
	return DHCHAP_DONE;
}

static enum dhchap_outcome fail_out_of_order(struct dhchap_exchange *exchange)
{
	return fail(exchange, DHCHAP_INCORRECT_MESSAGE, "it did not keep to the order of messages");
}

/* Higher identifiers are stronger. */
static unsigned strongest(unsigned set)
{
	return 8 * sizeof(set) - 1 - __builtin_clz(set);
}

static enum dhchap_outcome handle_negotiate(struct dhchap_exchange *exchange,
					    const struct dhchap_policy *policy,
					    const struct dhchap_host_message *message)
{
	unsigned hashes = message->offered.hashes & policy->allowed.hashes;
	unsigned groups = message->offered.groups & policy->allowed.groups;

	if (message->wants_secure_channel)
		return fail(exchange, DHCHAP_CONCATENATION_MISMATCH,
			    "it asks for secure channel concatenation, which nvmfxd lacks; "
			    "connect without --concat, and for TLS give it a TLS key");
	if (!message->offers_dhchap)
		return fail(exchange, DHCHAP_PROTOCOL_UNUSABLE, "it does not offer DH-HMAC-CHAP");
	if (!hashes)
		return fail(
			exchange, DHCHAP_HASH_UNUSABLE,
			"it offers no hash that is allowed; see dhchap_digests of nvmf_set_config");
	if (!groups)
		return fail(exchange, DHCHAP_GROUP_UNUSABLE,
			    "it offers no group that is allowed; see dhchap_dhgroups of "
			    "nvmf_set_config");
	if (!policy->host_key)
		return fail(exchange, DHCHAP_FAILED, NO_HOST_KEY);
	exchange->hash = strongest(hashes);
	exchange->group = strongest(groups);
	exchange->state = DHCHAP_AT_CHALLENGE;
	return DHCHAP_MUST_COMPUTE;
}

static bool reply_fits(const struct dhchap_exchange *exchange,
		       const struct dhchap_host_message *reply)
{
	size_t group_size = dhchap_group_size(exchange->group);

	return reply->hash_size == dhchap_hash_size(exchange->hash) &&
	       reply->public_size <= group_size && (reply->public_size || !group_size) &&
	       (reply->sequence || !reply->challenge);
}

static enum dhchap_outcome handle_reply(struct dhchap_exchange *exchange,
					const struct dhchap_policy *policy,
					const struct dhchap_host_message *reply)
{
	if (!reply_fits(exchange, reply))
		return fail(exchange, DHCHAP_INCORRECT_PAYLOAD,
			    "its reply does not fit the challenge");
	if (!policy->host_key)
		return fail(exchange, DHCHAP_FAILED, NO_HOST_KEY);
	if (reply->challenge) {
		if (memcmp(reply->challenge, exchange->work.challenge, reply->hash_size) == 0)
			return fail(exchange, DHCHAP_FAILED, "it sent our own challenge back");
		memcpy(exchange->work.host_challenge, reply->challenge, reply->hash_size);
		exchange->work.is_mutual = true;
	}
	if (policy->controller_key)
		exchange->work.controller_key = *policy->controller_key;
	exchange->work.host_key = *policy->host_key;
	undumped_scrub_thread();
	exchange->work.host_sequence = reply->sequence;
	exchange->work.public_size = reply->public_size;
	memcpy(exchange->work.public_value, reply->public_value, reply->public_size);
	memcpy(exchange->work.response, reply->response, reply->hash_size);
	exchange->state = DHCHAP_AT_SUCCESS1;
	return DHCHAP_MUST_COMPUTE;
}

/* A key that is removed or changed during a transaction must not admit the host at its end. */
static bool check_key_unchanged(struct dhchap_exchange *exchange,
				const struct dhchap_policy *policy)
{
	if (policy->host_key && dhchap_key_equals(policy->host_key, &exchange->work.host_key))
		return true;
	fail(exchange, DHCHAP_FAILED, "its key was changed meanwhile");
	return false;
}

enum dhchap_outcome dhchap_exchange_auth_send(struct dhchap_exchange *exchange,
					      const struct dhchap_policy *policy, const void *bytes,
					      size_t length)
{
	struct dhchap_host_message message;
	enum dhchap_failure malformed = dhchap_parse(bytes, length, &message);

	if (exchange->failure)
		return DHCHAP_DONE;
	if (message.kind == DHCHAP_NEGOTIATE) {
		dhchap_exchange_abandon(exchange);
		exchange->transaction = message.transaction;
	} else if (dhchap_exchange_is_idle(exchange)) {
		return DHCHAP_NO_TRANSACTION;
	}
	if (malformed)
		return fail(exchange, malformed, "it sent a malformed message");
	if (message.transaction != exchange->transaction)
		return fail(exchange, DHCHAP_INCORRECT_PAYLOAD,
			    "it sent a message of another transaction");
	if (message.kind == DHCHAP_NEGOTIATE)
		return handle_negotiate(exchange, policy, &message);
	if (message.kind == DHCHAP_REPLY && exchange->state == DHCHAP_AT_REPLY)
		return handle_reply(exchange, policy, &message);
	if (message.kind == DHCHAP_FAILURE2) {
		fail(exchange, DHCHAP_FAILED,
		     exchange->state == DHCHAP_AT_SUCCESS2
			     ? "it rejects the controller's key; compare dhchap_ctrlr_key with its "
			       "--dhchap-ctrl-secret"
			     : "it gave up; its own log says why");
		exchange->state = DHCHAP_HAS_FAILED;
	} else if (message.kind != DHCHAP_SUCCESS2 || exchange->state != DHCHAP_AT_SUCCESS2) {
		fail_out_of_order(exchange);
	} else if (check_key_unchanged(exchange, policy)) {
		end_transaction(exchange, DHCHAP_HAS_SUCCEEDED);
	}
	return DHCHAP_DONE;
}

static bool compute_challenge(struct dhchap_exchange *exchange)
{
	/* Sequence numbers start anywhere and count up, but 0 means none. */
	if (!exchange->sequence &&
	    RAND_bytes((uint8_t *)&exchange->sequence, sizeof(exchange->sequence)) != 1)
		return false;
	exchange->sequence = exchange->sequence + 1 ?: 1;
	if (RAND_bytes(exchange->work.challenge, sizeof(exchange->work.challenge)) != 1)
		return false;
	if (exchange->group == DHCHAP_NULL_GROUP)
		return true;
	exchange->work.pair = dhchap_generate_pair(exchange->group, exchange->work.public_value);
	return exchange->work.pair;
}

/* Returns NULL, or the cause of the failure. The two buffers are the caller's to wipe. */
static const char *compute_proofs(struct dhchap_exchange *exchange, uint8_t *session_key,
				  uint8_t *expected)
{
	struct dhchap_proof proof = {
		.hash = exchange->hash,
		.is_by_host = true,
		.key = &exchange->work.host_key,
		.prover_nqn = exchange->host_nqn,
		.verifier_nqn = exchange->subsystem_nqn,
		.challenge = exchange->work.challenge,
		.session_key = exchange->group == DHCHAP_NULL_GROUP ? NULL : session_key,
		.sequence = exchange->sequence,
		.transaction = exchange->transaction,
	};

	if (proof.session_key &&
	    !dhchap_derive_session_key(exchange->work.pair, exchange->group,
				       exchange->work.public_value, exchange->work.public_size,
				       exchange->hash, session_key))
		return "its Diffie-Hellman value is not valid";
	if (!dhchap_respond(&proof, expected))
		return OPENSSL_FAILED;
	if (CRYPTO_memcmp(expected, exchange->work.response, dhchap_hash_size(proof.hash)) != 0)
		return "its key is wrong; compare dhchap_key with its --dhchap-secret";
	if (!exchange->work.is_mutual)
		return NULL;
	if (!exchange->work.controller_key.size)
		return "it asks the controller to authenticate, which has no key; set "
		       "dhchap_ctrlr_key, or connect without --dhchap-ctrl-secret";
	proof.is_by_host = false;
	proof.key = &exchange->work.controller_key;
	proof.prover_nqn = exchange->subsystem_nqn;
	proof.verifier_nqn = exchange->host_nqn;
	proof.challenge = exchange->work.host_challenge;
	proof.sequence = exchange->work.host_sequence;
	return dhchap_respond(&proof, exchange->work.response) ? NULL : OPENSSL_FAILED;
}

void dhchap_exchange_compute(struct dhchap_exchange *exchange)
{
	uint8_t session_key[DHCHAP_MAX_HASH_SIZE], expected[DHCHAP_MAX_HASH_SIZE];
	const char *cause;

	if (exchange->state == DHCHAP_AT_CHALLENGE)
		cause = compute_challenge(exchange) ? NULL : OPENSSL_FAILED;
	else
		cause = compute_proofs(exchange, session_key, expected);
	OPENSSL_cleanse(session_key, sizeof(session_key));
	OPENSSL_cleanse(expected, sizeof(expected));
	undumped_scrub_thread();
	if (!cause)
		return;
	ERR_clear_error();
	fail(exchange, DHCHAP_FAILED, cause);
}

static struct dhchap_controller_message next_message(const struct dhchap_exchange *exchange)
{
	struct dhchap_controller_message message = {
		.kind = DHCHAP_FAILURE1,
		.transaction = exchange->transaction,
		.failure = exchange->failure,
		.hash_size = dhchap_hash_size(exchange->hash),
	};

	if (exchange->state == DHCHAP_AT_CHALLENGE) {
		message.kind = DHCHAP_CHALLENGE;
		message.value = exchange->work.challenge;
		message.hash = exchange->hash;
		message.group = exchange->group;
		message.sequence = exchange->sequence;
		message.public_size = dhchap_group_size(exchange->group);
		message.public_value = exchange->work.public_value;
	} else if (exchange->state == DHCHAP_AT_SUCCESS1) {
		message.kind = DHCHAP_SUCCESS1;
		message.value = exchange->work.is_mutual ? exchange->work.response : NULL;
	}
	return message;
}

enum dhchap_outcome dhchap_exchange_auth_receive(struct dhchap_exchange *exchange,
						 const struct dhchap_policy *policy, void *bytes,
						 size_t room)
{
	if (dhchap_exchange_is_idle(exchange))
		return DHCHAP_NO_TRANSACTION;
	if (exchange->state == DHCHAP_AT_REPLY || exchange->state == DHCHAP_AT_SUCCESS2)
		fail_out_of_order(exchange);
	if (exchange->state == DHCHAP_AT_SUCCESS1)
		check_key_unchanged(exchange, policy);

	const struct dhchap_controller_message message = next_message(exchange);

	if (!dhchap_build(&message, bytes, room))
		return DHCHAP_NO_ROOM;
	if (message.kind == DHCHAP_FAILURE1)
		exchange->state = DHCHAP_HAS_FAILED;
	else if (message.kind == DHCHAP_CHALLENGE)
		exchange->state = DHCHAP_AT_REPLY;
	else if (exchange->work.is_mutual)
		exchange->state = DHCHAP_AT_SUCCESS2;
	else
		end_transaction(exchange, DHCHAP_HAS_SUCCEEDED);
	return DHCHAP_DONE;
}
