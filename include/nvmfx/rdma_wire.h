/* SPDX-License-Identifier: BSD-3-Clause */
/* What NVMe over RDMA adds to the wire: the connection manager's private data, and keyed SGLs. */
#pragma once

#include "nvmfx/nvme_wire.h"

struct rdma_connect_request {
	uint16_t record_format;
	uint16_t qid;
	uint16_t receive_queue_size; /* HRQSIZE */
	uint16_t send_queue_size;    /* HSQSIZE, which counts from zero */
	uint16_t cntlid;	     /* of an I/O queue's controller; older hosts leave it zero */
	uint8_t reserved[22];
};

struct rdma_connect_accept {
	uint16_t record_format;
	uint16_t receive_queue_size; /* CRQSIZE */
	uint8_t reserved[28];
};

enum rdma_reject_reason {
	RDMA_REJECT_LENGTH = 1,
	RDMA_REJECT_RECORD_FORMAT,
	RDMA_REJECT_QID,
	RDMA_REJECT_SEND_QUEUE_SIZE,
	RDMA_REJECT_RECEIVE_QUEUE_SIZE,
	RDMA_REJECT_NO_RESOURCES,
	RDMA_REJECT_INBOUND_READ_DEPTH,
	RDMA_REJECT_OUTBOUND_READ_DEPTH,
	RDMA_REJECT_CNTLID,
};

struct rdma_connect_reject {
	uint16_t record_format;
	uint16_t reason;
};

/* More values of an SGL descriptor's last byte. */
enum nvme_rdma_sgl_kind {
	NVME_SGL_LIST_IN_CAPSULE = 0x31, /* last segment; the address is an offset */
	NVME_SGL_KEYED = 0x40,
	NVME_SGL_KEYED_INVALIDATE = 0x4f, /* the response is to invalidate the key */
};

struct nvme_keyed_sgl {
	uint64_t address;
	uint64_t length : 24, key : 32, kind : 8;
};

static_assert(sizeof(struct rdma_connect_request) == 32, "private data of a request");
static_assert(sizeof(struct rdma_connect_accept) == 32, "private data of an accept");
static_assert(sizeof(struct nvme_keyed_sgl) == sizeof(struct nvme_sgl), "keyed SGL descriptor");
