/* SPDX-License-Identifier: BSD-3-Clause */
/* Hosts with identifiers of their own on the fake transport, and their reservation commands. */
#pragma once

#include "nvme/target/reservation/file.h"
#include "tests/unit/support/fake_transport.h"

#define CONFLICT GENERIC_ERROR(NVME_SC_RESERVATION_CONFLICT)
#define INVALID_FIELD GENERIC_ERROR(NVME_SC_INVALID_FIELD)

enum {
	WE = NVME_RESERVATION_RTYPE_WE,
	EA,
	WERO,
	EARO,
	WEAR,
	EAAR
};

/* An opcode in the low byte, and dword 10 above it. */
#define VERB(opcode, dword10) ((uint64_t)(dword10) << 8 | (opcode))
#define REGISTER VERB(nvme_cmd_resv_register, NVME_RESERVATION_RREGA_REGISTER_KEY)
#define UNREGISTER VERB(nvme_cmd_resv_register, NVME_RESERVATION_RREGA_UNREGISTER_KEY)
#define REPLACE VERB(nvme_cmd_resv_register, NVME_RESERVATION_RREGA_REPLACE_KEY)
#define ACQUIRE(type) VERB(nvme_cmd_resv_acquire, (type) << 8)
#define PREEMPT(type) VERB(nvme_cmd_resv_acquire, (type) << 8 | NVME_RESERVATION_RACQA_PREEMPT)
#define ABORT(type)                                                                                \
	VERB(nvme_cmd_resv_acquire, (type) << 8 | NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT)
#define RELEASE(type) VERB(nvme_cmd_resv_release, (type) << 8)
#define CLEAR VERB(nvme_cmd_resv_release, NVME_RESERVATION_RRELA_CLEAR)
#define IGNORING_KEY VERB(0, 1 << 3)
#define FORGETTING VERB(0, (uint32_t)NVME_RESERVATION_CPTPL_CLEAR << 30)
#define PERSISTING VERB(0, (uint32_t)NVME_RESERVATION_CPTPL_PERSIST << 30)

struct node {
	struct fake_queue *admin, *io;
	uint32_t nsid;
};

/* A new controller, whose host identifier is `number` and zeros. The `qid` picks the worker. */
struct node node_connect(uint16_t number, uint16_t qid, uint32_t nsid);
struct node node_connect_as(const char *nqn, uint16_t number, uint16_t qid, uint32_t nsid);

struct fake_request *node_start(struct node node, uint64_t verb, uint64_t key, uint64_t other_key);

/* Settles until the command has ended, waiting for the thread that writes a file. */
nvme_status_t await_status(const struct fake_request *command);
nvme_status_t node_run(struct node node, uint64_t verb, uint64_t key, uint64_t other_key);
#define assert_runs(...) assert_int_equal(node_run(__VA_ARGS__), 0)

struct nvme_sqe report_sqe(uint32_t nsid, uint32_t length);
const struct nvme_resv_status *node_report(struct node node);

/* "TYPE: HOST=KEY ...", with a * after each holder, as in "3: 1=10* 2=20". */
const char *node_summary(struct node node);

const struct nvme_resv_notification_log *node_notification(struct node node);
struct nvme_sqe for_namespace(struct nvme_sqe sqe, uint32_t nsid);
