/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A target behind a transport with no wire. The control thread and both workers are played by the
 * test's thread, so the test decides when messages arrive and when time passes.
 */
#pragma once

#include "nvme/support/clock.h"
#include "nvme/target/queue.h"
#include "tests/unit/support/slow_bdev.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define FAKE_WORKERS 2
#define FAKE_SUBSYSTEM "nqn.2014-08.com.example:storage"
#define FAKE_HOST "nqn.2014-08.com.example:host"
#define FAKE_OTHER_HOST "nqn.2014-08.com.example:other"
#define FAKE_BLOCK_SIZE 512
#define FAKE_BLOCKS 2048
#define FAKE_QUEUE_DEPTH 128
#define FAKE_IO_QUEUES 8
#define FAKE_MAX_IO_SIZE (128 * KIB)
#define FAKE_STALE_BYTE 0xee	/* what buffers hold at first */
#define FAKE_CC_ENABLE 0x460001 /* with the usual entry sizes */
#define FAKE_CC_SHUTDOWN (FAKE_CC_ENABLE | NVME_CC_SHN_NORMAL << NVME_CC_SHN_SHIFT)
#define FAKE_RETAIN_EVENT (1 << 15)

#define GENERIC_ERROR(code) (NVME_STATUS(NVME_SCT_GENERIC, code) | NVME_SC_DNR)
#define SPECIFIC_ERROR(code) (NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code) | NVME_SC_DNR)
#define SPECIFIC_RETRY(code) NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code)
#define STILL_RUNNING 0xffff

#define SQE(...) ((struct nvme_sqe){.flags = NVME_SQE_PSDT_SGL, __VA_ARGS__})
#define TARGET_TEST(test) cmocka_unit_test_setup_teardown(test, fake_setup, fake_teardown)

struct fake_queue {
	struct target_queue queue;
	struct list in_fake;
	uint16_t next_cid;
	bool disconnected; /* the target has asked for its end */
	bool stopped, drained, released;
};

/* Lasts until the end of the test. */
struct fake_request {
	struct target_request request;
	struct list in_fake;
	nvme_status_t status; /* STILL_RUNNING until it completes */
};

/* At first: FAKE_SUBSYSTEM, open to any host at `address`, with a RAM disk as namespace 1. */
extern struct fake_target {
	struct target *target;
	struct target_subsystem *subsystem;
	struct target_address address, peer; /* of the queues that are opened next */
	struct bdev_set *bdevs;
	struct mailbox control_mailbox, worker_mailboxes[FAKE_WORKERS];
	struct target_thread *workers[FAKE_WORKERS];
	void *bounce_memory[FAKE_WORKERS];
	uint64_t alarms[FAKE_WORKERS]; /* when each worker wants to be woken */
	struct list queues, requests;
	struct error error;
	uint64_t now;
	unsigned disk_count;
} fake;

int fake_setup(void **state);
int fake_teardown(void **state);

/* Ends every queue and the target, and makes an empty target. The devices stay, unclaimed. */
void fake_replace_target(void);

/* Delivers messages, and ends disconnected queues as a transport would, until nothing moves. */
void fake_settle(void);

/* Ticks through that much time. */
void fake_pass_time(uint64_t duration);

struct target_address fake_address(const char *host, uint16_t port);
struct target_subsystem *fake_add_subsystem(struct target_subsystem_options options);
struct bdev *fake_open_disk(void);
int fake_add_disk(struct target_subsystem *subsystem, uint32_t nsid);
struct slow_bdev *fake_add_slow_disk(uint32_t nsid);

struct fake_queue *fake_open_queue(void);

/* The connection is lost. Only the queue's own thread knows, until fake_settle(). */
void fake_lose_queue(struct fake_queue *queue);

/* Prepares a command, and fails it if the target says so. `data` may be NULL. */
struct fake_request *fake_prepare(struct fake_queue *queue, struct nvme_sqe sqe, const void *data,
				  uint32_t length);

/* Prepares and executes. */
struct fake_request *fake_submit(struct fake_queue *queue, struct nvme_sqe sqe, const void *data,
				 uint32_t length);

/* The status of a command whose buffer, if it has one, holds nothing in particular. */
nvme_status_t fake_status(struct fake_queue *queue, struct nvme_sqe sqe, uint32_t length);

/* These two assert success, and return the completion's result and the command's data. */
uint64_t fake_result(struct fake_queue *queue, struct nvme_sqe sqe);
void *fake_fetch(struct fake_queue *queue, struct nvme_sqe sqe, uint32_t length);

struct fake_connect {
	struct nvme_sqe sqe;
	struct nvmf_connect_data data;
};

struct fake_connect fake_admin_connect(const char *subsystem_nqn, const char *host_nqn);
struct fake_connect fake_io_connect(struct fake_queue *admin, uint16_t qid);
struct fake_request *fake_send_connect(struct fake_queue *queue,
				       const struct fake_connect *connect);

/* These assert success. The first returns the admin queue of an enabled controller. */
struct fake_queue *fake_controller(const char *subsystem_nqn, const char *host_nqn);
struct fake_queue *fake_io_queue(struct fake_queue *admin, uint16_t qid);
void fake_set_cc(struct fake_queue *admin, uint32_t value);
uint32_t fake_csts(struct fake_queue *admin);

struct nvme_sqe property_get_sqe(uint32_t offset, bool is_64_bit);
struct nvme_sqe property_set_sqe(uint32_t offset, uint32_t value);
struct nvme_sqe identify_sqe(uint8_t cns, uint32_t nsid);
struct nvme_sqe get_feature_sqe(uint8_t id, uint8_t selection);
struct nvme_sqe set_feature_sqe(uint8_t id, uint32_t value);
struct nvme_sqe log_sqe(uint16_t id_and_flags, uint64_t offset, uint32_t length);
struct nvme_sqe block_sqe(uint8_t opcode, uint32_t nsid, uint64_t first_block, uint32_t count);

struct fake_request *fake_request_event(struct fake_queue *admin);

/* Writes one block that is full of `byte`; reads one that is all the same byte, and returns it. */
struct fake_request *fake_write_block(struct fake_queue *queue, uint32_t nsid, uint64_t block,
				      uint8_t byte);
uint8_t fake_read_block(struct fake_queue *queue, uint32_t nsid, uint64_t block);

void assert_all_bytes(const void *bytes, size_t size, uint8_t expected);
