/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/atomic_file.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static int enter_new_folder(void **state)
{
	char *folder = strdup("/tmp/nvmfx-atomic-XXXXXX");

	*state = folder;
	return mkdtemp(folder) ? chdir(folder) : -1;
}

/* Fails if a temporary file was left behind. */
static int remove_folder(void **state)
{
	unlink("file");
	unlink("links/link");
	rmdir("links");

	int result = rmdir(*state);

	free(*state);
	return result;
}

static void write_and_read_back(const char *path, const char *text)
{
	struct error error;
	char found[16];

	assert_int_equal(atomic_file_write(path, text, strlen(text), &error), 0);
	assert_int_equal(sysfs_read(found, sizeof(found), "file"), 0);
	assert_string_equal(found, text);
}

static void a_file_is_replaced_and_keeps_its_mode(void **state)
{
	struct stat before, after;

	(void)state;
	write_and_read_back("file", "the first");
	assert_int_equal(chmod("file", 0660), 0);
	assert_int_equal(stat("file", &before), 0);
	write_and_read_back("file", "next");
	assert_int_equal(stat("file", &after), 0);
	assert_int_equal(after.st_mode, before.st_mode);
	assert_int_not_equal(after.st_ino, before.st_ino);
}

static void a_link_stays_even_if_it_leads_nowhere_yet(void **state)
{
	struct stat status;

	(void)state;
	assert_int_equal(mkdir("links", 0700), 0);
	assert_int_equal(symlink("../file", "links/link"), 0);
	write_and_read_back("links/link", "made");
	write_and_read_back("links/link", "replaced");
	assert_int_equal(lstat("links/link", &status), 0);
	assert_true(S_ISLNK(status.st_mode));
}

static void what_is_not_a_file_is_left_alone(void **state)
{
	struct error error;

	(void)state;
	assert_int_equal(mkfifo("file", 0600), 0);
	assert_int_equal(atomic_file_write("file", "x", 1, &error), -EINVAL);
	assert_int_equal(atomic_file_write("links/link", "x", 1, &error), -ENOENT);
	assert_int_equal(mkdir("links", 0700), 0);
	assert_int_equal(atomic_file_write("links", "x", 1, &error), -EINVAL);
	assert_int_equal(symlink("link", "links/link"), 0);
	assert_int_equal(atomic_file_write("links/link", "x", 1, &error), -ELOOP);
}

#define IN_NEW_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_NEW_FOLDER(a_file_is_replaced_and_keeps_its_mode),
		IN_NEW_FOLDER(a_link_stays_even_if_it_leads_nowhere_yet),
		IN_NEW_FOLDER(what_is_not_a_file_is_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
