/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An NVMe controller in memory, behind the pci_device seam. It runs a command when its doorbell
 * rings, and counts whatever the specification forbids a host to do.
 */
#pragma once

#include "nvme/pci/device.h"
#include "tests/unit/support/fake_service.h"

#include <pthread.h>
#include <stdatomic.h>

#define FAKE_NAMESPACES 3
#define FAKE_NAMESPACE_SIZE (8 * MIB) /* larger block numbers wrap around */
#define FAKE_QUEUES 4
#define FAKE_MAX_HELD 64
#define FAKE_TEMPERATURE 310
#define FAKE_PERCENT_USED 7

struct fake_namespace {
	uint8_t block_shift; /* 0: inactive */
	uint16_t metadata_size;
	uint16_t boundary; /* NOIOB */
	uint8_t uuid[16], nguid[16], eui64[8];
};

struct fake_shape {
	uint8_t doorbell_stride, mdts;
	uint16_t queue_entries, queue_count; /* 0: plenty */
	bool lacks_optional_commands;
	uint32_t deallocate_limit;
	const char *serial;
	uint16_t vendor_id, device_id;
	uint32_t version; /* 0: 1.4 */

	/* What some models do. The times are in nanoseconds. */
	bool breaks_on_write_zeroes, breaks_on_descriptor_list, has_one_bit_cns, reports_zero_mqes;
	bool changes_timeout; /* CAP.TO depends on CC */
	uint64_t quiet_after_disable, quiet_after_function_reset;
	uint64_t ready_after; /* beyond CAP.TO, which CRTO says */
	struct fake_namespace namespaces[FAKE_NAMESPACES];
	struct fake_abilities abilities;
};

struct fake_drive_queue {
	struct nvme_sqe *submissions;
	struct nvme_cqe *completions;
	uint16_t entries, submission_head, completion_head, completion_tail;
	bool phase;
};

struct fake_drive {
	struct pci_device device;
	struct fake_shape shape;
	struct fake_service service;

	/* The test sets these. */
	atomic_bool holds_commands, ignores_aborts, delays_reset, never_ready, removed, fatal;
	atomic_bool is_wedged; /* it stays ready, until its function is reset */
	atomic_bool lacks_function_reset, reads_zeros;
	_Atomic nvme_status_t fail_next;
	_Atomic uint8_t critical_warning;
	atomic_bool holds_log_pages, refuses_log_pages;
	_Atomic uint32_t unidentified_nsid;

	/* The test reads these. */
	atomic_uint violations, resets, aborts, commands, doorbells, held_count, log_pages;
	atomic_uint function_resets, queue_priority;
	atomic_bool shut_down, dma_stopped, closed;
	struct nvme_sqe last_command;
	uint8_t *media[FAKE_NAMESPACES];

	pthread_mutex_t lock;
	struct {
		uint8_t *memory;
		size_t size;
	} mappings[2];
	uint32_t registers[NVME_REG_CRTO / 4 + 1];
	bool ready;
	uint64_t quiet_until, ready_at;
	struct fake_drive_queue queues[FAKE_QUEUES + 1];
	struct {
		struct nvme_sqe command;
		uint16_t queue;
	} held[FAKE_MAX_HELD];
};

void fake_drive_init(struct fake_drive *fake, struct fake_shape shape, void *region, size_t size);
void fake_drive_destroy(struct fake_drive *fake);

/* Runs the commands that it has held, newest first. */
void fake_drive_release(struct fake_drive *fake);

/* For fake_service.c. */
#define fake_require(fake, condition) fake_drive_check(fake, condition, #condition)
bool fake_drive_check(struct fake_drive *fake, bool holds, const char *rule);
void fake_drive_transfer(struct fake_drive *fake, const struct nvme_sqe *sqe, void *data,
			 size_t size);
void fake_drive_complete(struct fake_drive *fake, uint16_t id, uint16_t cid, nvme_status_t status,
			 uint32_t result);
