/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/visit.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define WORKERS 3

static struct mailbox home, mailboxes[WORKERS];
static struct mailbox *const workers[WORKERS] = {&mailboxes[0], &mailboxes[1], &mailboxes[2]};
static char trace[16];

static int set_up(void **state)
{
	int result = mailbox_init(&home);

	(void)state;
	for (unsigned i = 0; i < WORKERS; i++)
		result |= mailbox_init(&mailboxes[i]);
	memset(trace, 0, sizeof(trace));
	return result;
}

static int tear_down(void **state)
{
	(void)state;
	mailbox_destroy(&home);
	for (unsigned i = 0; i < WORKERS; i++)
		mailbox_destroy(&mailboxes[i]);
	return 0;
}

static void deliver_all(void)
{
	unsigned count;

	do {
		count = mailbox_deliver(&home);
		for (unsigned i = WORKERS; i-- > 0;)
			count += mailbox_deliver(&mailboxes[i]);
	} while (count);
}

static void stay(struct worker_visit *visit)
{
	trace[strlen(trace)] = (char)('0' + visit->worker);
}

static void pass(struct worker_visit *visit)
{
	stay(visit);
	worker_visit_continue(visit);
}

static void note_done(struct worker_visit *visit)
{
	(void)visit;
	trace[strlen(trace)] = '.';
}

static void visits_each_worker_in_order_and_completes_once(void **state)
{
	struct worker_visit visit = {workers, WORKERS, &home, note_done, .run = pass};

	(void)state;
	worker_visit_start(&visit);
	assert_string_equal(trace, "");
	deliver_all();
	assert_string_equal(trace, "012.");
	worker_visit_start(&visit);
	deliver_all();
	assert_string_equal(trace, "012.012.");
}

static void stays_on_a_worker_until_it_is_sent_on(void **state)
{
	struct worker_visit visit = {workers, WORKERS, &home, note_done, .run = stay};

	(void)state;
	worker_visit_start(&visit);
	deliver_all();
	assert_string_equal(trace, "0");
	worker_visit_repeat(&visit);
	deliver_all();
	assert_string_equal(trace, "00");
	visit.run = pass;
	worker_visit_continue(&visit);
	deliver_all();
	assert_string_equal(trace, "0012.");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(visits_each_worker_in_order_and_completes_once,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(stays_on_a_worker_until_it_is_sent_on, set_up,
						tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
