/* SPDX-License-Identifier: BSD-3-Clause */
/* Commands that wait in one place while their host loses the namespace in another. */
#include "nvme/target/access.h"
#include "tests/unit/support/fake_commands.h"
#include "tests/unit/support/reservation_rig.h"

#define NSID 2
#define VICTIM_NQN FAKE_HOST "1"
#define SURVIVOR_NQN FAKE_HOST "2"
#define PREEMPTED GENERIC_ERROR(NVME_SC_CMD_ABORTED_PREMEPT)
#define NOTICE_TIME (50 * MILLISECOND)

static struct slow_bdev *slow;
static struct node victim, survivor;

static void ignore(struct access_change *change)
{
	(void)change;
}

/* One at a time: the change lasts until the next. */
static void show(const char *host_nqn, bool visible)
{
	static struct access_change change = {.done = ignore};

	assert_int_equal(target_namespace_show_to_host(fake.subsystem, NSID, host_nqn, visible,
						       &change, &fake.error),
			 0);
	fake_settle();
}

static int setup(void **state)
{
	fake_setup(state);
	fake_use_clock();

	struct bdev *ram = fake_open_disk();

	bdev_set_remove(fake.bdevs, ram);
	slow = slow_bdev_wrap(ram);

	struct target_namespace_options options = {.bdev = &slow->bdev, .is_masked = true};

	assert_int_equal(bdev_set_add(fake.bdevs, &slow->bdev, &fake.error), 0);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error),
			 NSID);
	show(VICTIM_NQN, true);
	show(SURVIVOR_NQN, true);
	victim = node_connect(1, 1, NSID);
	survivor = node_connect(2, 2, NSID);
	assert_runs(victim, REGISTER, 0, 10);
	assert_runs(survivor, REGISTER, 0, 20);
	return 0;
}

static struct fake_request *prepare_write(struct node node, uint32_t nsid)
{
	return fake_prepare(node.io, block_sqe(nvme_cmd_write, nsid, 0, 1), NULL, FAKE_BLOCK_SIZE);
}

static nvme_status_t outcome_of(const struct fake_request *command)
{
	fake_drain(slow);
	return command->status;
}

/* The next command has to wait for a second. */
static void use_up_the_rate(void)
{
	const uint64_t limits[BDEV_LIMIT_COUNT] = {[BDEV_LIMIT_IOS] = 1};

	target_set_rate_limits(fake.target, &slow->bdev, limits);
	assert_int_equal(outcome_of(fake_start(prepare_write(survivor, NSID))), 0);
}

static void an_aborted_write_stays_so_when_its_host_is_let_back_in(void **state)
{
	(void)state;
	for (unsigned round = 0; round < 2; round++) {
		assert_runs(victim, ACQUIRE(WERO), 10, 0);

		struct fake_request *old = prepare_write(victim, NSID);
		struct fake_request *elsewhere = prepare_write(victim, 1);
		struct fake_request *survivors = prepare_write(survivor, NSID);
		struct fake_pair pair = fake_prepare_pair(victim.io, NSID, 5, 0, 1);

		assert_runs(survivor, ABORT(WERO), 20, 10);
		assert_runs(victim, REGISTER, 0, 10);
		assert_int_equal(outcome_of(fake_start(old)), PREEMPTED);
		fake_start(pair.first);
		fake_start(pair.second);
		assert_pair(pair, PREEMPTED, NVME_SC_FUSED_FAIL);
		assert_int_equal(outcome_of(fake_start(elsewhere)), 0);
		assert_int_equal(outcome_of(fake_start(survivors)), 0);
		assert_int_equal(outcome_of(fake_start(prepare_write(victim, NSID))), 0);
		assert_runs(survivor, RELEASE(WERO), 20, 0);
	}
}

static void an_abort_needs_no_reservation_and_ends_a_rate_limit_wait(void **state)
{
	(void)state;
	use_up_the_rate();

	struct fake_request *write = fake_start(prepare_write(victim, NSID));

	assert_runs(survivor, ABORT(WERO), 20, 10);
	fake_sleep(NOTICE_TIME);
	assert_int_equal(outcome_of(write), PREEMPTED);
}

static void a_plain_preempt_aborts_nothing(void **state)
{
	(void)state;
	struct fake_request *write = prepare_write(victim, NSID);

	assert_runs(survivor, PREEMPT(WERO), 20, 10);
	assert_int_equal(outcome_of(fake_start(write)), 0);
}

static void commands_that_will_be_refused_use_none_of_the_rate(void **state)
{
	(void)state;
	struct fake_request *writes[4];

	use_up_the_rate();
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		writes[i] = fake_start(prepare_write(victim, NSID));

	struct fake_pair pair = fake_submit_pair(victim.io, NSID, 5, 0, 1);

	show(VICTIM_NQN, false);
	fake_sleep(NOTICE_TIME);
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		assert_int_equal(writes[i]->status, INVALID_FIELD);
	assert_pair(pair, INVALID_FIELD, NVME_SC_FUSED_FAIL);

	struct fake_request *next = fake_start(prepare_write(survivor, NSID));

	fake_sleep(SECOND);
	assert_int_equal(outcome_of(next), 0);
}

static void a_masked_host_changes_no_reservation_with_a_command_that_waited(void **state)
{
	(void)state;
	show(FAKE_HOST "3", true);

	struct node third = node_connect(3, 1, NSID);

	assert_runs(third, REGISTER, 0, 30);
	fake_write_block(third.io, NSID, 0, 1);
	node_start(survivor, ABORT(WERO), 20, 30);
	fake_settle();

	struct fake_request *clear = node_start(victim, CLEAR, 10, 0);

	fake_settle();
	show(VICTIM_NQN, false);
	assert_int_equal(outcome_of(clear), INVALID_FIELD);
	assert_string_equal(node_summary(survivor), "0: 1=10 2=20");
}

#define FENCING_TEST(test) cmocka_unit_test_setup_teardown(test, setup, fake_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		FENCING_TEST(an_aborted_write_stays_so_when_its_host_is_let_back_in),
		FENCING_TEST(an_abort_needs_no_reservation_and_ends_a_rate_limit_wait),
		FENCING_TEST(a_plain_preempt_aborts_nothing),
		FENCING_TEST(commands_that_will_be_refused_use_none_of_the_rate),
		FENCING_TEST(a_masked_host_changes_no_reservation_with_a_command_that_waited),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
