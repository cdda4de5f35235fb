/* SPDX-License-Identifier: BSD-3-Clause */
/* Configuring subsystems, namespaces, hosts and listeners. */
#include "tests/unit/support/fake_transport.h"

#include <errno.h>
#include <stdio.h>

static void assert_error(int result, int code, const char *words)
{
	assert_int_equal(result, code);
	assert_int_equal(fake.error.code, code);
	if (!strstr(fake.error.text, words))
		fail_msg("'%s' is not in '%s'", words, fake.error.text);
}

static int add_namespace(struct target_subsystem *subsystem,
			 struct target_namespace_options options)
{
	return target_subsystem_add_namespace(subsystem, &options, &fake.error);
}

static void bad_subsystems_are_refused_with_the_cause(void **state)
{
	(void)state;
	char long_nqn[225] = "";
	const struct {
		struct target_subsystem_options options;
		const char *words;
	} cases[] = {
		{{.nqn = ""}, "is empty"},
		{{.nqn = memset(long_nqn, 'a', 224)}, "224 bytes"},
		{{.nqn = "a\nb"}, "'a\\x0ab' has a control character"},
		{{.nqn = "\xc3"}, "invalid UTF-8"},
		{{.nqn = "a", .serial_number = "123456789012345678901"}, "use 1 to 20"},
		{{.nqn = "a", .model_number = "caf\xc3\xa9"}, "ASCII at byte 4"},
		{{.nqn = "a", .max_namespaces = TARGET_MAX_NAMESPACES + 1}, "max_namespaces"},
		{{.nqn = "a", .min_cntlid = 9, .max_cntlid = 8}, "9 to 8"},
		{{.nqn = "a", .max_cntlid = 0xfff0}, "max_cntlid"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_null(target_add_subsystem(fake.target, &cases[i].options, &fake.error));
		assert_error(fake.error.code, -EINVAL, cases[i].words);
	}
	assert_null(target_find_subsystem(fake.target, "a"));
	assert_null(target_add_subsystem(fake.target,
					 &(struct target_subsystem_options){.nqn = FAKE_SUBSYSTEM},
					 &fake.error));
	assert_error(fake.error.code, -EEXIST, FAKE_SUBSYSTEM);
	fake_add_subsystem((struct target_subsystem_options){.nqn = long_nqn + 1});
	fake_add_subsystem((struct target_subsystem_options){.nqn = "caf\xc3\xa9"});
}

static void the_default_serial_number_lasts_and_depends_on_the_nqn(void **state)
{
	(void)state;
	struct target *restarted = target_create(&fake.control_mailbox, 1, &fake.error);
	struct target_subsystem *again = target_add_subsystem(
		restarted, &(struct target_subsystem_options){.nqn = FAKE_SUBSYSTEM}, &fake.error);
	struct target_subsystem *other =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "b"});

	assert_string_equal(again->serial_number, fake.subsystem->serial_number);
	assert_string_not_equal(other->serial_number, fake.subsystem->serial_number);
	target_destroy(restarted);
}

static void nsids_are_the_lowest_free_and_bounded(void **state)
{
	(void)state;
	struct target_subsystem *small = fake_add_subsystem(
		(struct target_subsystem_options){.nqn = "a", .max_namespaces = 3});
	struct bdev *claimed = target_subsystem_next_namespace(fake.subsystem, 0)->bdev;

	assert_int_equal(fake_add_disk(small, 2), 2);
	assert_error(fake_add_disk(small, 2), -EEXIST, "NSID 2 is taken");
	assert_error(fake_add_disk(small, 4), -EINVAL, "use 1 to 3");
	assert_error(add_namespace(small, (struct target_namespace_options){.bdev = claimed}),
		     -EBUSY, claimed->name);
	assert_int_equal(fake_add_disk(small, 0), 1);
	assert_int_equal(fake_add_disk(small, 0), 3);
	assert_error(fake_add_disk(small, 0), -ENOSPC, "full");
	assert_error(fake_add_disk(target_find_subsystem(fake.target, NVME_DISC_SUBSYS_NAME), 0),
		     -EINVAL, "discovery");
	assert_null(target_subsystem_next_namespace(small, NVME_NSID_ALL));
}

static void identifiers_are_unique_across_subsystems_unless_zero(void **state)
{
	(void)state;
	static const uint8_t zero[16], one[16] = {1}, two[16] = {2};
	struct target_subsystem *other =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "b"});
	struct target_namespace_options options = {
		.bdev = fake_open_disk(), .nsid = 2, .uuid = one, .nguid = one, .eui64 = one};

	assert_int_equal(add_namespace(fake.subsystem, options), 2);
	options.bdev = fake_open_disk();
	assert_error(add_namespace(other, options), -EEXIST, "same EUI64");
	options.eui64 = two;
	assert_error(add_namespace(other, options), -EEXIST, "same NGUID");
	options.nguid = zero;
	assert_error(add_namespace(other, options), -EEXIST, "same UUID");
	options.uuid = two;
	assert_int_equal(add_namespace(other, options), 2);
	assert_all_bytes(target_subsystem_next_namespace(other, 0)->nguid, 16, 0);
	assert_int_equal(
		add_namespace(other, (struct target_namespace_options){.bdev = fake_open_disk(),
								       .nguid = zero}),
		1);
}

static void hosts_and_listeners_are_checked_and_bounded(void **state)
{
	(void)state;
	char nqn[16];

	assert_error(target_subsystem_allow_host(fake.subsystem, "\t", &fake.error), -EINVAL,
		     "host NQN");
	for (unsigned i = 0; i < TARGET_MAX_ALLOWED_HOSTS; i++) {
		snprintf(nqn, sizeof(nqn), "%u", i);
		assert_int_equal(target_subsystem_allow_host(fake.subsystem, nqn, &fake.error), 0);
	}
	assert_int_equal(target_subsystem_allow_host(fake.subsystem, "0", &fake.error), 0);
	assert_error(target_subsystem_allow_host(fake.subsystem, "more", &fake.error), -ENOSPC,
		     "4096");
	assert_error(target_subsystem_add_listener(fake.subsystem, &fake.address, &fake.error),
		     -EEXIST, "192.0.2.1");
	for (unsigned i = 1; i <= TARGET_MAX_LISTENERS; i++) {
		fake.address.port++;
		assert_int_equal(
			target_subsystem_add_listener(fake.subsystem, &fake.address, &fake.error),
			i < TARGET_MAX_LISTENERS ? 0 : -ENOSPC);
	}
}

static void a_thousand_subsystems_are_found_and_discovered(void **state)
{
	(void)state;
	const unsigned count = 1024;
	char nqn[16];

	for (unsigned i = 0; i < count; i++) {
		snprintf(nqn, sizeof(nqn), "many%u", i);

		struct target_subsystem *subsystem = fake_add_subsystem(
			(struct target_subsystem_options){.nqn = nqn, .allow_any_host = true});

		for (int nsid = 1; nsid <= 4; nsid++)
			assert_int_equal(fake_add_disk(subsystem, 0), nsid);
	}

	struct fake_queue *discovery = fake_controller(NVME_DISC_SUBSYS_NAME, FAKE_HOST);
	struct nvmf_disc_log_entry *last =
		fake_fetch(discovery, log_sqe(NVME_LOG_LID_DISCOVER, (count + 2) * KIB, KIB), KIB);

	assert_string_equal(last->subnqn, nqn);
	assert_int_equal(fake_read_block(fake_io_queue(fake_controller(nqn, FAKE_HOST), 1), 4, 0),
			 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(bad_subsystems_are_refused_with_the_cause),
		TARGET_TEST(the_default_serial_number_lasts_and_depends_on_the_nqn),
		TARGET_TEST(nsids_are_the_lowest_free_and_bounded),
		TARGET_TEST(identifiers_are_unique_across_subsystems_unless_zero),
		TARGET_TEST(hosts_and_listeners_are_checked_and_bounded),
		TARGET_TEST(a_thousand_subsystems_are_found_and_discovered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
