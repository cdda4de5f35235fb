/* SPDX-License-Identifier: BSD-3-Clause */
/* Ntuple steering, against a driver that is imitated behind ioctl(). */
#include "daemon/nic/ntuple.h"
#include "tests/unit/support/fake_nic.h"

#include <arpa/inet.h>
#include <errno.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

#define LAST_SLOT (FAKE_NIC_SLOTS - 1)

FAKE_NIC_DEFINE_IOCTL

static struct ntuple_table *open_table(void)
{
	struct ntuple_table *table = ntuple_open_under(fake_nic->root, FAKE_NIC, false);

	assert_non_null(table);
	return table;
}

static struct flow_key key_between(const char *peer, const char *local, uint16_t peer_port)
{
	struct flow_key key = {.peer_port = peer_port, .local_port = 4420};

	assert_int_equal(inet_pton(AF_INET6, peer, key.peer_address), 1);
	assert_int_equal(inet_pton(AF_INET6, local, key.local_address), 1);
	return key;
}

static struct flow_key flow(uint16_t port)
{
	return key_between("::ffff:192.0.2.9", "::ffff:192.0.2.1", port);
}

static int steer(struct ntuple_table *table, uint16_t port, unsigned queue)
{
	struct flow_key key = flow(port);

	return ntuple_steer(table, &key, queue);
}

static void forget(struct ntuple_table *table, uint16_t port)
{
	struct flow_key key = flow(port);

	ntuple_forget(table, &key);
}

/* -1 if the flow has no rule. */
static int slot_of(uint16_t port)
{
	int found = -1;

	for (int slot = 0; slot < FAKE_NIC_SLOTS; slot++) {
		if (fake_nic->used[slot] && fake_nic->rules[slot].flow_type == TCP_V4_FLOW &&
		    fake_nic->rules[slot].h_u.tcp_ip4_spec.psrc == htons(port)) {
			assert_int_equal(found, -1);
			found = slot;
		}
	}
	return found;
}

static int queue_of(uint16_t port)
{
	int slot = slot_of(port);

	return slot < 0 ? -1 : (int)fake_nic->rules[slot].ring_cookie;
}

static void add_foreign(int slot)
{
	assert_in_range(slot, 0, LAST_SLOT);
	fake_nic->used[slot] = true;
	fake_nic->rules[slot] = (struct ethtool_rx_flow_spec){
		.flow_type = UDP_V4_FLOW, .ring_cookie = 1, .location = slot};
}

static unsigned foreign_count(void)
{
	unsigned count = 0;

	for (unsigned slot = 0; slot < FAKE_NIC_SLOTS; slot++)
		count += fake_nic->used[slot] && fake_nic->rules[slot].flow_type == UDP_V4_FLOW;
	return count;
}

static void assert_request(const struct flow_key *key, uint32_t type, const uint8_t *tuple,
			   size_t size)
{
	struct ntuple_table *table = open_table();
	struct ethtool_rx_flow_spec expected;

	memset(&expected, 0, sizeof(expected));
	expected.flow_type = type;
	memcpy(expected.h_u.hdata, tuple, size);
	memset(expected.m_u.hdata, 0xff, size);
	expected.ring_cookie = 3;
	expected.location = LAST_SLOT;
	assert_int_equal(ntuple_steer(table, key, 3), 0);
	assert_memory_equal(&fake_nic->rules[LAST_SLOT], &expected, sizeof(expected));
	ntuple_close(table);
	assert_int_equal(fake_nic_rule_count(), 0);
	assert_int_equal(fake_nic_record_count(), 0);
}

static void ipv4_request_matches_the_four_tuple(void **state)
{
	static const uint8_t tuple[] = {192, 0, 2, 9, 192, 0, 2, 1, 0xc0, 0x01, 0x11, 0x44};
	struct flow_key key = flow(0xc001);

	(void)state;
	assert_request(&key, TCP_V4_FLOW, tuple, sizeof(tuple));
}

static void ipv6_request_matches_the_four_tuple(void **state)
{
	static const uint8_t tuple[] = {0xfd, 1, [15] = 9, 0xfd, 2, [31] = 1, 0xc0, 1, 0x11, 0x44};
	struct flow_key key = key_between("fd01::9", "fd02::1", 0xc001);

	(void)state;
	assert_request(&key, TCP_V6_FLOW, tuple, sizeof(tuple));
}

static void without_filters_there_is_no_table(void **state)
{
	(void)state;
	assert_null(ntuple_open_under(fake_nic->root, "absent0", false));
	fake_nic->ntuple_active = false;
	assert_null(ntuple_open_under(fake_nic->root, FAKE_NIC, false));
	assert_int_equal(fake_nic_record_count(), 0);
	assert_int_equal(steer(NULL, 1, 0), -EOPNOTSUPP);
	forget(NULL, 1);
	ntuple_retry(NULL);
	ntuple_close(NULL);
}

static void a_rule_is_added_changed_and_removed(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	assert_int_equal(steer(table, 1, 2), 0);
	assert_int_equal(steer(table, 2, 0), 0);
	assert_int_equal(steer(table, 1, 2), 0);
	assert_int_equal(fake_nic->inserts, 2);
	assert_int_equal(steer(table, 1, 3), 0);
	assert_int_equal(queue_of(1), 3);
	forget(table, 1);
	forget(table, 99);
	assert_int_equal(queue_of(1), -1);
	assert_int_equal(queue_of(2), 0);
	assert_int_equal(steer(table, 2, fake_nic->queues), -EINVAL);
	assert_int_equal(queue_of(2), -1);
	ntuple_close(table);
}

static void foreign_rules_survive_a_full_table(void **state)
{
	(void)state;
	add_foreign(LAST_SLOT);

	struct ntuple_table *table = open_table();

	add_foreign(LAST_SLOT - 1);
	add_foreign(0);
	for (unsigned port = 1; port <= FAKE_NIC_SLOTS - 3; port++)
		assert_int_equal(steer(table, port, 1), 0);
	assert_int_equal(steer(table, 100, 1), -ENOSPC);
	assert_int_equal(steer(table, 1, 2), 0);
	forget(table, 2);
	assert_int_equal(steer(table, 100, 3), 0);
	assert_int_equal(queue_of(100), 3);
	ntuple_close(table);
	assert_int_equal(foreign_count(), 3);
	assert_int_equal(fake_nic_rule_count(), 3);
}

static void a_rule_that_replaced_ours_survives(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	for (unsigned port = 1; port <= 3; port++) {
		assert_int_equal(steer(table, port, 1), 0);
		add_foreign(slot_of(port));
	}
	forget(table, 1);
	assert_int_equal(steer(table, 2, 1), 0);
	assert_int_equal(queue_of(2), 1);
	ntuple_close(table);
	assert_int_equal(foreign_count(), 3);
	assert_int_equal(fake_nic_rule_count(), 3);
}

static void an_edited_rule_is_no_longer_ours(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	assert_int_equal(steer(table, 1, 1), 0);
	assert_int_equal(steer(table, 2, 1), 0);
	fake_nic->rules[slot_of(1)].ring_cookie = 2;
	fake_nic->rules[slot_of(2)].m_u.tcp_ip4_spec.ip4src = 0;
	assert_int_equal(steer(table, 1, 3), -EEXIST);
	ntuple_close(table);
	assert_int_equal(queue_of(1), 2);
	assert_int_equal(fake_nic->deletes, 0);
	assert_int_equal(fake_nic_record_count(), 0);
}

static void a_busy_driver_is_asked_again(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	assert_int_equal(steer(table, 1, 1), 0);
	assert_int_equal(steer(table, 2, 1), 0);
	fake_nic->insert_error = fake_nic->delete_error = EBUSY;
	assert_int_equal(steer(table, 1, 2), -EBUSY);
	forget(table, 2);
	assert_int_equal(steer(table, 3, 1), -EBUSY);
	assert_int_equal(steer(table, 3, 3), -EBUSY);
	assert_int_equal(steer(table, 4, 3), -EBUSY);
	forget(table, 4);
	ntuple_retry(table);
	assert_int_equal(queue_of(1), 1);

	fake_nic->insert_error = fake_nic->delete_error = 0;
	ntuple_retry(table);
	assert_int_equal(queue_of(1), 2);
	assert_int_equal(queue_of(3), 3);
	assert_int_equal(fake_nic_rule_count(), 2);

	fake_nic->calls = 0;
	ntuple_retry(table);
	assert_int_equal(fake_nic->calls, 0);
	ntuple_close(table);
}

static void an_insert_that_timed_out_is_not_leaked(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	fake_nic->insert_error = ETIMEDOUT;
	fake_nic->inserts_despite_error = true;
	assert_int_equal(steer(table, 1, 1), -ETIMEDOUT);
	ntuple_retry(table);
	assert_int_equal(fake_nic->inserts, 1);
	forget(table, 1);
	assert_int_equal(fake_nic_rule_count(), 0);
	ntuple_close(table);
}

static void what_closing_cannot_remove_the_next_start_does(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	assert_int_equal(steer(table, 1, 1), 0);
	fake_nic->delete_error = EBUSY;
	ntuple_close(table);
	table = open_table();
	assert_int_equal(queue_of(1), 1);
	fake_nic->delete_error = 0;
	ntuple_retry(table);
	assert_int_equal(queue_of(1), -1);
	ntuple_close(table);
	assert_int_equal(fake_nic_record_count(), 0);
}

static void steer_and_die_inside_an_insert(void)
{
	struct ntuple_table *table = open_table();

	for (unsigned port = 1; port <= 3; port++)
		assert_int_equal(steer(table, port, 1), 0);
	assert_int_equal(steer(table, 1, 2), 0);
	fake_nic->dies_after_insert = true;
	steer(table, 4, 1);
}

static void exactly_a_dead_daemons_rules_are_cleared(void **state)
{
	(void)state;
	add_foreign(1);
	run_until_killed(steer_and_die_inside_an_insert);
	assert_int_equal(fake_nic_rule_count(), 5);
	add_foreign(slot_of(2));

	/* A rule like ours, but for a flow that the daemon never had. */
	fake_nic->rules[slot_of(3)].h_u.tcp_ip4_spec.psrc = htons(33);

	struct ntuple_table *table = open_table();

	assert_int_equal(foreign_count(), 2);
	assert_int_equal(queue_of(33), 1);
	assert_int_equal(fake_nic_rule_count(), 3);
	ntuple_close(table);
	assert_int_equal(fake_nic_record_count(), 0);
}

static void a_live_daemons_rules_are_not_cleared(void **state)
{
	struct ntuple_table *table = open_table();

	(void)state;
	assert_int_equal(steer(table, 1, 1), 0);
	assert_null(ntuple_open_under(fake_nic->root, FAKE_NIC, false));
	assert_int_equal(queue_of(1), 1);
	assert_int_equal(fake_nic_record_count(), 1);
	ntuple_close(table);
}

static int setup_driver_that_picks_slots(void **state)
{
	fake_nic_setup(state);
	fake_nic->picks_slots = true;
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, fake_nic_setup, fake_nic_teardown)
#define TEST_BOTH_DRIVERS(name)                                                                    \
	TEST(name), ((struct CMUnitTest){#name " (the driver picks slots)", name,                  \
					 setup_driver_that_picks_slots, fake_nic_teardown, NULL})

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(ipv4_request_matches_the_four_tuple),
		TEST(ipv6_request_matches_the_four_tuple),
		TEST(without_filters_there_is_no_table),
		TEST(a_live_daemons_rules_are_not_cleared),
		TEST(what_closing_cannot_remove_the_next_start_does),
		TEST_BOTH_DRIVERS(a_rule_is_added_changed_and_removed),
		TEST_BOTH_DRIVERS(foreign_rules_survive_a_full_table),
		TEST_BOTH_DRIVERS(a_rule_that_replaced_ours_survives),
		TEST_BOTH_DRIVERS(an_edited_rule_is_no_longer_ours),
		TEST_BOTH_DRIVERS(a_busy_driver_is_asked_again),
		TEST_BOTH_DRIVERS(an_insert_that_timed_out_is_not_leaked),
		TEST_BOTH_DRIVERS(exactly_a_dead_daemons_rules_are_cleared),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
