/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/cell.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sanitizer/common_interface_defs.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define IMAGE_SIZE MIB
#define OPEN_FOLDERS 16

static char folder[] = "cell-XXXXXX";
static bool is_built;

struct visit {
	void (*body)(const uint8_t *data, size_t size);
	const uint8_t *data;
	size_t size;
};

static void require(bool has_worked, const char *what)
{
	if (has_worked)
		return;
	fprintf(stderr, "cannot confine the input: %s: %s; run this as root\n", what,
		strerror(errno));
	_exit(EXIT_FAILURE);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status;
	(void)kind;
	return place->level ? remove(path) : 0;
}

static void clear_out(void)
{
	require(nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0, folder);
}

static void demolish(void)
{
	clear_out();
	rmdir(folder);
}

static void build(void)
{
	char name[64];

	/* Starts the symbolizer while it can still be found. */
	__sanitizer_symbolize_pc(__builtin_return_address(0), "%f", name, sizeof(name));
	require(unshare(CLONE_NEWNET) == 0, "a network namespace");
	require(mkdtemp(folder), folder);
	atexit(demolish);
	is_built = true;
}

void cell_write_file(const char *path, const void *bytes, size_t size)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	assert_int_equal(write(fd, bytes, size), size);
	close(fd);
}

static void furnish(void)
{
	static const char *const images[] = {"one.img", "two.img", "srv/one.img", "srv/two.img"};
	static const char key[] = "DHHC-1:00:YSBrZXkgb2YganVzdCB0aGlydHktdHdvIGJ5dGVzLi4+I85j:";
	static const char controller_key[] =
		"DHHC-1:00:dGhlIGNvbnRyb2xsZXIgaGFzIG9uZSBsaWtlIGl0Li7mtyEp:";
	static const char tls_key[] =
		"NVMeTLSkey-1:01:YSBUTFMga2V5IG9mIHRoaXJ0eS10d28gYnl0ZXMuLi79AgfT:";

	assert_int_equal(mkdir("srv", 0700), 0);
	for (size_t i = 0; i < ARRAY_SIZE(images); i++) {
		cell_write_file(images[i], "", 0);
		assert_int_equal(truncate(images[i], IMAGE_SIZE), 0);
	}
	cell_write_file("key", key, strlen(key));
	cell_write_file("ckey", controller_key, strlen(controller_key));
	cell_write_file("tlskey", tls_key, strlen(tls_key));
}

static void *enter(void *argument)
{
	const struct visit *visit = argument;
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

	require(unshare(CLONE_FS) == 0 && chroot(folder) == 0 && chdir("/") == 0, "chroot");
	require(syscall(SYS_capset, &header, none) == 0, "capset");
	require(access("/../../dev", F_OK) < 0 && chroot("/") < 0, "the way out is open");
	furnish();
	visit->body(visit->data, visit->size);
	return NULL;
}

void cell_run(void (*body)(const uint8_t *data, size_t size), const uint8_t *data, size_t size)
{
	struct visit visit = {body, data, size};
	pthread_t thread;

	input_begin(data, size);
	if (!is_built)
		build();
	assert_int_equal(pthread_create(&thread, NULL, enter, &visit), 0);
	pthread_join(thread, NULL);
	clear_out();
}
