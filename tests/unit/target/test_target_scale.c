/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What one host does must not walk what thousands of others have. Work is counted in the pages of
 * memory that it touches, which do not depend on time.
 */
#include "tests/unit/support/fake_transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CROWD 4000

/* The smallest objects here take 250 pages of 4 KiB for a crowd. */
#define MAX_GROWTH 150

static void clear_refs(const char *which)
{
	FILE *file = fopen("/proc/self/clear_refs", "we");

	assert_non_null(file);
	fputs(which, file);
	assert_int_equal(fclose(file), 0);
}

static void start_counting(void)
{
	clear_refs("1");
	clear_refs("4"); /* flushes the TLB, which would hide a page's next use */
}

/* Only anonymous pages count, since other processes touch those of files too. */
static unsigned long pages_touched(void)
{
	FILE *file = fopen("/proc/self/smaps", "re");
	unsigned long total = 0, referenced = 0;
	char line[512];

	assert_non_null(file);
	while (fgets(line, sizeof(line), file)) {
		if (strstr(line, "Referenced:") == line)
			referenced = strtoul(line + strlen("Referenced:"), NULL, 10);
		else if (strstr(line, "Anonymous:") == line)
			total += MIN(referenced, strtoul(line + strlen("Anonymous:"), NULL, 10));
	}
	fclose(file);
	return total * KIB / getpagesize();
}

static const char *name_of(unsigned number)
{
	static char name[64];

	snprintf(name, sizeof(name), "nqn.2014-08.com.example:%u", number);
	return name;
}

/* Repeats a step for a crowd, and compares an early one with the last. */
static void assert_does_not_grow(void (*step)(unsigned number))
{
	unsigned long pages[2] = {0};

	for (unsigned number = 0; number < CROWD; number++) {
		bool counts = number == CROWD / 4 || number == CROWD - 1;

		if (counts)
			start_counting();
		step(number);
		if (counts)
			pages[number == CROWD - 1] = pages_touched();
	}
	print_message("%lu pages, and then %lu\n", pages[0], pages[1]);
	assert_in_range(pages[1], 1, pages[0] + MAX_GROWTH);
}

static void connect_as(const char *nqn, unsigned host_id)
{
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, nqn);
	struct fake_queue *admin = fake_open_queue();

	memcpy(connect.data.hostid, &host_id, sizeof(host_id));
	assert_int_equal(fake_send_connect(admin, &connect)->status, 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	connect = fake_io_connect(admin, 1);
	memcpy(connect.data.hostid, &host_id, sizeof(host_id));
	assert_int_equal(fake_send_connect(fake_open_queue(), &connect)->status, 0);
}

static void connect_new_host(unsigned number)
{
	assert_int_equal(target_subsystem_allow_host(fake.subsystem, name_of(number), &fake.error),
			 0);
	connect_as(name_of(number), 1);
}

static void connecting_passes_no_other_host(void **state)
{
	(void)state;
	target_subsystem_allow_any_host(fake.subsystem, false);
	assert_does_not_grow(connect_new_host);
}

static void connect_with_new_identifier(unsigned number)
{
	connect_as(FAKE_HOST, 1 + number);
}

static void connecting_passes_no_other_controller_of_the_nqn(void **state)
{
	(void)state;
	assert_does_not_grow(connect_with_new_identifier);
}

static struct fake_queue *discovery;

static void read_entry(unsigned number)
{
	struct nvmf_disc_log_entry *entry =
		fake_fetch(discovery, log_sqe(NVME_LOG_LID_DISCOVER, (3 + number) * KIB, KIB), KIB);

	assert_string_equal(entry->subnqn, name_of(number));
}

static void a_piece_of_the_discovery_log_passes_no_other_entry(void **state)
{
	(void)state;
	for (unsigned number = 0; number < CROWD; number++)
		fake_add_subsystem((struct target_subsystem_options){
			.nqn = name_of(number), .allow_any_host = true, .max_namespaces = 1});
	discovery = fake_controller(NVME_DISC_SUBSYS_NAME, FAKE_HOST);
	for (unsigned number = 0; number < CROWD; number++) {
		bool counts = number && number % (CROWD / 4) == 0;

		if (counts)
			start_counting();
		read_entry(number);
		if (counts)
			assert_in_range(pages_touched(), 1, MAX_GROWTH);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(connecting_passes_no_other_host),
		TARGET_TEST(connecting_passes_no_other_controller_of_the_nqn),
		TARGET_TEST(a_piece_of_the_discovery_log_passes_no_other_entry),
	};

	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
