/* SPDX-License-Identifier: BSD-3-Clause */
/* What an NSID means to a host, across restarts and live changes. */
#include "nvme/target/core/namespace_state.h"
#include "tests/unit/support/fake_store.h"

#include <stdio.h>

#define INACTIVE GENERIC_ERROR(NVME_SC_INVALID_FIELD)
#define TICK (TARGET_TICK_MS * MILLISECOND)

struct host {
	struct fake_queue *admin, *io;
};

static struct host connect_as(const char *nqn)
{
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, nqn);

	return (struct host){admin, fake_io_queue(admin, 1)};
}

static struct host connect_from(const char *address)
{
	fake.peer = fake_address(address, 50000);
	return connect_as(FAKE_HOST);
}

/* A read, since a write may also wait for the host's other controllers. */
static nvme_status_t read_status(struct host host, uint32_t nsid)
{
	return fake_status(host.io, block_sqe(nvme_cmd_read, nsid, 0, 1), FAKE_BLOCK_SIZE);
}

static uint64_t identified_size(struct host host, uint32_t nsid)
{
	struct fake_request *command =
		fake_submit(host.admin, identify_sqe(NVME_IDENTIFY_CNS_NS, nsid), NULL, 4096);

	fake_settle();
	assert_int_equal(command->status, 0);
	return ((struct nvme_id_ns *)command->request.data)->nsze;
}

static void shut_down(struct host host)
{
	fake_set_cc(host.admin, FAKE_CC_SHUTDOWN);
	fake_settle();
	fake_lose_queue(host.admin);
	fake_settle();
}

static void rescan_twice(struct host host, const char *first, const char *second)
{
	assert_string_equal(fake_scan(host.admin), first);
	assert_string_equal(fake_scan(host.admin), second);
}

static void an_automatic_nsid_stays_with_its_data(void **state)
{
	(void)state;
	struct bdev *one = fake_open_lasting_disk(), *two = fake_open_lasting_disk();

	assert_int_equal(fake_export(one, 0), 1);
	assert_int_equal(fake_export(two, 0), 2);
	fake_restart();
	assert_int_equal(fake_export(two, 0), 2);
	assert_int_equal(fake_export(one, 0), 1);
	fake_unexport(1);
	assert_int_equal(fake_export(one, 7), 7);
	fake_restart();
	assert_int_equal(fake_export(one, 0), 7);
}

static void a_ram_disk_keeps_its_nsid_by_name_across_a_restart_only(void **state)
{
	(void)state;
	struct bdev *disks[] = {fake_open_disk(), fake_open_disk(), fake_open_disk()};

	for (size_t i = 0; i < ARRAY_SIZE(disks); i++) {
		bdev_set_remove(fake.bdevs, disks[i]);
		snprintf(disks[i]->name, sizeof(disks[i]->name), "Malloc0");
	}
	fake_export(disks[0], 3);
	fake_scan(connect_as(FAKE_HOST).admin);
	fake_restart();
	assert_int_equal(fake_export(disks[1], 0), 3);
	rescan_twice(connect_as(FAKE_HOST), "", "3");
	fake_unexport(3);
	assert_int_equal(fake_export(disks[2], 0), 1);
	fake_unexport(1);
	for (size_t i = 0; i < ARRAY_SIZE(disks); i++)
		bdev_close(disks[i]);
}

static void an_nsid_is_reused_when_no_host_may_come_back_or_no_other_is_free(void **state)
{
	(void)state;
	fake.subsystem = fake_add_subsystem((struct target_subsystem_options){
		.nqn = "small", .allow_any_host = true, .max_namespaces = 2});

	struct fake_queue *admin = fake_controller("small", FAKE_HOST);

	assert_int_equal(fake_add_disk(fake.subsystem, 0), 1);
	fake_unexport(1);
	assert_int_equal(fake_add_disk(fake.subsystem, 0), 2);
	assert_int_equal(fake_add_disk(fake.subsystem, 0), 1);
	assert_string_equal(fake_list(admin), "2");
	fake_unexport(1);
	fake_unexport(2);
	fake_set_cc(admin, FAKE_CC_SHUTDOWN);
	assert_int_equal(fake_add_disk(fake.subsystem, 0), 1);
}

static void other_data_is_inactive_until_a_list_an_event_and_an_identify(void **state)
{
	(void)state;
	struct bdev *stays = fake_open_lasting_disk();

	fake_export(fake_open_lasting_disk(), 1);
	fake_export(stays, 2);
	fake_scan(connect_as(FAKE_HOST).admin);
	fake_crash();
	fake_export(fake_open_lasting_disk(), 1);
	fake_export(stays, 2);

	struct host host = connect_as(FAKE_HOST), newcomer = connect_as(FAKE_OTHER_HOST);

	assert_int_equal(fake_write_block(newcomer.io, 1, 0, 5)->status, 0);
	assert_int_equal(fake_write_block(host.io, 2, 0, 9)->status, 0);
	assert_int_equal(fake_write_block(host.io, 1, 0, 9)->status, INACTIVE);
	assert_int_equal(identified_size(host, 1), 0);

	/* With no request outstanding, the host has yet to be told. */
	assert_string_equal(fake_list(host.admin), "2");
	assert_string_equal(fake_list(host.admin), "2");
	assert_int_equal(fake_request_event(host.admin)->status, 0);
	assert_int_equal(identified_size(host, 1), 0);
	assert_string_equal(fake_list(host.admin), "1 2");
	assert_int_equal(fake_write_block(host.io, 1, 0, 9)->status, INACTIVE);
	assert_int_equal(identified_size(host, 1), FAKE_BLOCKS);
	assert_int_equal(fake_read_block(host.io, 1, 0), 5);
	assert_int_equal(namespace_flags(fake.subsystem->namespaces[0]), 0);
}

static void an_event_that_came_before_the_list_does_not_count(void **state)
{
	(void)state;
	fake_add_disk(fake.subsystem, 1);

	struct host host = connect_as(FAKE_HOST);
	struct fake_request *event = fake_request_event(host.admin);

	fake_unexport(1);
	fake_add_disk(fake.subsystem, 1);
	assert_int_equal(event->status, 0);
	assert_int_equal(fake_write_block(host.io, 1, 0, 9)->status, INACTIVE);
	event = fake_request_event(host.admin);
	assert_string_equal(fake_scan(host.admin), "");
	assert_int_equal(event->status, 0);
	assert_int_equal(read_status(host, 1), INACTIVE);
	assert_string_equal(fake_scan(host.admin), "1");
	assert_int_equal(fake_read_block(host.io, 1, 0), 0);
}

static void the_old_data_may_return_and_the_new_is_remembered(void **state)
{
	(void)state;
	struct bdev *old = fake_open_lasting_disk(), *new = fake_open_lasting_disk();

	fake_export(old, 1);
	fake_scan(connect_as(FAKE_HOST).admin);
	fake_crash();
	fake_export(new, 1);
	assert_int_equal(read_status(connect_as(FAKE_HOST), 1), INACTIVE);
	fake_restart();
	fake_export(old, 1);
	assert_int_equal(read_status(connect_as(FAKE_HOST), 1), 0);
	fake_restart();
	fake_export(new, 1);
	rescan_twice(connect_as(FAKE_HOST), "", "1");
	fake_crash();
	fake_export(new, 1);
	assert_int_equal(read_status(connect_as(FAKE_HOST), 1), 0);
	assert_string_equal(target_find_host_of_device(fake.target, new->uuid), FAKE_HOST);
	assert_null(target_find_host_of_device(fake.target, old->uuid));
}

static void only_a_shutdown_makes_the_target_forget(void **state)
{
	(void)state;
	fake_export(fake_open_lasting_disk(), 1);
	shut_down(connect_as(FAKE_HOST));
	fake_set_cc(connect_as(FAKE_OTHER_HOST).admin, 0);
	fake_restart();
	fake_export(fake_open_lasting_disk(), 1);
	assert_int_equal(read_status(connect_as(FAKE_HOST), 1), 0);
	assert_int_equal(read_status(connect_as(FAKE_OTHER_HOST), 1), INACTIVE);
}

static void each_path_of_a_host_must_rescan_for_itself(void **state)
{
	(void)state;
	fake_export(fake_open_lasting_disk(), 1);
	connect_from("192.0.2.10");
	connect_from("192.0.2.11");
	fake_restart();
	fake_export(fake_open_lasting_disk(), 1);

	/* An address that has changed is still that host. */
	struct host moved = connect_from("192.0.2.12");

	assert_int_equal(read_status(moved, 1), INACTIVE);
	shut_down(moved);
	assert_int_equal(read_status(connect_from("192.0.2.12"), 1), 0);

	struct host first = connect_from("192.0.2.10");

	rescan_twice(first, "", "1");
	shut_down(first);
	assert_int_equal(read_status(connect_from("192.0.2.11"), 1), INACTIVE);
}

static void export_ram_disk_with_a_given_uuid(void)
{
	static const uuid_t uuid = {7};
	struct bdev *disk = fake_open_disk();
	const struct target_namespace_options options = {
		.bdev = disk, .nsid = 1, .uuid = uuid, .nguid = uuid};

	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error), 1);
}

static void a_ram_disk_with_its_old_uuid_waits_for_every_path(void **state)
{
	(void)state;
	export_ram_disk_with_a_given_uuid();
	connect_from("192.0.2.10");
	connect_from("192.0.2.11");
	fake_restart();
	export_ram_disk_with_a_given_uuid();

	struct host first = connect_from("192.0.2.10"), second = connect_from("192.0.2.11");

	rescan_twice(first, "", "");

	struct fake_request *event = fake_request_event(first.admin);

	fake_pass_time(TICK);
	assert_int_equal(event->status, STILL_RUNNING);
	rescan_twice(second, "", "1");
	fake_pass_time(TICK);
	assert_int_equal(event->status, 0);
	assert_string_equal(fake_scan(first.admin), "1");

	/* The second path never returns. */
	fake_restart();
	export_ram_disk_with_a_given_uuid();
	rescan_twice(connect_from("192.0.2.10"), "", "");
	first = connect_from("192.0.2.10");
	fake_pass_time(599 * SECOND);
	assert_int_equal(read_status(first, 1), INACTIVE);
	fake_pass_time(2 * SECOND);
	assert_int_equal(read_status(first, 1), 0);
}

static struct fake_request *start_identify(struct host host)
{
	struct fake_request *command =
		fake_submit(host.admin, identify_sqe(NVME_IDENTIFY_CNS_NS, 1), NULL, 4096);

	fake_settle();
	return command;
}

static void identify_waits_for_the_store_but_not_for_ever(void **state)
{
	(void)state;
	fake_export(fake_open_lasting_disk(), 1);
	fake_store.is_stuck = true;

	struct fake_request *first = start_identify(connect_as("first"));
	struct fake_request *second = start_identify(connect_as("second"));
	struct host leaves = connect_as("third");
	struct fake_request *third = start_identify(leaves);

	fake_lose_queue(leaves.admin);
	assert_int_equal(third->status, NVME_SC_ABORT_QUEUE);
	assert_int_equal(first->status, STILL_RUNNING);
	fake_store_commit();
	assert_int_equal(first->status, 0);
	fake_pass_time(29 * SECOND);
	assert_int_equal(second->status, STILL_RUNNING);
	fake_pass_time(3 * SECOND);
	assert_int_equal(second->status, NVME_SC_INTERNAL);
}

static void a_host_gets_no_disk_that_a_restart_would_not_know_it_has(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();

	fake_export(disk, 1);
	fake_scan(connect_as(FAKE_OTHER_HOST).admin);
	fake_crash();
	fake_export(disk, 1);
	fake_store.fails = true;

	struct host host = connect_as(FAKE_HOST);
	struct fake_request *event = fake_request_event(host.admin);

	assert_int_equal(start_identify(connect_as(FAKE_OTHER_HOST))->status, 0);
	assert_string_equal(fake_list(host.admin), "1");
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(start_identify(host)->status, NVME_SC_INTERNAL);
		fake_pass_time(3 * SECOND);
		fake_settle();
	}
	assert_int_equal(event->status, STILL_RUNNING);
	fake_store.fails = false;
	for (unsigned i = 0; i < 3; i++) {
		fake_pass_time(SECOND);
		fake_settle();
	}
	assert_int_equal(event->status, 0);
	assert_int_equal(start_identify(host)->status, 0);
	fake_crash();
	fake_export(fake_open_lasting_disk(), 1);
	assert_int_equal(read_status(connect_as(FAKE_HOST), 1), INACTIVE);
}

static void hosts_that_never_return_are_bounded(void **state)
{
	(void)state;
	const unsigned limit = 4096;
	char nqn[32];

	fake_export(fake_open_lasting_disk(), 1);
	for (unsigned i = 0; i < limit + 2; i++) {
		snprintf(nqn, sizeof(nqn), "host%u", i);
		fake_lose_queue(fake_controller(FAKE_SUBSYSTEM, nqn));
		fake_settle();
	}
	fake_restart();
	assert_int_equal(json_object_object_length(fake_store.durable), limit + 2);
	fake_export(fake_open_lasting_disk(), 1);
	assert_int_equal(read_status(connect_as("host2"), 1), INACTIVE);
	assert_int_equal(read_status(connect_as("host1"), 1), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		STORE_TEST(an_automatic_nsid_stays_with_its_data),
		STORE_TEST(a_ram_disk_keeps_its_nsid_by_name_across_a_restart_only),
		STORE_TEST(an_nsid_is_reused_when_no_host_may_come_back_or_no_other_is_free),
		STORE_TEST(other_data_is_inactive_until_a_list_an_event_and_an_identify),
		STORE_TEST(an_event_that_came_before_the_list_does_not_count),
		STORE_TEST(the_old_data_may_return_and_the_new_is_remembered),
		STORE_TEST(only_a_shutdown_makes_the_target_forget),
		STORE_TEST(each_path_of_a_host_must_rescan_for_itself),
		STORE_TEST(a_ram_disk_with_its_old_uuid_waits_for_every_path),
		STORE_TEST(identify_waits_for_the_store_but_not_for_ever),
		STORE_TEST(a_host_gets_no_disk_that_a_restart_would_not_know_it_has),
		STORE_TEST(hosts_that_never_return_are_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
