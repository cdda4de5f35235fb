/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/host/authentication.h"

#include "nvme/auth/crypto.h"
#include "nvme/host/queue.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <string.h>

#define OPENSSL_FAILED "OpenSSL failed; check its configuration and the free memory"

/* It is wiped at the end. */
struct transaction {
	struct nvmfx_queue *queue;
	const struct nvmfx_address *address;
	const struct nvmfx_keys *keys;
	struct {
		uint16_t id;
		uint32_t sequence;
		uint8_t challenge[DHCHAP_MAX_HASH_SIZE];
	} random;
	uint8_t hash_size;
	uint8_t session_key[DHCHAP_MAX_HASH_SIZE];
	uint8_t response[DHCHAP_MAX_HASH_SIZE], expected_response[DHCHAP_MAX_HASH_SIZE];
	uint8_t public_value[DHCHAP_MAX_GROUP_SIZE];
	uint8_t received[DHCHAP_MAX_MESSAGE_SIZE];
};

static bool is_mutual(const struct transaction *transaction)
{
	return transaction->keys->controller.size;
}

static int execute(struct transaction *transaction, uint8_t type, const char *name, void *message,
		   uint32_t length, struct error *error)
{
	const struct nvme_sqe command = {
		.opcode = nvme_admin_fabrics,
		.fctype = type,
		.cdw10 = DHCHAP_SECURITY_PROTOCOL << 8,
		.cdw11 = length,
	};
	struct nvmfx_io io = {.command = &command, .buffer = message, .length = length};

	return host_queue_execute(transaction->queue, name, &io, error);
}

static int send_message(struct transaction *transaction, struct dhchap_host_message message,
			struct error *error)
{
	uint8_t bytes[DHCHAP_MAX_MESSAGE_SIZE];

	message.transaction = transaction->random.id;
	return execute(transaction, nvme_fabrics_type_auth_send, "Authentication Send", bytes,
		       dhchap_build_from_host(&message, bytes), error);
}

/* Tells the target too, so that its log has the cause. */
static int give_up(struct transaction *transaction, enum dhchap_failure failure, const char *cause,
		   struct error *error)
{
	const struct dhchap_host_message message = {.kind = DHCHAP_FAILURE2, .failure = failure};

	send_message(transaction, message, error);
	return error_set(error, -EKEYREJECTED, "%s", cause);
}

static const char *explain_refusal(const struct transaction *transaction,
				   enum dhchap_failure failure)
{
	switch (failure) {
	case DHCHAP_FAILED:
		return is_mutual(transaction)
			       ? "the target rejects this host's key, or has no controller key; "
				 "compare both keys and hostnqn with the target's"
			       : "the target rejects this host's key; compare the key and hostnqn "
				 "with the target's";
	case DHCHAP_CONCATENATION_MISMATCH:
		return "the target wants secure channel concatenation, which this initiator lacks; "
		       "give both sides a TLS key";
	case DHCHAP_PROTOCOL_UNUSABLE:
	case DHCHAP_HASH_UNUSABLE:
	case DHCHAP_GROUP_UNUSABLE:
		return "the target takes none of the hashes or groups on offer; see its log";
	default:
		return "the target did not accept a message; see its log";
	}
}

static int receive_message(struct transaction *transaction, enum dhchap_message_kind kind,
			   struct dhchap_controller_message *message, struct error *error)
{
	/* A target may send only as much as its message needs. */
	memset(transaction->received, 0, sizeof(transaction->received));
	if (execute(transaction, nvme_fabrics_type_auth_receive, "Authentication Receive",
		    transaction->received, sizeof(transaction->received), error))
		return error->code;

	enum dhchap_failure malformed = dhchap_parse_from_controller(
		transaction->received, sizeof(transaction->received), message);

	if (message->kind == DHCHAP_FAILURE1)
		return error_set(error, -EKEYREJECTED, "%s",
				 explain_refusal(transaction, message->failure));
	if (message->kind != kind)
		return give_up(transaction, DHCHAP_INCORRECT_MESSAGE,
			       "the target did not keep to the order of messages", error);
	if (malformed || message->transaction != transaction->random.id)
		return give_up(transaction, DHCHAP_INCORRECT_PAYLOAD,
			       "the target sent a malformed message", error);
	return 0;
}

static int check_challenge(struct transaction *transaction,
			   const struct dhchap_controller_message *challenge, struct error *error)
{
	if (challenge->hash == DHCHAP_NO_HASH || challenge->hash >= DHCHAP_HASH_COUNT)
		return give_up(transaction, DHCHAP_HASH_UNUSABLE,
			       "the target chose a hash that was not on offer", error);
	if (challenge->group >= DHCHAP_GROUP_COUNT)
		return give_up(transaction, DHCHAP_GROUP_UNUSABLE,
			       "the target chose a group that was not on offer", error);

	size_t group_size = dhchap_group_size(challenge->group);

	if (challenge->hash_size != dhchap_hash_size(challenge->hash) ||
	    challenge->public_size > group_size || (group_size && !challenge->public_size))
		return give_up(transaction, DHCHAP_INCORRECT_PAYLOAD,
			       "the target's challenge does not fit its hash or group", error);
	transaction->hash_size = challenge->hash_size;
	return 0;
}

static bool agree_on_session_key(struct transaction *transaction,
				 const struct dhchap_controller_message *challenge)
{
	EVP_PKEY *pair = dhchap_generate_pair(challenge->group, transaction->public_value);
	bool agrees =
		pair && dhchap_derive_session_key(pair, challenge->group, challenge->public_value,
						  challenge->public_size, challenge->hash,
						  transaction->session_key);

	EVP_PKEY_free(pair);
	return agrees;
}

static int compute_proofs(struct transaction *transaction,
			  const struct dhchap_controller_message *challenge, struct error *error)
{
	const struct dhchap_proof ours = {
		.hash = challenge->hash,
		.is_by_host = true,
		.key = &transaction->keys->host,
		.prover_nqn = transaction->address->hostnqn,
		.verifier_nqn = transaction->address->subnqn,
		.challenge = challenge->value,
		.session_key =
			challenge->group == DHCHAP_NULL_GROUP ? NULL : transaction->session_key,
		.sequence = challenge->sequence,
		.transaction = transaction->random.id,
	};
	const struct dhchap_proof theirs = {
		.hash = ours.hash,
		.key = &transaction->keys->controller,
		.prover_nqn = ours.verifier_nqn,
		.verifier_nqn = ours.prover_nqn,
		.challenge = transaction->random.challenge,
		.session_key = ours.session_key,
		.sequence = transaction->random.sequence,
		.transaction = ours.transaction,
	};

	if (ours.session_key && !agree_on_session_key(transaction, challenge))
		return give_up(transaction, DHCHAP_INCORRECT_PAYLOAD,
			       "the target's Diffie-Hellman value is not valid", error);
	if (!dhchap_respond(&ours, transaction->response) ||
	    (is_mutual(transaction) && !dhchap_respond(&theirs, transaction->expected_response)))
		return give_up(transaction, DHCHAP_FAILED, OPENSSL_FAILED, error);
	return 0;
}

static int answer_challenge(struct transaction *transaction, struct error *error)
{
	struct dhchap_controller_message challenge = {0};

	if (receive_message(transaction, DHCHAP_CHALLENGE, &challenge, error) ||
	    check_challenge(transaction, &challenge, error) ||
	    compute_proofs(transaction, &challenge, error))
		return error->code;

	const struct dhchap_host_message reply = {
		.kind = DHCHAP_REPLY,
		.hash_size = transaction->hash_size,
		.response = transaction->response,
		.public_size = dhchap_group_size(challenge.group),
		.public_value = transaction->public_value,
		.challenge = is_mutual(transaction) ? transaction->random.challenge : NULL,
		.sequence = is_mutual(transaction) ? transaction->random.sequence : 0,
	};

	return send_message(transaction, reply, error);
}

static int verify_controller(struct transaction *transaction, struct error *error)
{
	struct dhchap_controller_message success = {0};

	if (receive_message(transaction, DHCHAP_SUCCESS1, &success, error))
		return error->code;
	if (!is_mutual(transaction))
		return 0;
	if (!success.value)
		return give_up(transaction, DHCHAP_FAILED,
			       "the target gave no proof of the controller's key; set it there too",
			       error);
	if (success.hash_size != transaction->hash_size ||
	    CRYPTO_memcmp(success.value, transaction->expected_response, success.hash_size) != 0)
		return give_up(
			transaction, DHCHAP_FAILED,
			"the target's controller key is not the one given here; compare them",
			error);
	return send_message(transaction, (struct dhchap_host_message){.kind = DHCHAP_SUCCESS2},
			    error);
}

static int run(struct transaction *transaction, struct error *error)
{
	const struct dhchap_host_message negotiate = {
		.kind = DHCHAP_NEGOTIATE, .offered = {DHCHAP_ALL_HASHES, DHCHAP_ALL_GROUPS}};

	if (RAND_bytes((uint8_t *)&transaction->random, sizeof(transaction->random)) != 1)
		return error_set(error, -EIO, OPENSSL_FAILED);
	/* A sequence number of 0 means none. */
	transaction->random.sequence = transaction->random.sequence ?: 1;
	if (send_message(transaction, negotiate, error) || answer_challenge(transaction, error))
		return error->code;
	return verify_controller(transaction, error);
}

int host_authenticate(struct nvmfx_queue *queue, const struct nvmfx_address *address,
		      const struct nvmfx_keys *keys, struct error *error)
{
	struct transaction transaction = {.queue = queue, .address = address, .keys = keys};
	int failed = run(&transaction, error);

	OPENSSL_cleanse(&transaction, sizeof(transaction));
	ERR_clear_error();
	undumped_scrub_thread();
	return failed ? error_prefix(error, "DH-HMAC-CHAP") : 0;
}
