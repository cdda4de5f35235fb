/* SPDX-License-Identifier: BSD-3-Clause */
/* The totals of namespaces and hosts. */
#include "nvme/target/core/statistics.h"
#include "tests/unit/support/fake_transport.h"

#include <stdio.h>

struct search {
	const char *nqn;
	bool found;
	unsigned io_queues;
	struct io_totals totals;
};

static void match_host(void *context, const char *nqn, unsigned io_queues,
		       const struct io_totals *totals)
{
	struct search *search = context;

	if (strcmp(nqn, search->nqn) == 0)
		*search = (struct search){search->nqn, true, io_queues, *totals};
}

static struct search find_host(const char *nqn)
{
	struct search search = {.nqn = nqn};

	target_visit_host_totals(fake.target, match_host, &search);
	return search;
}

static struct io_kind_totals namespace_totals(uint32_t nsid, enum io_kind kind)
{
	struct io_totals totals;

	target_namespace_totals(target_subsystem_next_namespace(fake.subsystem, nsid - 1), &totals);
	return totals.kinds[kind];
}

static void leave(struct fake_queue *admin)
{
	fake_lose_queue(admin);
	fake_settle();
}

static void workers_hosts_and_namespaces_are_summed_apart(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *first = fake_io_queue(admin, 1), *second = fake_io_queue(admin, 2);
	struct fake_queue *other =
		fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST), 1);

	fake_add_disk(fake.subsystem, 2);
	fake_write_block(first, 1, 0, 1);
	fake_write_block(second, 1, 1, 1);
	fake_write_block(second, 2, 0, 1);
	fake_write_block(other, 1, 2, 1);
	fake_write_block(other, 1, FAKE_BLOCKS, 1);
	fake_write_block(other, 3, 0, 1);
	fake_result(first, SQE(.opcode = nvme_cmd_flush, .nsid = NVME_NSID_ALL));

	assert_int_equal(namespace_totals(1, IO_WRITE).commands, 3);
	assert_int_equal(namespace_totals(1, IO_WRITE).bytes, 3 * FAKE_BLOCK_SIZE);
	assert_int_equal(namespace_totals(1, IO_WRITE).errors, 1);
	assert_int_equal(namespace_totals(2, IO_WRITE).commands, 1);
	assert_int_equal(namespace_totals(2, IO_FLUSH).commands, 0);
	assert_int_equal(find_host(FAKE_HOST).totals.kinds[IO_WRITE].commands, 3);
	assert_int_equal(find_host(FAKE_HOST).totals.kinds[IO_FLUSH].commands, 1);
	assert_int_equal(find_host(FAKE_OTHER_HOST).totals.kinds[IO_WRITE].commands, 1);
	assert_int_equal(find_host(FAKE_OTHER_HOST).totals.kinds[IO_WRITE].errors, 2);
}

static void read_admitted_at(struct fake_queue *io, uint64_t admitted_at)
{
	struct fake_request *read =
		fake_prepare(io, block_sqe(nvme_cmd_read, 1, 0, 1), NULL, FAKE_BLOCK_SIZE);

	read->request.admitted_at = admitted_at;
	target_request_execute(&read->request);
	assert_int_equal(read->status, 0);
}

static void a_bucket_includes_its_end(void **state)
{
	(void)state;
	const uint64_t ages[] = {0, IO_FIRST_BUCKET_END, IO_FIRST_BUCKET_END + 1,
				 4 * IO_FIRST_BUCKET_END, 3 * SECOND};
	struct fake_queue *io = fake_io_queue(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
	uint64_t total = 0;

	/* Within one pass the coarse clock stands still, and a command from time 0 reveals it. */
	read_admitted_at(io, 0);

	uint64_t now = namespace_totals(1, IO_READ).longest_time;

	for (size_t i = 0; i < ARRAY_SIZE(ages); i++) {
		read_admitted_at(io, now - ages[i]);
		total += ages[i];
	}

	struct io_kind_totals reads = namespace_totals(1, IO_READ);
	const uint64_t expected[IO_LATENCY_BUCKETS] = {2, 1, 1, [IO_LATENCY_BUCKETS - 1] = 2};

	assert_memory_equal(reads.latency_buckets, expected, sizeof(expected));
	assert_int_equal(reads.total_time, now + total);
	assert_int_equal(reads.shortest_time, 0);
}

static const char *numbered_host(unsigned number)
{
	static char nqn[64];

	snprintf(nqn, sizeof(nqn), "nqn.2014-08.com.example:%u", number);
	return nqn;
}

static struct fake_queue *join_and_write(const char *nqn)
{
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, nqn);

	fake_write_block(fake_io_queue(admin, 1), 1, 0, 1);
	return admin;
}

static void a_host_is_remembered_until_its_place_is_needed(void **state)
{
	(void)state;
	leave(join_and_write(FAKE_OTHER_HOST));
	leave(join_and_write(FAKE_HOST));
	leave(join_and_write(FAKE_OTHER_HOST));
	assert_int_equal(find_host(FAKE_OTHER_HOST).io_queues, 0);
	assert_int_equal(find_host(FAKE_OTHER_HOST).totals.kinds[IO_WRITE].commands, 2);

	for (unsigned i = 1; i < TARGET_MAX_COUNTED_HOSTS; i++)
		join_and_write(numbered_host(i));
	assert_false(find_host(FAKE_HOST).found);
	assert_true(find_host(FAKE_OTHER_HOST).found);

	for (unsigned i = 0; i < 3; i++)
		join_and_write(numbered_host(TARGET_MAX_COUNTED_HOSTS + i));
	assert_int_equal(target_count_hosts(fake.target), TARGET_MAX_COUNTED_HOSTS + 1);
	assert_int_equal(find_host("").totals.kinds[IO_WRITE].commands, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(workers_hosts_and_namespaces_are_summed_apart),
		TARGET_TEST(a_bucket_includes_its_end),
		TARGET_TEST(a_host_is_remembered_until_its_place_is_needed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
