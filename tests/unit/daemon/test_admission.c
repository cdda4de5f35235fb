/* SPDX-License-Identifier: BSD-3-Clause */
/* The cap on RDMA connections that have not finished Connect. */
#include "daemon/steer/flows.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/resource.h>

#include <cmocka.h>

#define RDMA_CAP 1024

static struct flows flows;
static struct flow all[RDMA_CAP + 4];
static unsigned count;
static struct target_queue tcp = {.listen_address.transport = NVMF_TRTYPE_TCP};
static struct target_queue rdma = {.listen_address.transport = NVMF_TRTYPE_RDMA};

static void post_close(struct flow *flow, uint64_t linger)
{
	(void)flow;
	assert_int_equal(linger, 0);
}

static struct flow *add(struct target_queue *queue, uint64_t now)
{
	static const struct flow_operations operations = {.post_close = post_close};
	struct flow *flow = &all[count++];

	*flow = (struct flow){.operations = &operations, .queue = queue, .flows = &flows};
	list_init(&flow->moves);
	admission_add(&flows.admission, flow, now);
	return flow;
}

static int make_room(uint64_t now)
{
	return admission_make_room_for_rdma(&flows.admission, now, &(struct error){0});
}

static void start(rlim_t descriptors)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	limit.rlim_cur = descriptors;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	admission_init(&flows.admission);
	count = 0;
}

static void the_oldest_gives_way_once_it_has_had_its_second(void **state)
{
	(void)state;
	start(2048);

	struct flow *over_tcp = add(&tcp, 0);

	for (unsigned i = 0; i < RDMA_CAP; i++) {
		assert_int_equal(make_room(0), 0);
		add(&rdma, 0);
	}
	assert_int_equal(make_room(SECOND - 1), -EBUSY);
	assert_true(admission_make_room(&flows.admission, 0) > 1);

	admission_note_connected(&flows.admission, &all[1]);
	assert_int_equal(make_room(0), 0);
	add(&rdma, 0);

	assert_int_equal(make_room(SECOND), 0);
	assert_true(all[2].is_evicted && all[2].control_op == FLOW_OP_CLOSE);
	assert_false(over_tcp->is_evicted || all[1].is_evicted || all[3].is_evicted);
	admission_remove(&flows.admission, &all[2]);
	assert_int_equal(make_room(0), 0);
}

static void both_transports_share_the_room_for_connections(void **state)
{
	(void)state;
	start(512);
	for (uint64_t now = 0; make_room(now) == 0; now++)
		add(now % 2 ? &tcp : &rdma, now);
	assert_int_equal(count, 192);
	assert_int_equal(admission_make_room(&flows.admission, 2 * SECOND), 1);
	assert_true(all[0].is_evicted && !all[1].is_evicted);
	assert_int_equal(make_room(2 * SECOND), 0);
	assert_true(all[1].is_evicted && !all[2].is_evicted);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_oldest_gives_way_once_it_has_had_its_second),
		cmocka_unit_test(both_transports_share_the_room_for_connections),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
