/* SPDX-License-Identifier: BSD-3-Clause */
/* The io_uring backend on regular files. The guest tests cover block devices. */
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/file/geometry.h"
#include "nvme/bdev/file/queue.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/support/clock.h"
#include "tests/unit/support/bdev_rig.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cmocka.h>

#define FILE_SIZE (8 * MIB)
#define WRITE_FAULT NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT)

static char path[64];

/* tmpfs has no way to zero a range, and a disk's file system has direct I/O. */
static char on_disk[] = "/var/tmp", in_memory[] = "/dev/shm";

/* The latest requests that the kernel was given. */
static struct io_uring_sqe requests[4];
static unsigned request_count;
static int next_error; /* replaces the result of the next request */

/* Takes the place of liburing's, since durability cannot be seen in the file. */
int io_uring_submit(struct io_uring *ring)
{
	for (unsigned i = ring->sq.sqe_head; i != ring->sq.sqe_tail; i++)
		requests[request_count++ % ARRAY_SIZE(requests)] =
			ring->sq.sqes[i & *ring->sq.kring_mask];

	int submitted = io_uring_submit_and_wait(ring, 0);
	struct io_uring_cqe *cqe;

	if (next_error) {
		while (io_uring_wait_cqe(ring, &cqe) < 0)
			continue;
		cqe->res = -next_error;
		next_error = 0;
	}
	return submitted;
}

static bool is_linux_5_18;

int io_uring_queue_init_params(unsigned entries, struct io_uring *ring, struct io_uring_params *p)
{
	if (is_linux_5_18 && p->flags >= IORING_SETUP_COOP_TASKRUN)
		return -EINVAL;

	typeof(io_uring_queue_init_params) *real = dlsym(RTLD_NEXT, __func__);

	return real(entries, ring, p);
}

static int setup(void **state)
{
	snprintf(path, sizeof(path), "%s/nvmfx-test-XXXXXX", (const char *)*state);

	int fd = mkstemp(path);

	assert_int_equal(ftruncate(fd, FILE_SIZE), 0);
	close(fd);
	return bdev_rig_setup(state);
}

static int teardown(void **state)
{
	int result = bdev_rig_teardown(state);

	unlink(path);
	return result;
}

static struct bdev *open_file(struct bdev_rig *rig, const char *source)
{
	struct bdev_options options = {.name = "file", .source = source};

	return bdev_uring_kind.open(rig->set, &options, &rig->error);
}

static nvme_status_t flush(struct bdev_rig *rig, struct bdev *bdev)
{
	return bdev_rig_run(rig, bdev, (struct bdev_io){.operation = BDEV_FLUSH});
}

static void writes_land_in_the_file(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct bdev_io forced = {
		.operation = BDEV_WRITE, .force_unit_access = true, .block_count = 1};
	uint8_t found[3 * 512];
	int fd = open(path, O_RDONLY);

	assert_int_equal(bdev->block_size, 512);
	assert_int_equal(bdev->block_count, FILE_SIZE / 512);
	bdev_rig_write(rig, bdev, 5, BDEV_MAX_IO_SIZE / 512, 1);
	assert_int_equal(bdev_rig_run(rig, bdev, forced), NVME_SC_SUCCESS);
	assert_int_equal(flush(rig, bdev), NVME_SC_SUCCESS);
	assert_int_equal(pread(fd, found, sizeof(found), 5 * 512), sizeof(found));
	assert_memory_equal(found, rig->region, sizeof(found));
	close(fd);
	rig->thread = bdev_set_thread(rig->set, 1);
	bdev_rig_expect(rig, bdev, 5, BDEV_MAX_IO_SIZE / 512, 1);
	bdev_rig_expect(rig, bdev, 0, 1, 1);
	assert_false(bdev_thread_needs_polling(rig->thread));
}

static void run_one_block(struct bdev_rig *rig, struct bdev *bdev, enum bdev_operation operation,
			  bool force_unit_access)
{
	struct bdev_io io = {
		.operation = operation, .force_unit_access = force_unit_access, .block_count = 1};

	request_count = 0;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
}

static void fua_and_flush_ask_the_kernel_to_sync(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));

	run_one_block(rig, bdev, BDEV_WRITE, false);
	assert_int_equal(requests[0].rw_flags, 0);
	run_one_block(rig, bdev, BDEV_WRITE, true);
	assert_int_equal(requests[0].opcode, IORING_OP_WRITE);
	assert_int_equal(requests[0].rw_flags, RWF_DSYNC);
	run_one_block(rig, bdev, BDEV_FLUSH, false);
	assert_int_equal(requests[0].opcode, IORING_OP_FSYNC);
	run_one_block(rig, bdev, BDEV_READ, true);
	assert_int_equal(requests[0].opcode, IORING_OP_FSYNC);
	assert_int_equal(requests[1].opcode, IORING_OP_READ);
	run_one_block(rig, bdev, BDEV_WRITE_ZEROES, true);
	assert_int_equal(requests[(request_count - 1) % ARRAY_SIZE(requests)].opcode,
			 IORING_OP_FSYNC);
}

static void zeroing_clears_exactly_the_range(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct bdev_io io = {.first_block = 3, .block_count = 3 * MIB / 512 + 1};
	struct stat status;

	for (unsigned variant = 0; variant < 4; variant++) {
		io.operation = BDEV_WRITE_ZEROES;
		io.force_unit_access = variant & 1;
		io.may_deallocate = variant & 2;
		bdev_rig_check_zeroing(rig, bdev, io);
	}
	io.operation = BDEV_DEALLOCATE;
	bdev_rig_check_zeroing(rig, bdev, io);
	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(status.st_size, FILE_SIZE);
	assert_true(status.st_blocks < (blkcnt_t)io.block_count);
}

static void more_io_than_the_ring_holds_is_queued(void **state)
{
	static struct rig_io writes[1000];
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));

	for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
		struct bdev_io io = {.operation = BDEV_WRITE,
				     .first_block = 8 * i,
				     .block_count = 8,
				     .buffer = rig->region + i * 4096};

		pattern_fill(io.buffer, 4096, i + 1);
		bdev_rig_submit(rig, bdev, &writes[i], io);
	}
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		assert_int_equal(bdev_rig_wait(rig, &writes[i]), NVME_SC_SUCCESS);
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		bdev_rig_expect(rig, bdev, 8 * i, 8, i + 1);
}

static void the_oldest_kernel_serves_files(void **state)
{
	is_linux_5_18 = true;
	writes_land_in_the_file(state);
	is_linux_5_18 = false;
}

static void cached_writes_are_chained_and_fail_alone(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct rig_io ios[3];

	file_disk_of(bdev)->buffered = true;
	request_count = 0;
	for (unsigned i = 0; i < ARRAY_SIZE(ios); i++)
		bdev_rig_submit(rig, bdev, &ios[i],
				(struct bdev_io){.operation = i < 2 ? BDEV_WRITE : BDEV_READ,
						 .block_count = 8,
						 .buffer = i ? NULL : (void *)4096});
	for (unsigned i = 0; i < ARRAY_SIZE(ios); i++)
		assert_int_equal(bdev_rig_wait(rig, &ios[i]) == NVME_SC_SUCCESS, i > 0);
	assert_int_equal(requests[0].flags, IOSQE_ASYNC | IOSQE_IO_HARDLINK);
	assert_int_equal(requests[1].flags, IOSQE_ASYNC);
}

static void memory_is_copied_by_the_worker_unless_a_hole_is_being_punched(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct bdev_io write = {.operation = BDEV_WRITE, .block_count = 1};
	struct rig_io punch, held;

	bdev_rig_submit(rig, bdev, &punch,
			(struct bdev_io){.operation = BDEV_DEALLOCATE, .block_count = 8});
	bdev_rig_submit(rig, bdev, &held, write);
	assert_int_equal(held.completions, 0);
	assert_int_equal(bdev_rig_wait(rig, &punch), NVME_SC_SUCCESS);
	assert_int_equal(bdev_rig_wait(rig, &held), NVME_SC_SUCCESS);

	request_count = 0;
	bdev_rig_write(rig, bdev, 0, MIB / 512, 1);
	bdev_rig_expect(rig, bdev, 0, MIB / 512, 1);
	bdev_rig_expect(rig, bdev, 0, 1, 1);
	assert_int_equal(request_count, 0);
}

/* The read, from a pipe, takes `duration`. Returns whether the worker polled until its end. */
static bool polls_for(struct bdev_rig *rig, struct bdev *bdev, int pipe_end, uint64_t duration)
{
	struct rig_io read;

	bdev_rig_submit(rig, bdev, &read, (struct bdev_io){.block_count = 1});
	bdev_thread_poll(rig->thread, rig->now);
	rig->now += duration;
	bdev_thread_poll(rig->thread, rig->now);

	bool polls = bdev_thread_needs_polling(rig->thread);

	assert_int_equal(write(pipe_end, rig->region, 512), 512);
	assert_int_equal(bdev_rig_wait(rig, &read), NVME_SC_SUCCESS);
	assert_false(bdev_thread_needs_polling(rig->thread));
	return polls;
}

static void a_worker_polls_only_while_a_completion_is_due(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	int fd = file_disk_of(bdev)->fd, ends[2];

	assert_int_equal(pipe(ends), 0);
	file_disk_of(bdev)->fd = ends[0];
	assert_false(polls_for(rig, bdev, ends[1], 500 * MICROSECOND));
	assert_true(polls_for(rig, bdev, ends[1], 600 * MICROSECOND));
	assert_false(polls_for(rig, bdev, ends[1], 5 * MILLISECOND));
	assert_false(polls_for(rig, bdev, ends[1], 100 * MICROSECOND));
	file_disk_of(bdev)->fd = fd;
	close(ends[0]);
	close(ends[1]);
}

static void a_short_read_is_not_a_success(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct bdev_io io = {.operation = BDEV_READ, .block_count = 16};

	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(truncate(path, 4096), 0);
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_INTERNAL | NVME_SC_DNR);
}

static void a_short_write_is_not_a_success(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct bdev_io io = {.operation = BDEV_WRITE, .first_block = 8184, .block_count = 16};
	struct rlimit usual;

	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &usual);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192 * 512, usual.rlim_max});

	nvme_status_t status = bdev_rig_run(rig, bdev, io);

	setrlimit(RLIMIT_FSIZE, &usual);
	assert_int_equal(status, NVME_SC_CAP_EXCEEDED | NVME_SC_DNR);
}

static void a_failed_sync_is_not_forgotten(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	int fd = container_of(bdev, struct file_disk, bdev)->fd;
	int saved = dup(fd), unsyncable = open("/dev/null", O_RDWR);

	container_of(bdev, struct file_disk, bdev)->guard.fd = saved;
	dup2(unsyncable, fd);
	assert_int_not_equal(flush(rig, bdev), NVME_SC_SUCCESS);
	dup2(saved, fd);
	container_of(bdev, struct file_disk, bdev)->guard.fd = fd;
	close(saved);
	close(unsyncable);
	rig->thread = bdev_set_thread(rig->set, 1);
	bdev_rig_write(rig, bdev, 0, 1, 1);
	assert_int_equal(flush(rig, bdev), WRITE_FAULT);
}

static const struct bdev_io a_flush = {.operation = BDEV_FLUSH};
static const struct bdev_io a_fua_write = {
	.operation = BDEV_WRITE, .force_unit_access = true, .block_count = 1};
static const struct bdev_io fua_zeroes = {
	.operation = BDEV_WRITE_ZEROES, .force_unit_access = true, .block_count = 1};

/* The second thread's sync succeeds while the first has yet to see how its request ends. */
static nvme_status_t run_beside(struct bdev_rig *rig, struct bdev_io first_io, int error,
				struct bdev_io second_io)
{
	struct bdev *bdev = open_file(rig, path);
	const struct file_queue *queue = &file_disk_of(bdev)->queues[1];
	struct rig_io first, second;
	struct error ignored;

	rig->thread = bdev_set_thread(rig->set, 0);
	bdev_rig_submit(rig, bdev, &first, first_io);
	rig->thread = bdev_set_thread(rig->set, 1);
	bdev_rig_submit(rig, bdev, &second, second_io);
	while (queue->ring->outstanding) {
		bdev_thread_poll(rig->thread, rig->now);
		usleep(100);
	}
	assert_int_equal(second.completions, 0);

	next_error = error;
	rig->thread = bdev_set_thread(rig->set, 0);
	assert_int_equal(bdev_rig_wait(rig, &first) != NVME_SC_SUCCESS, error != 0);
	rig->thread = bdev_set_thread(rig->set, 1);
	bdev_rig_wait(rig, &second);
	bdev_close_checked(bdev, &ignored);
	return second.io.status;
}

static void a_sync_waits_for_another_that_may_have_failed(void **state)
{
	assert_int_equal(run_beside(*state, a_flush, 0, a_flush), NVME_SC_SUCCESS);
	assert_int_equal(run_beside(*state, a_flush, EIO, a_flush), WRITE_FAULT);
	assert_int_equal(run_beside(*state, a_flush, EAGAIN, a_flush), WRITE_FAULT);
	assert_int_equal(run_beside(*state, a_flush, EIO, fua_zeroes), WRITE_FAULT);
	assert_int_equal(run_beside(*state, a_fua_write, 0, a_flush), NVME_SC_SUCCESS);
	assert_int_equal(run_beside(*state, a_fua_write, EIO, a_flush), WRITE_FAULT);
	assert_int_equal(run_beside(*state, a_fua_write, ENOSPC, a_flush), NVME_SC_SUCCESS);
}

static void a_sync_that_the_kernel_cancels_has_lost_nothing(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct rig_io flushes[5];

	request_count = 0;
	next_error = ECANCELED;
	for (size_t i = 0; i < ARRAY_SIZE(flushes); i++)
		bdev_rig_submit(rig, bdev, &flushes[i], a_flush);
	for (size_t i = 0; i < ARRAY_SIZE(flushes); i++)
		assert_int_equal(bdev_rig_wait(rig, &flushes[i]),
				 i ? NVME_SC_SUCCESS : NVME_SC_INTERNAL);
	assert_int_equal(request_count, 2); /* the others share one */
}

/* Each new write begins before the last has ended, so one is always pending. */
static void fua_writes_do_not_starve_a_flush(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(rig, open_file(rig, path));
	struct rig_io writes[BDEV_RIG_THREADS], tracked;
	unsigned turn = 0;

	bdev_rig_submit(rig, bdev, &tracked, a_flush);
	bdev_rig_submit(rig, bdev, &writes[0], a_fua_write);
	for (; !tracked.completions; turn = !turn) {
		rig->thread = bdev_set_thread(rig->set, !turn);
		bdev_rig_submit(rig, bdev, &writes[!turn], a_fua_write);
		rig->thread = bdev_set_thread(rig->set, turn);
		assert_int_equal(bdev_rig_wait(rig, &writes[turn]), NVME_SC_SUCCESS);
	}
	rig->thread = bdev_set_thread(rig->set, turn);
	assert_int_equal(bdev_rig_wait(rig, &writes[turn]), NVME_SC_SUCCESS);
	assert_int_equal(tracked.io.status, NVME_SC_SUCCESS);
}

static void the_uuid_follows_the_path(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = open_file(rig, path);
	char other[sizeof(path) + 8];
	uint8_t uuid[16];

	memcpy(uuid, bdev->uuid, sizeof(uuid));
	bdev_close(bdev);
	snprintf(other, sizeof(other), "/.%s", path);
	bdev = open_file(rig, other);
	assert_memory_equal(bdev->uuid, uuid, sizeof(uuid));
	bdev_close(bdev);

	snprintf(other, sizeof(other), "%s.moved", path);
	assert_int_equal(rename(path, other), 0);
	bdev = bdev_rig_add(rig, open_file(rig, other));
	unlink(other);
	assert_memory_not_equal(bdev->uuid, uuid, sizeof(uuid));
}

static void unfit_files_are_refused(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = open_file(rig, path);

	assert_null(open_file(rig, path));
	bdev_rig_expect_error(rig, -EBUSY, "exports it already");
	bdev_close(bdev);
	assert_null(open_file(rig, on_disk));
	bdev_rig_expect_error(rig, -EINVAL, "directory");
	assert_null(open_file(rig, "/dev/null"));
	bdev_rig_expect_error(rig, -EINVAL, "special file");
	assert_int_equal(truncate(path, 0), 0);
	assert_null(open_file(rig, path));
	bdev_rig_expect_error(rig, -EINVAL, "empty");
	unlink(path);
	assert_null(open_file(rig, path));
	bdev_rig_expect_error(rig, -ENOENT, path);
}

/* The filter binds only this thread. Returns NULL if a RAM disk opened and the file did not. */
static void *open_without_io_uring(void *argument)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct bdev_options options = {.name = "ram", .block_size = 512, .block_count = 1};
	struct bdev_rig *rig = argument;

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ARRAY_SIZE(rules), rules});

	struct bdev_set *set = bdev_set_create(1, rig->region, BDEV_RIG_REGION_SIZE, &rig->error);
	struct bdev *ram = set ? bdev_open_ram(set, &options, &rig->error) : NULL;
	bool as_expected = ram && !open_file(rig, path);

	bdev_close(ram);
	bdev_set_destroy(set);
	return as_expected ? NULL : rig;
}

static void only_files_need_io_uring(void **state)
{
	struct bdev_rig *rig = *state;
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, open_without_io_uring, rig), 0);
	pthread_join(thread, &result);
	assert_null(result);
	bdev_rig_expect_error(rig, -EPERM, "io_uring_disabled");
	bdev_rig_write(rig, bdev_rig_add(rig, open_file(rig, path)), 0, 1, 1);
}

static void read_storage_id(struct bdev_rig *rig, const char *source, char *id)
{
	struct bdev *bdev = open_file(rig, source);

	assert_non_null(bdev);
	assert_int_equal(bdev->uuid_origin, BDEV_UUID_DERIVED);
	memcpy(id, bdev->storage_id, BDEV_STORAGE_ID_SIZE);
	bdev_close(bdev);
}

static void the_storage_id_follows_the_file(void **state)
{
	char first[BDEV_STORAGE_ID_SIZE], later[BDEV_STORAGE_ID_SIZE], moved[sizeof(path) + 8];

	read_storage_id(*state, path, first);
	snprintf(moved, sizeof(moved), "%s.moved", path);
	assert_int_equal(rename(path, moved), 0);
	assert_int_equal(truncate(moved, 2 * FILE_SIZE), 0);
	read_storage_id(*state, moved, later);
	assert_string_equal(first, later);

	/* The new file may get the same inode, but is born at least a clock tick later. */
	unlink(moved);
	usleep(20000);
	close(creat(path, 0600));
	assert_int_equal(truncate(path, FILE_SIZE), 0);
	read_storage_id(*state, path, later);
	assert_string_not_equal(first, later);
}

static void only_whole_sectors_are_deallocated_by_zeroing(void **state)
{
	const struct geometry disk = {.block_size = 4 * KIB, .max_unmapping_zeroes = 32 * MIB};
	struct bdev bdev = {.block_size = 4 * KIB, .can_deallocate = true};

	(void)state;
	geometry_describe(&disk, &bdev);
	assert_true(bdev.deallocated_reads_zeros);
	bdev.block_size = 512;
	geometry_describe(&disk, &bdev);
	assert_false(bdev.deallocated_reads_zeros);
}

#define TEST(name, where)                                                                          \
	{                                                                                          \
#name " " #where, name, setup, teardown, where                                     \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(writes_land_in_the_file, on_disk),
		TEST(writes_land_in_the_file, in_memory),
		TEST(fua_and_flush_ask_the_kernel_to_sync, on_disk),
		TEST(zeroing_clears_exactly_the_range, on_disk),
		TEST(zeroing_clears_exactly_the_range, in_memory),
		TEST(more_io_than_the_ring_holds_is_queued, on_disk),
		TEST(the_oldest_kernel_serves_files, on_disk),
		TEST(cached_writes_are_chained_and_fail_alone, on_disk),
		TEST(memory_is_copied_by_the_worker_unless_a_hole_is_being_punched, in_memory),
		TEST(a_worker_polls_only_while_a_completion_is_due, on_disk),
		TEST(a_short_read_is_not_a_success, on_disk),
		TEST(a_short_write_is_not_a_success, in_memory),
		TEST(a_failed_sync_is_not_forgotten, on_disk),
		TEST(a_sync_waits_for_another_that_may_have_failed, on_disk),
		TEST(a_sync_that_the_kernel_cancels_has_lost_nothing, on_disk),
		TEST(fua_writes_do_not_starve_a_flush, on_disk),
		TEST(the_uuid_follows_the_path, on_disk),
		TEST(the_storage_id_follows_the_file, on_disk),
		TEST(unfit_files_are_refused, on_disk),
		TEST(only_files_need_io_uring, on_disk),
		cmocka_unit_test(only_whole_sectors_are_deallocated_by_zeroing),
	};

	alarm(600); /* a starved I/O shows as a hang */
	return cmocka_run_group_tests(tests, NULL, NULL);
}
