/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into nvmfxd, this gives soft RoCE traits of devices that the guest lacks. It calls
 * itself iWARP, has small completion queues, has no room for a very deep queue pair, refuses Send
 * with Invalidate, and cuts short the private data of one queue id. It also logs the access of each
 * registration, and ends a program that resizes a completion queue.
 */
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SEND_REQUESTS 1024
#define MAX_COMPLETIONS 2047
#define SHORTENED_QID 99

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	int result = REAL(rdma_bind_addr)(id, addr);

	if (id->verbs)
		id->verbs->device->transport_type = IBV_TRANSPORT_IWARP;
	return result;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int result = REAL(rdma_get_cm_event)(channel, event);

	if (result == 0 && (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST &&
	    ((const uint16_t *)(*event)->param.conn.private_data)[1] == SHORTENED_QID)
		(*event)->param.conn.private_data_len = 31;
	return result;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	__typeof__(&ibv_query_device) real = dlvsym(RTLD_NEXT, "ibv_query_device", "IBVERBS_1.1");
	int result = real(context, device_attr);

	device_attr->max_cqe = MAX_COMPLETIONS;
	return result;
}

static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* As bnxt_re in rdma-core 44: what comes before the refused request is posted. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (; wr; wr = wr->next) {
		struct ibv_send_wr alone = *wr;

		alone.next = NULL;

		int result = wr->opcode == IBV_WR_SEND_WITH_INV ? EINVAL
								: real_post_send(qp, &alone, bad);

		if (result) {
			fprintf(stderr, "refusing a work request\n");
			*bad = wr;
			return result;
		}
	}
	return 0;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	if (id->verbs->ops.post_send != post_send) {
		real_post_send = id->verbs->ops.post_send;
		id->verbs->ops.post_send = post_send;
	}
	errno = ENOSPC;
	return qp_init_attr->cap.max_send_wr > MAX_SEND_REQUESTS
		       ? -1
		       : REAL(rdma_create_qp)(id, pd, qp_init_attr);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	(void)cq, (void)cqe;
	abort();
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	fprintf(stderr, "registering %zu bytes with access %#x\n", length, access);
	return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}
