/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/atomic_file.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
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

static void kill_self(int signal)
{
	(void)signal;
	raise(SIGKILL);
}

static void a_writer_that_is_killed_leaves_nothing(void **state)
{
	struct error error;
	char found[16];
	int status;

	(void)state;
	write_and_read_back("file", "old");
	if (fork() == 0) {
		signal(SIGXFSZ, kill_self);
		setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, 4});
		_exit(atomic_file_write("file", "too long", 8, &error));
	}
	assert_true(wait(&status) > 0 && WIFSIGNALED(status));
	assert_int_equal(sysfs_read(found, sizeof(found), "file"), 0);
	assert_string_equal(found, "old");
}

static int make_file(const char *name, size_t length)
{
	int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);

	assert_int_equal(write(fd, "x", length), length);
	return fd;
}

static void only_abandoned_temporary_files_are_removed(void **state)
{
	const char *abandoned = ".nvmfx-00000000-0000-4000-8000-000000000001";
	const char *in_use = ".nvmfx-00000000-0000-4000-8000-000000000002";
	const char *just_made = ".nvmfx-00000000-0000-4000-8000-000000000003";
	const char *foreign = ".nvmfx-notes";
	int writer = make_file(in_use, 1);

	(void)state;
	assert_int_equal(flock(writer, LOCK_EX), 0);
	close(make_file(abandoned, 1));
	close(make_file(just_made, 0));
	close(make_file(foreign, 1));
	/* This folder may have the inode number of the last test's, which was searched. */
	assert_int_equal(mkdir("links", 0700), 0);
	assert_int_equal(atomic_file_write("links/link", "x", 1, &(struct error){0}), 0);
	write_and_read_back("file", "new");
	assert_int_equal(access(abandoned, F_OK), -1);
	assert_int_equal(unlink(in_use), 0);
	assert_int_equal(unlink(just_made), 0);
	assert_int_equal(unlink(foreign), 0);
	close(writer);
}

#define IN_NEW_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_NEW_FOLDER(a_file_is_replaced_and_keeps_its_mode),
		IN_NEW_FOLDER(a_link_stays_even_if_it_leads_nowhere_yet),
		IN_NEW_FOLDER(what_is_not_a_file_is_left_alone),
		IN_NEW_FOLDER(a_writer_that_is_killed_leaves_nothing),
		IN_NEW_FOLDER(only_abandoned_temporary_files_are_removed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
