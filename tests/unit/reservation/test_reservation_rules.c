/* SPDX-License-Identifier: BSD-3-Clause */
/* What each type of reservation lets through, and what each reservation command does. */
#include "nvme/target/core/namespace_state.h"
#include "tests/unit/support/reservation_rig.h"

#include <stdio.h>

enum {
	HOLDER,
	REGISTRANT,
	STRANGER,
	TWIN, /* a registrant with the same key as REGISTRANT */
	ROLES
};

static struct node nodes[ROLES];

static void connect_nodes(void)
{
	for (unsigned role = 0; role < ROLES; role++)
		nodes[role] = node_connect(role + 1, role + 1, 1);
}

/* On a new namespace: hosts 1, 2 and 4 have the keys 10, 20 and 20, and host 1 has acquired. */
static void set_scene(uint8_t type)
{
	uint32_t nsid = fake_add_disk(fake.subsystem, 0);

	for (unsigned role = 0; role < ROLES; role++)
		nodes[role].nsid = nsid;
	assert_runs(nodes[TWIN], REGISTER, 0, 20);
	assert_runs(nodes[HOLDER], REGISTER, 0, 10);
	assert_runs(nodes[REGISTRANT], REGISTER, 0, 20);
	if (type)
		assert_runs(nodes[HOLDER], ACQUIRE(type), 10, 0);
}

/* Every supported command but those of reservations must be here. */
static const struct {
	uint8_t opcode;
	char group;
	uint32_t length;
} io_commands[] = {
	{nvme_cmd_read, 'r', FAKE_BLOCK_SIZE},
	{nvme_cmd_compare, 'r', FAKE_BLOCK_SIZE},
	{nvme_cmd_write, 'w', FAKE_BLOCK_SIZE},
	{nvme_cmd_flush, 'w', 0},
	{nvme_cmd_write_zeroes, 'w', 0},
	{nvme_cmd_dsm, 'w', 16},
	{nvme_cmd_copy, 'w', 32},
};

static const uint8_t zeros[FAKE_BLOCK_SIZE];

static bool fused_pair_succeeds(struct node node)
{
	struct nvme_sqe compare = block_sqe(nvme_cmd_compare, node.nsid, 0, 1),
			write = block_sqe(nvme_cmd_write, node.nsid, 0, 1);

	compare.flags |= 1;
	write.flags |= 2;

	struct fake_request *first = fake_submit(node.io, compare, zeros, sizeof(zeros));
	struct fake_request *second = fake_submit(node.io, write, zeros, sizeof(zeros));

	if (await_status(second))
		assert_true(first->status == CONFLICT || second->status == CONFLICT);
	return !second->status;
}

static void assert_access(struct node node, const char *groups)
{
	assert_int_equal(fused_pair_succeeds(node), strchr(groups, 'w') != NULL);
	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		size_t row = 0;

		if (!io_command_effects(opcode) || is_reservation_command(opcode))
			continue;
		while (io_commands[row].opcode != opcode)
			assert_true(++row < ARRAY_SIZE(io_commands));

		/* Copy's destination is here, and must not be its source. */
		struct nvme_sqe sqe = block_sqe(opcode, node.nsid, opcode == nvme_cmd_copy, 1);
		struct fake_request *command =
			fake_submit(node.io, sqe, zeros, io_commands[row].length);

		assert_int_equal(await_status(command),
				 strchr(groups, io_commands[row].group) ? 0 : CONFLICT);
	}
	node_report(node);
}

static void each_type_admits_whom_it_should(void **state)
{
	(void)state;
	static const char *const admitted[][STRANGER + 1] = {
		[0] = {"rw", "rw", "rw"},   [WE] = {"rw", "r", "r"},   [EA] = {"rw", "", ""},
		[WERO] = {"rw", "rw", "r"}, [EARO] = {"rw", "rw", ""}, [WEAR] = {"rw", "rw", "r"},
		[EAAR] = {"rw", "rw", ""},
	};
	struct node second_path = node_connect(HOLDER + 1, 2, 1);

	connect_nodes();
	for (size_t type = 0; type < ARRAY_SIZE(admitted); type++) {
		set_scene(type);
		second_path.nsid = nodes[HOLDER].nsid;
		for (unsigned role = HOLDER; role <= STRANGER; role++)
			assert_access(nodes[role], admitted[type][role]);
		assert_access(second_path, admitted[type][HOLDER]);
		assert_int_equal(fake_write_block(nodes[STRANGER].io, 1, 0, 1)->status, 0);

		const struct target_namespace *namespace =
			target_subsystem_next_namespace(fake.subsystem, second_path.nsid - 1);

		assert_int_equal(namespace_flags(namespace), type ? NS_RESERVED : 0);
		assert_runs(second_path, RELEASE(type), 10, 0);
		assert_int_equal(namespace_flags(namespace), 0);
		assert_access(nodes[STRANGER], "rw");
	}
}

#define SAME NULL
#define NOBODY "----"

/* `told` has a letter for each role: Preempted registration, Released, or Cleared. */
static const struct rule {
	uint8_t type, sender;
	uint64_t verb, key, other_key;
	nvme_status_t status;
	unsigned generations;
	const char *summary, *told;
} rules[] = {
	{0, STRANGER, REGISTER, 0, 30, 0, 1, "0: 1=10 2=20 3=30 4=20", NOBODY},
	{0, STRANGER, REGISTER, 0, 0, 0, 1, "0: 1=10 2=20 3=0 4=20", NOBODY},
	{EA, STRANGER, REGISTER, 0, 30, 0, 1, "2: 1=10* 2=20 3=30 4=20", NOBODY},
	{EAAR, STRANGER, REGISTER, 0, 30, 0, 1, "6: 1=10* 2=20* 3=30* 4=20*", NOBODY},
	{0, HOLDER, REGISTER, 0, 10, 0, 1, SAME, NOBODY},
	{0, HOLDER, REGISTER, 10, 11, CONFLICT, 0, SAME, NOBODY},
	{0, HOLDER, REGISTER | IGNORING_KEY, 0, 11, CONFLICT, 0, SAME, NOBODY},
	{0, STRANGER, REGISTER | PERSISTING, 0, 30, 0, 1, "0: 1=10 2=20 3=30 4=20", NOBODY},
	{0, STRANGER, REGISTER | VERB(0, 1U << 30), 0, 30, INVALID_FIELD, 0, SAME, NOBODY},
	{0, HOLDER, REGISTER | VERB(0, 3), 10, 10, INVALID_FIELD, 0, SAME, NOBODY},

	{WE, HOLDER, REPLACE, 10, 11, 0, 1, "1: 1=11* 2=20 4=20", NOBODY},
	{WE, HOLDER, REPLACE, 20, 11, CONFLICT, 0, SAME, NOBODY},
	{WE, HOLDER, REPLACE | IGNORING_KEY, 20, 11, 0, 1, "1: 1=11* 2=20 4=20", NOBODY},
	{WE, STRANGER, REPLACE, 0, 30, CONFLICT, 0, SAME, NOBODY},
	{WE, STRANGER, REPLACE | IGNORING_KEY, 0, 30, 0, 1, "1: 1=10* 2=20 3=30 4=20", NOBODY},

	{WE, HOLDER, UNREGISTER, 10, 0, 0, 1, "0: 2=20 4=20", NOBODY},
	{EA, HOLDER, UNREGISTER | IGNORING_KEY, 99, 0, 0, 1, "0: 2=20 4=20", NOBODY},
	{WERO, HOLDER, UNREGISTER, 10, 0, 0, 1, "0: 2=20 4=20", "-R-R"},
	{EARO, HOLDER, UNREGISTER, 10, 0, 0, 1, "0: 2=20 4=20", "-R-R"},
	{WEAR, HOLDER, UNREGISTER, 10, 0, 0, 1, "5: 2=20* 4=20*", NOBODY},
	{EAAR, HOLDER, UNREGISTER, 10, 0, 0, 1, "6: 2=20* 4=20*", NOBODY},
	{WERO, REGISTRANT, UNREGISTER, 20, 0, 0, 1, "3: 1=10* 4=20", NOBODY},
	{WE, HOLDER, UNREGISTER, 20, 0, CONFLICT, 0, SAME, NOBODY},
	{WE, STRANGER, UNREGISTER | IGNORING_KEY, 0, 0, CONFLICT, 0, SAME, NOBODY},

	{0, REGISTRANT, ACQUIRE(EARO), 20, 0, 0, 0, "4: 1=10 2=20* 4=20", NOBODY},
	{0, REGISTRANT, ACQUIRE(WE), 10, 0, CONFLICT, 0, SAME, NOBODY},
	{0, REGISTRANT, ACQUIRE(0), 20, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{0, REGISTRANT, ACQUIRE(7), 20, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{0, REGISTRANT, ACQUIRE(WE) | IGNORING_KEY, 20, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{0, REGISTRANT, ACQUIRE(WE) | VERB(0, 3), 20, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{WE, HOLDER, ACQUIRE(EA), 10, 0, CONFLICT, 0, SAME, NOBODY},
	{WEAR, REGISTRANT, ACQUIRE(EAAR), 20, 0, CONFLICT, 0, SAME, NOBODY},

	{0, HOLDER, PREEMPT(WE), 10, 20, 0, 1, "0: 1=10", "-P-P"},
	{0, REGISTRANT, PREEMPT(0), 20, 20, 0, 1, "0: 1=10", "---P"},
	{0, HOLDER, PREEMPT(WE), 10, 99, CONFLICT, 0, SAME, NOBODY},
	{WE, REGISTRANT, PREEMPT(WE), 20, 10, 0, 1, "1: 2=20* 4=20", "P---"},
	{WE, REGISTRANT, ABORT(EAAR), 20, 10, 0, 1, "6: 2=20* 4=20*", "P--R"},
	{WE, REGISTRANT, PREEMPT(0), 20, 10, INVALID_FIELD, 0, SAME, NOBODY},
	{WE, REGISTRANT, PREEMPT(WE), 20, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{WE, REGISTRANT, PREEMPT(WE), 10, 10, CONFLICT, 0, SAME, NOBODY},
	{WERO, HOLDER, PREEMPT(EA), 10, 20, 0, 1, "3: 1=10*", "-P-P"},
	{WERO, HOLDER, PREEMPT(EA), 10, 10, 0, 1, "2: 1=10* 2=20 4=20", "-R-R"},
	{WERO, HOLDER, PREEMPT(WERO), 10, 99, CONFLICT, 0, SAME, NOBODY},
	{WEAR, REGISTRANT, PREEMPT(EA), 20, 0, 0, 1, "2: 2=20*", "P--P"},
	{EAAR, REGISTRANT, PREEMPT(EA), 20, 10, 0, 1, "6: 2=20* 4=20*", "P---"},
	{EAAR, REGISTRANT, PREEMPT(EA), 20, 99, CONFLICT, 0, SAME, NOBODY},

	{0, HOLDER, RELEASE(WE), 10, 0, 0, 0, SAME, NOBODY},
	{WE, HOLDER, RELEASE(WE), 10, 0, 0, 0, "0: 1=10 2=20 4=20", NOBODY},
	{EA, HOLDER, RELEASE(EA), 10, 0, 0, 0, "0: 1=10 2=20 4=20", NOBODY},
	{WERO, HOLDER, RELEASE(WERO), 10, 0, 0, 0, "0: 1=10 2=20 4=20", "-R-R"},
	{EARO, HOLDER, RELEASE(EARO), 10, 0, 0, 0, "0: 1=10 2=20 4=20", "-R-R"},
	{WEAR, REGISTRANT, RELEASE(WEAR), 20, 0, 0, 0, "0: 1=10 2=20 4=20", "R--R"},
	{EAAR, REGISTRANT, RELEASE(EAAR), 20, 0, 0, 0, "0: 1=10 2=20 4=20", "R--R"},
	{WERO, REGISTRANT, RELEASE(WERO), 20, 0, 0, 0, SAME, NOBODY},
	{WE, HOLDER, RELEASE(EA), 10, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{WE, HOLDER, RELEASE(WE), 20, 0, CONFLICT, 0, SAME, NOBODY},
	{WE, HOLDER, RELEASE(WE) | IGNORING_KEY, 10, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{WE, HOLDER, RELEASE(WE) | VERB(0, 2), 10, 0, INVALID_FIELD, 0, SAME, NOBODY},
	{0, HOLDER, CLEAR, 10, 0, 0, 1, "0:", "-C-C"},
};

static void assert_rule(const struct rule *rule)
{
	char before[64], told[ROLES + 1] = "";

	set_scene(rule->type);
	snprintf(before, sizeof(before), "%s", node_summary(nodes[STRANGER]));

	nvme_status_t status =
		node_run(nodes[rule->sender], rule->verb, rule->key, rule->other_key);

	if (status != rule->status)
		fail_msg("host %u at \"%s\": verb %#lx has the status %#x", rule->sender + 1,
			 before, rule->verb, status);
	assert_string_equal(node_summary(nodes[STRANGER]), rule->summary ?: before);
	assert_int_equal(node_report(nodes[STRANGER])->gen, 3 + rule->generations);
	for (unsigned role = 0; role < ROLES; role++) {
		const struct nvme_resv_notification_log *page = node_notification(nodes[role]);

		assert_int_equal(page->nalp, 0);
		assert_int_equal(page->nsid, page->rnlpt ? nodes[role].nsid : 0);
		told[role] = "-PRC"[page->rnlpt];
	}
	assert_string_equal(told, rule->told);
}

static void commands_follow_the_rules(void **state)
{
	(void)state;
	connect_nodes();
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		assert_rule(&rules[i]);
}

static void some_rules_hold_for_every_type(void **state)
{
	(void)state;
	connect_nodes();
	for (unsigned type = WE; type <= EAAR; type++) {
		nvme_status_t shares = type >= WEAR ? 0 : CONFLICT;
		const struct rule common[] = {
			{type, HOLDER, ACQUIRE(type), 10, 0, 0, 0, SAME, NOBODY},
			{type, REGISTRANT, ACQUIRE(type), 20, 0, shares, 0, SAME, NOBODY},
			{type, STRANGER, ACQUIRE(type), 10, 0, CONFLICT, 0, SAME, NOBODY},
			{type, STRANGER, PREEMPT(type), 0, 10, CONFLICT, 0, SAME, NOBODY},
			{type, STRANGER, ABORT(type), 10, 10, CONFLICT, 0, SAME, NOBODY},
			{type, STRANGER, RELEASE(type), 10, 0, CONFLICT, 0, SAME, NOBODY},
			{type, STRANGER, CLEAR, 10, 0, CONFLICT, 0, SAME, NOBODY},
			{type, HOLDER, CLEAR, 10, 0, 0, 1, "0:", "-C-C"},
			{type, REGISTRANT, CLEAR, 20, 0, 0, 1, "0:", "C--C"},
		};

		for (size_t i = 0; i < ARRAY_SIZE(common); i++)
			assert_rule(&common[i]);
	}
}

static void a_reservation_of_all_ends_with_the_last_registrant(void **state)
{
	(void)state;
	connect_nodes();
	set_scene(EAAR);
	assert_runs(nodes[HOLDER], UNREGISTER, 10, 0);
	assert_access(nodes[HOLDER], "");
	assert_runs(nodes[TWIN], UNREGISTER, 20, 0);
	assert_runs(nodes[REGISTRANT], UNREGISTER, 20, 0);
	assert_string_equal(node_summary(nodes[HOLDER]), "0:");
	assert_access(nodes[HOLDER], "rw");
}

static void registrants_are_bounded(void **state)
{
	(void)state;
	struct node first = node_connect(1, 1, 1), extra = node_connect(999, 1, 1);

	for (unsigned number = RESERVATION_MAX_REGISTRANTS; number > 0; number--)
		assert_runs(node_connect(number, 1, 1), REGISTER, 0, number);
	assert_int_equal(node_run(extra, REGISTER, 0, 999), GENERIC_ERROR(NVME_SC_INTERNAL));
	assert_memory_equal(node_report(extra)->regctl, "\0\1", 2);
	assert_int_equal(node_report(extra)->gen, RESERVATION_MAX_REGISTRANTS);
	assert_runs(first, PREEMPT(WE), 1, 100);
	assert_runs(extra, REGISTER, 0, 999);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(each_type_admits_whom_it_should),
		TARGET_TEST(commands_follow_the_rules),
		TARGET_TEST(some_rules_hold_for_every_type),
		TARGET_TEST(a_reservation_of_all_ends_with_the_last_registrant),
		TARGET_TEST(registrants_are_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
