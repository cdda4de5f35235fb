/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/parcel/encoding.h"
#include "nvme/parcel/transfer.h"
#include "nvme/support/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define DESCRIPTORS 600 /* three batches */
#define BULK_SIZE (3 * MIB)

struct sample {
	uint16_t small;
	uint64_t large;
	char name[8];
	uint8_t id[4];
};

static const struct parcel_member members[] = {
	PARCEL_NUMBER("small", struct sample, small),
	PARCEL_NUMBER("large", struct sample, large),
	PARCEL_TEXT("name", struct sample, name),
	PARCEL_BYTES("id", struct sample, id),
	{0},
};

struct sending {
	struct parcel *parcel;
	int socket, result;
};

static void *send_parcel(void *argument)
{
	struct sending *sending = argument;

	sending->result = parcel_send(sending->parcel, sending->socket, NEVER, &(struct error){0});
	return NULL;
}

/* Takes `sent`. */
static struct parcel *transfer(struct parcel *sent)
{
	struct parcel *received = parcel_create();
	struct error error;
	pthread_t thread;
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);

	struct sending sending = {sent, pair[0], -1};

	assert_int_equal(pthread_create(&thread, NULL, send_parcel, &sending), 0);
	assert_int_equal(parcel_receive(received, pair[1], NEVER, &error), 0);
	pthread_join(thread, NULL);
	assert_int_equal(sending.result, 0);
	close(pair[0]);
	close(pair[1]);
	parcel_free(sent);
	return received;
}

static void fields_are_found_in_any_order_and_unknown_ones_skipped(void **state)
{
	const struct sample sample = {UINT16_MAX, UINT64_MAX, "seven..", {1, 0, 3}};
	struct parcel *parcel = parcel_create();
	struct sample copy = {0};
	struct error error;
	size_t size;

	(void)state;
	parcel_put_number(parcel, "zero", 0);
	parcel_begin(parcel, "of_a_later_release");
	parcel_put_number(parcel, "small", 5);
	parcel_end(parcel);
	parcel_put_members(parcel, members, &sample);
	memset(parcel_put_room(parcel, "bulk", BULK_SIZE), 0xab, BULK_SIZE);
	parcel = transfer(parcel);

	struct parcel_node root = parcel_root(parcel), missing = parcel_get_group(&root, "missing");
	const uint8_t *bulk = parcel_get_bytes(&root, "bulk", &size);

	assert_true(size == BULK_SIZE && bulk[0] == 0xab && bulk[size - 1] == 0xab);
	parcel_get_members(&root, members, &copy);
	parcel_get_members(&missing, members, &copy);
	assert_true(copy.small == sample.small && copy.large == sample.large);
	assert_string_equal(copy.name, sample.name);
	assert_memory_equal(copy.id, sample.id, sizeof(copy.id));
	assert_true(parcel_has(&root, "zero") && !parcel_has(&root, "zer"));
	assert_null(parcel_get_text(&missing, "name"));
	assert_int_equal(parcel_check(parcel, &error), 0);
	parcel_free(parcel);
}

static unsigned count_open(void)
{
	unsigned count = 0;

	for (int fd = 0; fd < 2 * DESCRIPTORS; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void each_descriptor_arrives_once_and_the_rest_are_closed(void **state)
{
	struct parcel *parcel = parcel_create();
	unsigned open_before = count_open();
	eventfd_t count = 0, value;

	(void)state;
	for (unsigned i = 0; i < DESCRIPTORS / 2; i++) {
		int fd = eventfd(i + 1, 0);

		parcel_begin(parcel, "item");
		parcel_put_fd(parcel, "left", fd);
		parcel_give_fd(parcel, "taken", fd);
		parcel_end(parcel);
	}
	parcel = transfer(parcel);

	const struct parcel_node root = parcel_root(parcel);

	parcel_for_each(item, &root, "item") {
		int fd = parcel_take_fd(&item, "taken");

		assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
		assert_int_equal(eventfd_read(fd, &value), 0);
		assert_int_equal(value, ++count);
		assert_int_equal(parcel_take_fd(&item, "taken"), -1);
		close(fd);
	}
	assert_int_equal(count, DESCRIPTORS / 2);
	parcel_free(parcel);
	assert_int_equal(count_open(), open_before);
}

static void a_value_that_does_not_fit_is_a_failure(void **state)
{
	static const char *const causes[] = {"\"small\" is out of range", "\"name\" is too long",
					     "\"large\" has the wrong type"};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
		struct parcel *parcel = parcel_create();
		struct sample copy = {0};
		struct error error;

		if (i == 0)
			parcel_put_number(parcel, "small", UINT16_MAX + 1);
		else
			parcel_put_text(parcel, i == 1 ? "name" : "large", "eight...");

		struct parcel_node root = parcel_root(parcel);

		parcel_get_members(&root, members, &copy);
		assert_true(parcel_check(parcel, &error) < 0);
		assert_non_null(strstr(error.text, causes[i]));
		assert_true(!copy.small && !copy.large && !*copy.name);
		parcel_free(parcel);
	}
}

static void assert_within(const struct parcel *parcel, const void *value, size_t size)
{
	const uint8_t *start = value;

	assert_true(!start ||
		    (start >= parcel->bytes && start + size <= parcel->bytes + parcel->size));
}

static void no_damage_leads_outside_the_parcel(void **state)
{
	struct parcel *parcel = parcel_create();
	unsigned failures = 0;
	size_t size;

	(void)state;
	for (int i = 0; i < 2; i++) {
		parcel_begin(parcel, "item");
		parcel_put_members(parcel, members, &(struct sample){1, 2, "three", {4}});
		parcel_put_fd(parcel, "fd", STDERR_FILENO);
		parcel_end(parcel);
	}
	for (size_t bit = 0; bit < 8 * parcel->size; bit++) {
		const struct parcel_node root = parcel_root(parcel);

		parcel->bytes[bit / 8] ^= 1 << bit % 8;
		parcel_for_each(item, &root, "item") {
			const char *name = parcel_get_text(&item, "name");
			const void *id = parcel_get_bytes(&item, "id", &size);
			int fd = parcel_take_fd(&item, "fd");

			assert_within(parcel, item.start, item.end - item.start);
			assert_within(parcel, name, name ? strlen(name) + 1 : 0);
			assert_within(parcel, id, size);
			assert_true(fd == -1 || fd == STDERR_FILENO);
			parcel_get_members(&item, members, &(struct sample){0});
		}
		failures += atomic_exchange(&parcel->has_failed, false);
		parcel->bytes[bit / 8] ^= 1 << bit % 8;
	}
	assert_true(failures > 0);
	parcel_free(parcel);
}

static void a_peer_that_is_silent_strange_or_gone_is_told_apart(void **state)
{
	struct parcel *parcel = parcel_create();
	const char garbage[24] = "usage: not a parcel";
	struct error error;
	int pair[2];

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	assert_int_equal(parcel_receive(parcel, pair[0], clock_now(), &error), -ETIMEDOUT);
	assert_int_equal(write(pair[1], garbage, sizeof(garbage)), sizeof(garbage));
	assert_int_equal(parcel_receive(parcel, pair[0], NEVER, &error), -EBADMSG);
	close(pair[1]);
	assert_int_equal(parcel_receive(parcel, pair[0], NEVER, &error), -EPIPE);
	assert_int_equal(parcel_send(parcel, pair[0], NEVER, &error), -EPIPE);
	close(pair[0]);
	parcel_free(parcel);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fields_are_found_in_any_order_and_unknown_ones_skipped),
		cmocka_unit_test(each_descriptor_arrives_once_and_the_rest_are_closed),
		cmocka_unit_test(a_value_that_does_not_fit_is_a_failure),
		cmocka_unit_test(no_damage_leads_outside_the_parcel),
		cmocka_unit_test(a_peer_that_is_silent_strange_or_gone_is_told_apart),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
