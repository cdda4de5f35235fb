/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Authentication, through the target's queues. The host here has the keys, so it makes sound
 * messages, which the input then spoils, reorders, or overtakes with time and changes of key.
 *
 * No queue becomes ready, or runs a command, without a right response to its own last challenge; a
 * sound exchange succeeds; the controller's proof is right; and every queue drains.
 */
#include "nvme/auth/crypto.h"
#include "nvme/target/host_keys.h"
#include "tests/fuzz/support/draw.h"
#include "tests/fuzz/support/played.h"

#include <openssl/evp.h>

#define QUEUES 3
#define MAX_COMMANDS 256
#define MAX_COSTLY_EXCHANGES 2
#define FIXED_SIZE 16
#define MESSAGE_SIZE 4096
#define DHCHAP_PROTOCOL 0xe9010100

static const struct dhchap_key keys[] = {
	{32, DHCHAP_NO_HASH, "a key of just thirty-two bytes.."},
	{48, DHCHAP_SHA384, "one that the controller has, of forty-eight...."},
	{64, DHCHAP_SHA512, "and a third, which is as long as any key of this protocol can be"},
};
static const char *const key_names[] = {"first", "second", "third"};

struct peer {
	struct fake_queue *queue;
	struct fake_request *command; /* the last */
	enum dhchap_message_kind due;
	uint16_t transaction;
	uint8_t challenge[MESSAGE_SIZE];
	uint8_t expected_proof[DHCHAP_MAX_HASH_SIZE];
	bool has_proved, wants_proof;
};

static struct {
	struct peer peers[QUEUES];
	uint16_t cntlid;
	unsigned host_key, controller_key, commands, costly_exchanges;
} run;

static bool is_free(const struct peer *peer)
{
	return peer->queue && !peer->queue->stopped && run.commands < MAX_COMMANDS &&
	       (!peer->command || peer->command->status != STILL_RUNNING);
}

static void catch_up(void)
{
	do
		fake_settle();
	while (played_thread_run());
}

static void transfer(struct peer *peer, const uint8_t *message, uint32_t length)
{
	struct nvme_sqe sqe = SQE(.opcode = nvme_admin_fabrics,
				  .fctype = message ? nvme_fabrics_type_auth_send
						    : nvme_fabrics_type_auth_receive,
				  .cdw10 = DHCHAP_PROTOCOL, .cdw11 = length);

	if (one_in(64))
		twist(&sqe.cdw10, 2 * sizeof(sqe.cdw10));
	run.commands++;
	peer->command = fake_submit(peer->queue, sqe, message, length);
	if (!message || !one_in(8))
		catch_up();
}

static void send_message(struct peer *peer, uint8_t *message, uint32_t length)
{
	memcpy(message + 4, &peer->transaction, sizeof(peer->transaction));
	if (one_in(8)) {
		for (unsigned count = pick(4); count; count--)
			twist(message, one_in(2) ? length : MIN(length, FIXED_SIZE));
		if (one_in(2))
			length = one_in(2) ? pick(MESSAGE_SIZE) : pick(length);
	}
	transfer(peer, message, length);
}

static void negotiate(struct peer *peer)
{
	uint8_t message[MESSAGE_SIZE] = {[7] = 1, 1, 0, 1, 1, DHCHAP_SHA256 + pick(3)};

	message[42] = one_in(16) && run.costly_exchanges++ < MAX_COSTLY_EXCHANGES;
	peer->transaction = pick(256);
	peer->due = DHCHAP_CHALLENGE;
	send_message(peer, message, 72);
}

static void reply(struct peer *peer)
{
	uint8_t message[MESSAGE_SIZE] = {1, 2}, session_key[DHCHAP_MAX_HASH_SIZE];
	enum dhchap_group group = peer->challenge[9];
	struct dhchap_proof proof = {peer->challenge[8] ?: DHCHAP_SHA256,
				     true,
				     &keys[run.host_key],
				     FAKE_HOST,
				     FAKE_SUBSYSTEM,
				     peer->challenge + FIXED_SIZE,
				     .transaction = peer->transaction};
	const size_t hash_size = dhchap_hash_size(proof.hash);
	const uint16_t public_size = dhchap_group_size(group);
	uint8_t *response = message + FIXED_SIZE, *own_challenge = response + hash_size;
	bool is_right = !one_in(16);

	if (group) {
		EVP_PKEY *pair = dhchap_generate_pair(group, own_challenge + hash_size);

		assert_true(dhchap_derive_session_key(pair, group, proof.challenge + hash_size,
						      public_size, proof.hash, session_key));
		EVP_PKEY_free(pair);
		proof.session_key = session_key;
	}
	memcpy(&proof.sequence, peer->challenge + 12, sizeof(proof.sequence));
	if (!is_right)
		proof.key = &keys[(run.host_key + 1) % ARRAY_SIZE(keys)];
	assert_true(dhchap_respond(&proof, response));
	message[6] = hash_size;
	message[8] = message[12] = pick(2);
	memcpy(message + 10, &public_size, sizeof(public_size));
	if (one_in(32))
		memcpy(own_challenge, proof.challenge, hash_size);
	peer->has_proved |= is_right && peer->challenge[8];
	peer->due = DHCHAP_SUCCESS1;
	send_message(peer, message, FIXED_SIZE + 2 * hash_size + public_size);

	/* From the message as it went. */
	proof.is_by_host = false;
	proof.key = &keys[run.controller_key];
	proof.prover_nqn = FAKE_SUBSYSTEM;
	proof.verifier_nqn = FAKE_HOST;
	proof.challenge = own_challenge;
	memcpy(&proof.sequence, message + 12, sizeof(proof.sequence));
	assert_true(dhchap_respond(&proof, peer->expected_proof));
	peer->wants_proof = peer->command->status == 0;
}

static void receive(struct peer *peer)
{
	transfer(peer, NULL, one_in(16) ? pick(128) : MESSAGE_SIZE);
	if (peer->command->status || peer->command->request.length != MESSAGE_SIZE)
		return;

	const uint8_t *message = peer->command->request.data;
	enum dhchap_message_kind kind = message[0] << 8 | message[1];

	assert_int_equal(message[MESSAGE_SIZE - 1], 0);
	peer->due = DHCHAP_NEGOTIATE;
	if (kind == DHCHAP_CHALLENGE) {
		memcpy(peer->challenge, message, MESSAGE_SIZE);
		memcpy(&peer->transaction, message + 4, sizeof(peer->transaction));
		peer->due = DHCHAP_REPLY;
	} else if (kind == DHCHAP_SUCCESS1) {
		assert_true(peer->has_proved);
		if (message[8] && peer->wants_proof)
			assert_memory_equal(message + FIXED_SIZE, peer->expected_proof, message[6]);
		if (message[8])
			peer->due = DHCHAP_SUCCESS2;
	} else {
		assert_int_equal(kind, DHCHAP_FAILURE1);
	}
}

static void speak(struct peer *peer, enum dhchap_message_kind kind)
{
	uint8_t message[MESSAGE_SIZE] = {kind >> 8, kind & UINT8_MAX};

	if (!is_free(peer))
		return;
	if (kind == DHCHAP_NEGOTIATE) {
		negotiate(peer);
	} else if (kind == DHCHAP_REPLY) {
		reply(peer);
	} else if (kind == DHCHAP_CHALLENGE || kind == DHCHAP_SUCCESS1) {
		receive(peer);
	} else {
		peer->due = DHCHAP_NEGOTIATE;
		send_message(peer, message, FIXED_SIZE);
	}
	if (!target_queue_is_ready(&peer->queue->queue) || peer->queue->stopped)
		return;
	assert_true(peer->has_proved);
	if (peer == run.peers)
		fake_status(peer->queue, property_set_sqe(NVME_REG_CC, FAKE_CC_ENABLE), 0);
}

static void go_on(void)
{
	struct peer *peer = &run.peers[pick(QUEUES)];

	for (unsigned count = 1 + pick(5); count; count--)
		speak(peer, peer->due);
}

static void speak_out_of_turn(void)
{
	speak(&run.peers[pick(QUEUES)], PICK_OF(DHCHAP_NEGOTIATE, DHCHAP_CHALLENGE, DHCHAP_REPLY,
						DHCHAP_SUCCESS2, DHCHAP_FAILURE2));
}

static void send_other_command(void)
{
	static struct drawn drawn;
	struct peer *peer = &run.peers[pick(QUEUES)];

	if (peer == run.peers)
		draw_admin_command(&drawn, 0);
	else
		draw_io_command(&drawn);
	if (!is_free(peer))
		return;
	run.commands++;

	nvme_status_t status =
		fake_submit(peer->queue, drawn.sqe, drawn.data, drawn.length)->status;

	assert_true(peer->has_proved || (status && status != STILL_RUNNING));
}

static void connect_peer(uint16_t qid)
{
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	struct peer *peer = &run.peers[qid];

	if (peer->queue && !one_in(4))
		fake_lose_queue(peer->queue);
	fake_settle();
	connect.sqe.cdw10 = (uint32_t)qid << 16;
	connect.sqe.cdw12 = qid ? 0 : PICK_OF(0, 5000);
	if (qid)
		connect.data.cntlid = run.cntlid;
	*peer = (struct peer){.queue = fake_open_queue()};

	const struct fake_request *command = fake_send_connect(peer->queue, &connect);

	assert_false(target_queue_is_ready(&peer->queue->queue));
	if (!qid && !command->status)
		run.cntlid = command->request.cqe.result;
}

static void reconnect(void)
{
	connect_peer(pick(QUEUES));
}

static struct keyring_key *key_at(unsigned index)
{
	struct keyring *keyring = target_keyring(fake.target);

	keyring_add(keyring, key_names[index], NULL, &(struct secret){.dhchap = keys[index]},
		    &fake.error);
	return keyring_find(keyring, key_names[index], &fake.error);
}

static void change_keys(void)
{
	run.host_key = pick(ARRAY_SIZE(keys));
	run.controller_key = (run.host_key + 1) % ARRAY_SIZE(keys);

	struct keyring_key *key = key_at(run.host_key);

	if (!key)
		return;
	target_host_set_keys(target_subsystem_find_host(fake.subsystem, FAKE_HOST), key,
			     one_in(4) ? NULL : key_at(run.controller_key));
	if (one_in(8))
		keyring_remove(key);
	/* A reply that has yet to be checked was made with the keys of before. */
	for (unsigned i = 0; i < QUEUES; i++)
		run.peers[i].wants_proof = false;
}

static void pass_time(void)
{
	fake_pass_time(PICK_OF(100, 300, 3000, 6000, 130000) * MILLISECOND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct step steps[] = {
		{go_on, 14},	  {speak_out_of_turn, 3}, {send_other_command, 4}, {reconnect, 6},
		{change_keys, 1}, {pass_time, 2},	  {catch_up, 2},
	};

	input_begin(data, 0); /* so that the first exchange is sound */
	memset(&run, 0, sizeof(run));
	fake_setup(NULL);
	fake_pass_time(SECOND);
	target_subsystem_allow_host(fake.subsystem, FAKE_HOST, &fake.error);
	/* The larger groups differ only in taking up to a second. */
	target_dhchap_algorithms(fake.target)->groups =
		1 << DHCHAP_NULL_GROUP | 1 << DHCHAP_FFDHE2048;
	change_keys();
	connect_peer(0);
	for (unsigned i = 0; i < 4; i++)
		speak(run.peers, run.peers->due);
	assert_true(target_queue_is_ready(&run.peers->queue->queue));
	for (uint16_t qid = 1; qid < QUEUES; qid++)
		connect_peer(qid);
	for (input_begin(data, size); input_has_more();)
		take_a_step(steps, ARRAY_SIZE(steps));
	list_for_each(struct fake_queue, queue, &fake.queues, in_fake)
		fake_lose_queue(queue);
	catch_up();
	return fake_teardown(NULL);
}
