/* SPDX-License-Identifier: BSD-3-Clause */
/* Namespaces whose device is missing, and its return. */
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "nvme/target/access.h"
#include "nvme/target/core/namespace_state.h"
#include "tests/unit/support/fake_store.h"

#include <errno.h>

#define INACCESSIBLE NVME_STATUS(NVME_SCT_PATH, NVME_SC_ANA_INACCESSIBLE)
#define RECORDED_BLOCKS 1000

static struct bdev *add_pending(const struct bdev *missing, bool is_masked)
{
	struct bdev_options recorded = {
		.name = "pending", .block_count = RECORDED_BLOCKS, .block_size = FAKE_BLOCK_SIZE};

	uuid_copy(recorded.uuid, missing->uuid);

	const struct target_namespace_options options = {
		.bdev = bdev_open_placeholder(&bdev_aio_kind, &recorded, missing->nguid, NULL,
					      &fake.error),
		.nsid = 2,
		.is_pending = true,
		.is_masked = is_masked,
	};

	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error), 2);
	return options.bdev;
}

static void revive(struct bdev *placeholder, struct bdev *disk)
{
	assert_int_equal(target_revive_namespace(fake.target, placeholder, disk, &fake.error), 0);
	bdev_close(placeholder);
}

static const struct nvme_id_ns *identify(struct fake_queue *admin)
{
	fake_scan(admin);
	return fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_NS, 2), 4096);
}

static void a_pending_namespace_is_inaccessible_in_a_group_of_its_own(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();

	fake.subsystem = fake_add_subsystem((struct target_subsystem_options){
		.nqn = "ana", .allow_any_host = true, .has_default_ana_group = true});
	fake_add_disk(fake.subsystem, 1);

	struct bdev *placeholder = add_pending(disk, false);
	struct fake_queue *admin = fake_controller("ana", FAKE_HOST), *io = fake_io_queue(admin, 1);
	const struct nvme_id_ns *id = identify(admin);
	const struct nvme_id_ctrl *controller =
		fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0), 4096);
	const struct nvme_ana_log *log = fake_fetch(admin, log_sqe(NVME_LOG_LID_ANA, 0, 256), 256);
	struct nvme_ana_group_desc second;

	memcpy(&second, &log->descs->nsids[1], sizeof(second));
	assert_string_equal(fake_list(admin), "1 2");
	assert_int_equal(id->nsze, RECORDED_BLOCKS);
	assert_memory_equal(id->nguid, disk->nguid, sizeof(id->nguid));
	assert_int_equal(log->ngrps, 2);
	assert_int_equal(log->descs->state, NVME_ANA_STATE_OPTIMIZED);
	assert_int_equal(second.state, NVME_ANA_STATE_INACCESSIBLE);
	assert_int_equal(second.grpid, id->anagrpid);
	assert_true(second.grpid <= controller->anagrpmax);
	assert_int_equal(fake_write_block(io, 2, 0, 1)->status, INACCESSIBLE);
	assert_int_equal(fake_write_block(io, 1, 0, 1)->status, 0);
	assert_int_equal(fake_status(io, SQE(.opcode = nvme_cmd_flush, .nsid = NVME_NSID_ALL), 0),
			 INACCESSIBLE);

	struct fake_queue *leaving = fake_controller("ana", FAKE_OTHER_HOST);

	fake_set_cc(leaving, FAKE_CC_SHUTDOWN);
	fake_settle();
	assert_int_equal(NVME_CSTS_SHST(fake_csts(leaving)), NVME_CSTS_SHST_CMPLT);

	struct fake_request *events[] = {fake_request_event(admin), fake_request_event(admin)};

	assert_int_equal(
		target_revive_namespace(fake.target, placeholder, fake_open_disk(), &fake.error),
		-EINVAL);
	assert_int_equal(events[0]->status, STILL_RUNNING);
	revive(placeholder, disk);
	assert_int_equal(events[0]->request.cqe.result >> 16, NVME_LOG_LID_ANA);
	assert_int_equal(events[1]->request.cqe.result >> 16, NVME_LOG_LID_CHANGED_NS);
	assert_int_equal(fake_write_block(io, 2, FAKE_BLOCKS - 1, 3)->status, 0);
	id = identify(admin);
	assert_int_equal(id->anagrpid, 1);
	assert_int_equal(id->nsze, FAKE_BLOCKS);
	assert_int_equal(target_revive_namespace(fake.target, disk, disk, &fake.error), -ENOENT);
	fake_unexport(2);
	assert_null(disk->claim);
}

static void change_done(struct access_change *change)
{
	(void)change;
}

static void without_ana_the_hosts_that_would_see_it_are_told_to_try_again(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	struct access_change change = {.done = change_done};

	fake_export(disk, 2);
	fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	fake_restart();

	struct bdev *placeholder = add_pending(disk, true);

	target_namespace_show_to_host(fake.subsystem, 2, FAKE_HOST, true, &change, &fake.error);
	assert_int_equal(fake_send_connect(fake_open_queue(), &connect)->status,
			 SPECIFIC_RETRY(NVME_SC_CONNECT_CTRL_BUSY));
	assert_string_equal(fake_list(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST)), "");
	revive(placeholder, disk);
	assert_int_equal(
		fake_write_block(fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1), 2, 0,
				 1)
			->status,
		0);
}

static void so_are_those_that_would_ignore_a_log_too_large_to_read(void **state)
{
	(void)state;
	struct fake_connect connect = fake_admin_connect("large", FAKE_HOST);

	fake.subsystem =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "large",
								     .allow_any_host = true,
								     .reports_ana = true,
								     .max_namespaces = 65536});

	struct bdev *disk = fake_open_lasting_disk(), *placeholder = add_pending(disk, false);

	assert_int_equal(fake_send_connect(fake_open_queue(), &connect)->status,
			 SPECIFIC_RETRY(NVME_SC_CONNECT_CTRL_BUSY));
	revive(placeholder, disk);
	fake_controller("large", FAKE_HOST);
}

static nvme_status_t connect_io_queue(struct fake_queue *admin)
{
	struct fake_connect connect = fake_io_connect(admin, 1);

	return fake_send_connect(fake_open_queue(), &connect)->status;
}

static void so_is_one_that_comes_back_and_does_not_read_the_log(void **state)
{
	(void)state;
	const struct target_subsystem_options options = {
		.nqn = "ana", .allow_any_host = true, .reports_ana = true};
	struct bdev *disk = fake_open_lasting_disk();

	fake.subsystem = fake_add_subsystem(options);
	fake_export(disk, 2);
	fake_controller("ana", FAKE_HOST);
	fake_restart();
	fake.subsystem = fake_add_subsystem(options);

	struct bdev *placeholder = add_pending(disk, false);
	struct fake_queue *plain = fake_controller("ana", FAKE_HOST);
	struct fake_queue *multipath = fake_controller("ana", FAKE_HOST);

	fake_fetch(multipath, log_sqe(NVME_LOG_LID_ANA, 0, 256), 256);
	assert_int_equal(connect_io_queue(multipath), 0);
	assert_int_equal(connect_io_queue(fake_controller("ana", FAKE_OTHER_HOST)), 0);
	assert_int_equal(connect_io_queue(plain), SPECIFIC_RETRY(NVME_SC_CONNECT_CTRL_BUSY));
	revive(placeholder, disk);
	assert_int_equal(connect_io_queue(plain), 0);
}

static void a_revived_namespace_costs_io_nothing(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();
	struct fake_queue *io = fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
	struct bdev *placeholder = add_pending(disk, false);

	assert_int_equal(fake_write_block(io, 2, 0, 1)->status, INACCESSIBLE);
	revive(placeholder, disk);
	assert_int_equal(namespace_flags(fake.subsystem->namespaces[1]), 0);
	assert_int_equal(fake_write_block(io, 2, 0, 1)->status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		STORE_TEST(a_pending_namespace_is_inaccessible_in_a_group_of_its_own),
		STORE_TEST(without_ana_the_hosts_that_would_see_it_are_told_to_try_again),
		STORE_TEST(so_are_those_that_would_ignore_a_log_too_large_to_read),
		STORE_TEST(so_is_one_that_comes_back_and_does_not_read_the_log),
		STORE_TEST(a_revived_namespace_costs_io_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
