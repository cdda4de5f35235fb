/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes the writes of a host wait while those of its dead connections may still land. */
#pragma once

#include "nvme/target/core/controller.h"
#include "nvme/target/core/wait.h"

struct target;

/* The upper half of a host's `write_holds` counts its controllers whose writes are held. */
#define WRITE_HOLD_ONE_CONTROLLER (1ULL << 32)

/* The lower half counts its queues that are ending with writes that may still land. */
static inline uint32_t ending_queues(uint64_t write_holds)
{
	return write_holds % WRITE_HOLD_ONE_CONTROLLER;
}

/* Nonzero while the writes of any of the host's controllers may have to wait. */
static inline uint64_t host_write_holds(const struct target_host *host)
{
	/* Acquire: the writes behind a hold that has ended did so before the caller's begins. */
	return atomic_load_explicit(&host->write_holds, memory_order_acquire);
}

/* Whether a write on this queue must wait. Asking tells the control thread that one does. */
bool write_hold_applies(const struct target_queue *queue);

void write_hold_wait(struct target_request *request, request_resume_t *resume);

/* Resumes the queue's held writes that may go. The caller holds a reference to the queue. */
void write_hold_review(struct target_queue *queue);

/* On any thread: has every worker review its held writes soon. */
void write_holds_recheck(struct target *target);

/* For a queue that is ending. On the control thread or the queue's, any number of times. */
void write_hold_begin(struct target_queue *queue);

/* On the queue's thread: it has stopped, and has no write in a backend. */
void write_hold_note_writes_ended(struct target_queue *queue);

/* On any thread: whether that has been noted. */
bool write_hold_writes_have_ended(const struct target_queue *queue);
