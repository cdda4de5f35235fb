/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into nvmfxd, this gives soft RoCE traits of devices that the guest lacks. It calls
 * itself iWARP, cannot resize a completion queue, has no room for a very deep queue pair, and cuts
 * short the private data of one queue id. It also logs the access of each registration.
 */
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#define MAX_SEND_REQUESTS 1024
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

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	errno = ENOSPC;
	return qp_init_attr->cap.max_send_wr > MAX_SEND_REQUESTS
		       ? -1
		       : REAL(rdma_create_qp)(id, pd, qp_init_attr);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	(void)cq, (void)cqe;
	return EOPNOTSUPP;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	fprintf(stderr, "registering %zu bytes with access %#x\n", length, access);
	return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}
