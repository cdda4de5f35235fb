/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/transport/rdma/sgl.h"

#include "nvmfx/rdma_wire.h"

#include <string.h>

static nvme_status_t add_segment(struct rdma_sgl *sgl, const void *descriptor)
{
	struct nvme_keyed_sgl keyed;

	memcpy(&keyed, descriptor, sizeof(keyed));
	if (keyed.kind != NVME_SGL_KEYED && keyed.kind != NVME_SGL_KEYED_INVALIDATE)
		return NVME_SC_SGL_INVALID_TYPE;

	uint32_t length = keyed.length;

	if (keyed.address > UINT64_MAX - length)
		return NVME_SC_SGL_INVALID_DATA;
	if (length)
		sgl->segments[sgl->segment_count++] =
			(struct rdma_segment){keyed.address, length, keyed.key};
	sgl->length += length;
	sgl->invalidates =
		sgl->segment_count == 1 && length && keyed.kind == NVME_SGL_KEYED_INVALIDATE;
	return NVME_SC_SUCCESS;
}

static nvme_status_t check_within_capsule(const struct nvme_sgl *descriptor,
					  uint32_t capsule_length)
{
	if (descriptor->address > capsule_length)
		return NVME_SC_SGL_INVALID_OFFSET;
	return descriptor->length > capsule_length - descriptor->address ? NVME_SC_SGL_INVALID_DATA
									 : NVME_SC_SUCCESS;
}

static nvme_status_t parse_list(struct rdma_sgl *sgl, const struct nvme_sgl *list,
				const uint8_t *capsule, uint32_t capsule_length)
{
	if (!list->length || list->length % sizeof(struct nvme_sgl))
		return NVME_SC_SGL_INVALID_LAST;
	if (list->length > RDMA_MAX_SEGMENTS * sizeof(struct nvme_sgl))
		return NVME_SC_SGL_INVALID_COUNT;

	nvme_status_t status = check_within_capsule(list, capsule_length);

	for (uint32_t at = 0; !status && at < list->length; at += sizeof(struct nvme_sgl))
		status = add_segment(sgl, capsule + list->address + at);
	return status;
}

static nvme_status_t parse(struct rdma_sgl *sgl, const struct nvme_sqe *sqe, const void *capsule,
			   uint32_t capsule_length)
{
	if (sqe->sgl.kind == NVME_SGL_LIST_IN_CAPSULE)
		return parse_list(sgl, &sqe->sgl, capsule, capsule_length);
	if (sqe->sgl.kind != NVME_SGL_IN_CAPSULE)
		return add_segment(sgl, &sqe->sgl);
	if (nvme_sqe_direction(sqe) != NVME_DIRECTION_TO_CONTROLLER)
		return NVME_SC_SGL_INVALID_TYPE;
	sgl->length = sqe->sgl.length;
	sgl->capsule_offset = sqe->sgl.address;
	return check_within_capsule(&sqe->sgl, capsule_length);
}

static void clear(struct rdma_sgl *sgl)
{
	sgl->length = sgl->capsule_offset = sgl->segment_count = 0;
	sgl->invalidates = false;
}

nvme_status_t rdma_sgl_parse(struct rdma_sgl *sgl, const struct nvme_sqe *sqe, const void *capsule,
			     uint32_t capsule_length)
{
	clear(sgl);

	nvme_status_t status = parse(sgl, sqe, capsule, capsule_length);

	if (likely(!status))
		return status;
	clear(sgl);
	return status | NVME_SC_DNR;
}
