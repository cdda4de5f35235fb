/* SPDX-License-Identifier: BSD-3-Clause */
/* Authentication against the clock, the threads and write holds, which the test has in hand. */
#include "nvme/auth/crypto.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/target.h"
#include "nvme/target/host_keys.h"
#include "tests/unit/support/fake_transport.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>

#define KEEP_ALIVE_MS 5000
#define HASH_SIZE 32
#define FIXED_SIZE 16

static const struct dhchap_key key = {.size = 32, .bytes = "a key of just thirty-two bytes.."};

static int setup(void **state)
{
	fake_setup(state);
	fake_pass_time(SECOND);

	struct keyring *keyring = target_keyring(fake.target);

	assert_int_equal(
		keyring_add(keyring, "key", NULL, &(struct secret){.dhchap = key}, &fake.error), 0);
	assert_int_equal(target_subsystem_allow_host(fake.subsystem, FAKE_HOST, &fake.error), 0);
	target_host_set_keys(target_subsystem_find_host(fake.subsystem, FAKE_HOST),
			     keyring_find(keyring, "key", &fake.error), NULL);
	return 0;
}

static struct fake_request *submit(struct fake_queue *queue, const void *message, uint32_t length)
{
	uint8_t type = message ? nvme_fabrics_type_auth_send : nvme_fabrics_type_auth_receive;

	return fake_submit(queue,
			   SQE(.opcode = nvme_admin_fabrics, .fctype = type, .cdw10 = 0xe9010100,
			       .cdw11 = length),
			   message, length);
}

/* The crypto_thread is a real thread. */
static struct fake_request *await(struct fake_request *command)
{
	struct pollfd wake = {.fd = fake.control_mailbox.wake_fd, .events = POLLIN};
	eventfd_t count;

	for (fake_settle(); command->status == STILL_RUNNING; fake_settle()) {
		assert_int_equal(poll(&wake, 1, 60000), 1);
		eventfd_read(wake.fd, &count);
	}
	return command;
}

static struct fake_request *negotiate(struct fake_queue *queue)
{
	static const uint8_t message[72] = {[7] = 1, 1, 0, 1, 1, DHCHAP_SHA256};

	return submit(queue, message, sizeof(message));
}

static const uint8_t *receive(struct fake_queue *queue)
{
	struct fake_request *command = await(submit(queue, NULL, 4096));

	assert_int_equal(command->status, 0);
	return command->request.data;
}

static const uint8_t *fetch_challenge(struct fake_queue *queue)
{
	assert_int_equal(await(negotiate(queue))->status, 0);
	return receive(queue);
}

static nvme_status_t reply(struct fake_queue *queue, const uint8_t *challenge, bool is_right)
{
	uint8_t message[FIXED_SIZE + 2 * HASH_SIZE] = {1, 2, [6] = HASH_SIZE};
	struct dhchap_proof proof = {DHCHAP_SHA256,  true,
				     &key,	     FAKE_HOST,
				     FAKE_SUBSYSTEM, .challenge = challenge + FIXED_SIZE};

	memcpy(&proof.sequence, challenge + 12, sizeof(proof.sequence));
	assert_true(dhchap_respond(&proof, message + FIXED_SIZE));
	message[FIXED_SIZE + HASH_SIZE - 1] ^= !is_right;
	return await(submit(queue, message, sizeof(message)))->status;
}

static struct fake_queue *authenticate(struct fake_queue *queue)
{
	assert_int_equal(reply(queue, fetch_challenge(queue), true), 0);
	assert_int_equal(receive(queue)[1], DHCHAP_SUCCESS1 & UINT8_MAX);
	assert_true(target_queue_is_ready(&queue->queue));
	return queue;
}

static struct fake_queue *connect_admin_queue(void)
{
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *admin = fake_open_queue();

	connect.sqe.cdw12 = KEEP_ALIVE_MS;
	assert_int_equal(fake_send_connect(admin, &connect)->status, 0);
	assert_false(target_queue_is_ready(&admin->queue));
	return admin;
}

static struct fake_queue *enabled_controller(void)
{
	struct fake_queue *admin = authenticate(connect_admin_queue());

	fake_set_cc(admin, FAKE_CC_ENABLE);
	return admin;
}

static void keep_alive_for(struct fake_queue *admin, unsigned seconds)
{
	for (unsigned i = 0; i < seconds; i++) {
		fake_result(admin, SQE(.opcode = nvme_admin_keep_alive));
		fake_pass_time(SECOND);
	}
}

static void a_timeout_ends_only_a_queue_that_never_authenticated(void **state)
{
	struct fake_queue *admin = enabled_controller();
	struct fake_queue *known = authenticate(fake_io_queue(admin, 1));
	struct fake_queue *stranger = fake_io_queue(admin, 2);
	const uint8_t *challenge = fetch_challenge(known);

	(void)state;
	fetch_challenge(stranger);
	keep_alive_for(admin, 5);
	assert_false(stranger->disconnected);
	keep_alive_for(admin, 1);
	assert_true(stranger->disconnected);
	assert_int_equal(reply(known, challenge, true), GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR));
	assert_int_equal(fake_write_block(known, 1, 0, 1)->status, 0);
	authenticate(known);
	keep_alive_for(admin, 10);
	assert_false(known->disconnected);
}

static void a_failed_queue_cannot_put_off_its_end(void **state)
{
	struct fake_queue *admin = enabled_controller();
	struct fake_queue *queue = authenticate(fake_io_queue(admin, 1));

	(void)state;
	assert_int_equal(reply(queue, fetch_challenge(queue), false), 0);
	for (unsigned i = 0; i < 6; i++) {
		assert_int_equal(await(negotiate(queue))->status, 0);
		keep_alive_for(admin, 1);
	}
	assert_true(queue->disconnected);
	assert_false(admin->disconnected);
}

static void a_stranger_neither_holds_writes_nor_keeps_alive(void **state)
{
	struct fake_queue *admin = enabled_controller();
	struct fake_queue *known = authenticate(fake_io_queue(admin, 1));
	struct fake_queue *stranger = fake_io_queue(admin, 2);

	(void)state;
	assert_int_equal(fetch_challenge(stranger)[1], DHCHAP_CHALLENGE & UINT8_MAX);
	target_queue_detach(&stranger->queue);
	assert_int_equal(fake_write_block(known, 1, 0, 1)->status, 0);

	stranger = fake_io_queue(admin, 2);
	for (unsigned i = 0; i < 12; i++) {
		fetch_challenge(stranger);
		fake_pass_time(SECOND);
	}
	assert_true(admin->disconnected);
	assert_int_equal(reply(stranger, fetch_challenge(stranger), true), 0);
	assert_int_equal(await(submit(stranger, NULL, 4096))->status,
			 SPECIFIC_RETRY(NVME_SC_CONNECT_INVALID_PARAM));
	assert_false(target_queue_is_ready(&stranger->queue));
}

static void a_newcomer_counts_only_once_it_has_authenticated(void **state)
{
	struct fake_queue *admin = enabled_controller();

	(void)state;
	authenticate(fake_io_queue(admin, 1));

	struct fake_queue *newcomer = connect_admin_queue();

	assert_int_equal(atomic_load(&admin->queue.host->write_holds), 0);
	fake_set_cc(authenticate(newcomer), FAKE_CC_ENABLE);
	assert_int_equal(
		fake_write_block(authenticate(fake_io_queue(newcomer, 1)), 1, 0, 1)->status,
		STILL_RUNNING);
}

static sem_t calculator_may_go_on;

static void occupy(struct message *message)
{
	(void)message;
	sem_wait(&calculator_may_go_on);
}

static void a_busy_calculator_holds_up_nothing_else(void **state)
{
	static struct message slow_work;
	struct fake_queue *admin = enabled_controller(), *newcomer = connect_admin_queue();
	struct fake_queue *busy = authenticate(fake_io_queue(admin, 1));
	struct fake_queue *lost = authenticate(fake_io_queue(admin, 2));

	(void)state;
	sem_init(&calculator_may_go_on, 0, 0);
	mailbox_post(&fake.target->authenticator.crypto_thread.mailbox, &slow_work, occupy);

	struct fake_request *waiting[] = {negotiate(newcomer), negotiate(busy), negotiate(lost)};

	fake_settle();
	fake_lose_queue(lost);
	keep_alive_for(admin, 20);
	assert_int_equal(fake_write_block(busy, 1, 0, 1)->status, 0);
	assert_int_equal(submit(busy, NULL, 4096)->status, GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR));
	assert_false(newcomer->disconnected || lost->drained);

	sem_post(&calculator_may_go_on);
	assert_int_equal(await(waiting[0])->status, 0);
	assert_int_equal(await(waiting[1])->status, 0);
	assert_int_equal(await(waiting[2])->status, NVME_SC_ABORT_QUEUE);
	assert_true(lost->released);
	assert_int_equal(reply(newcomer, receive(newcomer), true), 0);
	receive(newcomer);
	assert_true(target_queue_is_ready(&newcomer->queue));
}

static void a_host_that_needs_no_key_loses_nothing_by_trying(void **state)
{
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST);

	(void)state;
	assert_int_equal(fetch_challenge(admin)[1], DHCHAP_FAILURE1);
	keep_alive_for(admin, 2);
	assert_false(admin->disconnected);
}

static void over_rdma_only_authentication_stands_in_for_a_tls_key(void **state)
{
	const struct target_queue tcp = {.local_address.transport = NVMF_TRTYPE_TCP};
	const struct target_queue rdma = {.local_address.transport = NVMF_TRTYPE_RDMA};
	struct target_allowed_host *host = target_subsystem_find_host(fake.subsystem, FAKE_HOST);
	struct keyring *keyring = target_keyring(fake.target);

	(void)state;
	assert_int_equal(
		keyring_add(keyring, "tls", NULL, &(struct secret){.tls.size = 32}, &fake.error),
		0);
	target_host_set_tls_key(fake.subsystem, host, keyring_find(keyring, "tls", &fake.error));
	assert_non_null(secure_channel_refusal(fake.subsystem, FAKE_HOST, &tcp));
	assert_null(secure_channel_refusal(fake.subsystem, FAKE_HOST, &rdma));
	target_host_set_keys(host, NULL, NULL);
	assert_non_null(secure_channel_refusal(fake.subsystem, FAKE_HOST, &rdma));
}

#define KEYED_TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		KEYED_TEST(a_timeout_ends_only_a_queue_that_never_authenticated),
		KEYED_TEST(a_failed_queue_cannot_put_off_its_end),
		KEYED_TEST(a_stranger_neither_holds_writes_nor_keeps_alive),
		KEYED_TEST(a_newcomer_counts_only_once_it_has_authenticated),
		KEYED_TEST(a_busy_calculator_holds_up_nothing_else),
		KEYED_TEST(a_host_that_needs_no_key_loses_nothing_by_trying),
		KEYED_TEST(over_rdma_only_authentication_stands_in_for_a_tls_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
