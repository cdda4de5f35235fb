/* SPDX-License-Identifier: BSD-3-Clause */
/* Fused pairs, Copy, and commands that wait, for the fake transport. */
#pragma once

#include "tests/unit/support/fake_transport.h"

#define COMPARE_FAILED (NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_COMPARE_FAILED) | NVME_SC_DNR)

struct fake_pair {
	struct fake_request *first, *second;
};

struct nvme_sqe half_sqe(enum nvme_sqe_flags half, uint32_t nsid, uint64_t block, uint32_t count);
struct nvme_sqe copy_sqe(uint32_t nsid, uint64_t destination, uint32_t range_count);

/* One block that is full of `byte`. */
struct fake_request *fake_prepare_half(struct fake_queue *queue, enum nvme_sqe_flags half,
				       uint32_t nsid, uint64_t block, uint8_t byte);

/* Replaces `old` by `new` in one block. The second also executes both halves. */
struct fake_pair fake_prepare_pair(struct fake_queue *queue, uint32_t nsid, uint64_t block,
				   uint8_t old, uint8_t new);
struct fake_pair fake_submit_pair(struct fake_queue *queue, uint32_t nsid, uint64_t block,
				  uint8_t old, uint8_t new);

/* Settles, and asserts both statuses. */
void assert_pair(struct fake_pair pair, nvme_status_t first, nvme_status_t second);

/* Executes a prepared command, as a transport that defers does. */
struct fake_request *fake_start(struct fake_request *command);

/* Returns whether the Abort command says that it did. */
bool fake_abort(struct fake_queue *admin, const struct fake_request *victim);

/* Reads the active NSIDs, and returns them as in "1 3". */
const char *fake_list(struct fake_queue *admin);

/* As Linux does after an event: reads the log and the list, and identifies what is listed. */
const char *fake_scan(struct fake_queue *admin);

/* Takes an I/O queue to the other worker. */
void fake_move(struct fake_queue *queue);

/* Finishes the device's I/O, and settles, until it has none. */
void fake_drain(struct slow_bdev *slow);

/* From now on the workers go by `fake.now`. */
void fake_use_clock(void);

/* Lets time pass. Workers wake only at their alarms, on whole milliseconds. Returns how often. */
unsigned fake_sleep(uint64_t duration);
