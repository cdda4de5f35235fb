/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/fake_drive.h"

#include "nvme/support/clock.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE ((size_t)4096)
#define DOORBELLS 0x1000
#define MAPPING_SHIFT 33 /* mapping N starts at (N + 1) << this */
#define BLOCK_COUNT ((uint64_t)1 << 34)
#define REGISTER(fake, name) ((fake)->registers[NVME_REG_##name / 4])

bool fake_drive_check(struct fake_drive *fake, bool holds, const char *rule)
{
	if (!holds) {
		fprintf(stderr, "the driver broke a rule: %s\n", rule);
		fake->violations++;
	}
	return holds;
}

static struct fake_drive *fake_of(struct pci_device *device)
{
	return container_of(device, struct fake_drive, device);
}

/* Ends the program where an IOMMU would fault. */
static void *resolve(struct fake_drive *fake, uint64_t iova, size_t size)
{
	uint64_t index = (iova >> MAPPING_SHIFT) - 1, offset = iova % (1ULL << MAPPING_SHIFT);

	if (!fake_require(fake, !fake->dma_stopped && index < ARRAY_SIZE(fake->mappings) &&
					offset + size <= fake->mappings[index].size))
		abort();
	return fake->mappings[index].memory + offset;
}

void fake_drive_transfer(struct fake_drive *fake, const struct nvme_sqe *sqe, void *data,
			 size_t size)
{
	size_t first_size = MIN(size, PAGE - sqe->prp[0] % PAGE);
	size_t more_pages = align_up(size - first_size, PAGE) / PAGE;
	const uint64_t *list = &sqe->prp[1];

	if (more_pages > 1) {
		fake_require(fake, sqe->prp[1] % PAGE + more_pages * sizeof(*list) <= PAGE);
		list = resolve(fake, sqe->prp[1], more_pages * sizeof(*list));
	}
	for (size_t page = 0, done = 0; done < size; page++) {
		size_t length = page ? MIN(PAGE, size - done) : first_size;
		void *host = resolve(fake, page ? list[page - 1] : sqe->prp[0], length);

		fake_require(fake, page == 0 || list[page - 1] % PAGE == 0);
		if (nvme_sqe_direction(sqe) == NVME_DIRECTION_TO_HOST)
			memcpy(host, (uint8_t *)data + done, length);
		else
			memcpy((uint8_t *)data + done, host, length);
		done += length;
	}
}

void fake_drive_complete(struct fake_drive *fake, uint16_t id, uint16_t cid, nvme_status_t status,
			 uint32_t result)
{
	struct fake_drive_queue *queue = &fake->queues[id];
	struct nvme_cqe *cqe = &queue->completions[queue->completion_tail];

	cqe->result = result;
	cqe->sq_head = queue->submission_head;
	cqe->sq_id = id;
	cqe->cid = cid;
	__atomic_store_n(&cqe->status_and_phase, status << 1 | queue->phase, __ATOMIC_RELEASE);
	queue->completion_tail = (queue->completion_tail + 1) % queue->entries;
	queue->phase ^= queue->completion_tail == 0;
	fake_require(fake, queue->completion_tail != queue->completion_head);
}

static void run_block_command(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	uint8_t shift = fake->shape.namespaces[sqe->nsid - 1].block_shift;
	struct nvme_dsm_range range = {.slba = (uint64_t)sqe->cdw11 << 32 | sqe->cdw10,
				       .nlb = (sqe->cdw12 & 0xffff) + 1};

	if (sqe->opcode == nvme_cmd_dsm) {
		fake_require(fake, sqe->cdw10 == 0 && sqe->cdw11 == NVME_DSMGMT_AD);
		fake_drive_transfer(fake, sqe, &range, sizeof(range));
		fake_require(fake, range.nlb <= (fake->shape.deallocate_limit ?: UINT32_MAX));
	}

	size_t offset = (range.slba << shift) % FAKE_NAMESPACE_SIZE;
	size_t size = (size_t)range.nlb << shift;

	if (!fake_require(fake, offset + size <= FAKE_NAMESPACE_SIZE))
		return;
	if (sqe->opcode == nvme_cmd_read || sqe->opcode == nvme_cmd_write) {
		fake_require(fake, !fake->shape.mdts || size <= PAGE << fake->shape.mdts);
		fake_drive_transfer(fake, sqe, fake->media[sqe->nsid - 1] + offset, size);
	} else {
		fake_require(fake, !fake->shape.lacks_optional_commands);
		fake_require(fake,
			     sqe->opcode == nvme_cmd_dsm || !fake->shape.breaks_on_write_zeroes);
		memset(fake->media[sqe->nsid - 1] + offset, 0, size);
	}
}

static void run_io(struct fake_drive *fake, uint16_t id, const struct nvme_sqe *sqe)
{
	nvme_status_t status = atomic_exchange(&fake->fail_next, 0) ?: fake_service_check_io(fake);

	if (!status && fake_require(fake, sqe->nsid - 1 < FAKE_NAMESPACES) &&
	    sqe->opcode != nvme_cmd_flush)
		run_block_command(fake, sqe);
	fake_drive_complete(fake, id, sqe->cid, status, 0);
}

static void identify(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	const struct fake_shape *shape = &fake->shape;
	const struct fake_namespace *namespace = &shape->namespaces[sqe->nsid ? sqe->nsid - 1 : 0];
	union {
		uint8_t bytes[NVME_IDENTIFY_DATA_SIZE];
		struct nvme_id_ctrl controller;
		struct nvme_id_ctrl_nvm nvm;
		struct nvme_id_ns namespace;
		struct nvme_ns_list list;
	} data = {.bytes = {0}};

	fake_require(fake, sqe->cdw10 <= 1 || !shape->has_one_bit_cns);
	if (sqe->cdw10 == NVME_IDENTIFY_CNS_CTRL) {
		data.controller.nn = FAKE_NAMESPACES;
		data.controller.mdts = shape->mdts;
		fake_service_identify(fake, &data.controller);
		data.controller.vwc = NVME_CTRL_VWC_PRESENT;
		if (!shape->lacks_optional_commands)
			data.controller.oncs = NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES;
		snprintf(data.controller.sn, sizeof(data.controller.sn), "%s", shape->serial ?: "");
	} else if (sqe->cdw10 == NVME_IDENTIFY_CNS_CSI_CTRL) {
		data.nvm.dmrsl = shape->deallocate_limit;
	} else if (sqe->cdw10 == NVME_IDENTIFY_CNS_NS_ACTIVE_LIST) {
		for (uint32_t i = 0, count = 0; i < FAKE_NAMESPACES; i++) {
			if (shape->namespaces[i].block_shift)
				data.list.ns[count++] = i + 1;
		}
	} else if (sqe->cdw10 == NVME_IDENTIFY_CNS_NS) {
		data.namespace.nsze = namespace->block_shift ? BLOCK_COUNT : 0;
		data.namespace.flbas = 1;
		data.namespace.nlbaf = 3;
		data.namespace.lbaf[0].ds = 9;
		data.namespace.lbaf[2].ds = 12;
		data.namespace.lbaf[3] = (struct nvme_lbaf){.ms = 8, .ds = 9};
		data.namespace.dlfeat = NVME_NS_DLFEAT_WRITE_ZEROES;
		data.namespace.lbaf[1].ds = namespace->block_shift;
		data.namespace.lbaf[1].ms = namespace->metadata_size;
		memcpy(data.namespace.nguid, namespace->nguid, sizeof(namespace->nguid));
		memcpy(data.namespace.eui64, namespace->eui64, sizeof(namespace->eui64));
		data.namespace.noiob = namespace->boundary;
	} else if (fake_require(fake, sqe->cdw10 == NVME_IDENTIFY_CNS_NS_DESC_LIST)) {
		fake_require(fake, !shape->breaks_on_descriptor_list);
		data.bytes[0] = NVME_NIDT_UUID;
		data.bytes[1] = NVME_NIDT_UUID_LEN;
		memcpy(data.bytes + 4, namespace->uuid, sizeof(namespace->uuid));
	}
	fake_drive_transfer(fake, sqe, &data, sizeof(data));
}

/* Returns whether it aborted the command. */
static bool abort_command(struct fake_drive *fake, uint16_t id, uint16_t cid)
{
	for (unsigned i = 0; i < fake->held_count && !fake->ignores_aborts; i++) {
		if (fake->held[i].queue == id && fake->held[i].command.cid == cid) {
			fake->held[i] = fake->held[--fake->held_count];
			fake_drive_complete(fake, id, cid, NVME_SC_ABORT_REQ, 0);
			return true;
		}
	}
	return false;
}

static void manage_queue(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	uint16_t id = sqe->cdw10, entries = (sqe->cdw10 >> 16) + 1;

	if (!fake_require(fake, id >= 1 && id <= fake->shape.queue_count))
		return;

	struct fake_drive_queue *queue = &fake->queues[id];

	if (sqe->opcode == nvme_admin_create_cq) {
		fake_require(fake, !queue->completions && entries <= fake->shape.queue_entries);
		*queue = (struct fake_drive_queue){.entries = entries, .phase = true};
		queue->completions = resolve(fake, sqe->prp[0], entries * sizeof(struct nvme_cqe));
	} else if (sqe->opcode == nvme_admin_create_sq) {
		fake_require(fake, queue->completions && sqe->cdw11 >> 16 == id);
		fake->queue_priority = sqe->cdw11 >> 1 & 3;
		queue->submissions = resolve(fake, sqe->prp[0], entries * sizeof(*sqe));
	} else if (sqe->opcode == nvme_admin_delete_sq) {
		queue->submissions = NULL;
	} else {
		fake_require(fake, sqe->opcode == nvme_admin_delete_cq && !queue->submissions);
		queue->completions = NULL;
	}
	fake_require(fake, sqe->prp[0] % PAGE == 0);
}

static void get_log_page(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	struct nvme_smart_log log = {
		.critical_warning = fake->critical_warning,
		.temperature = {FAKE_TEMPERATURE & UINT8_MAX, FAKE_TEMPERATURE >> 8},
		.percent_used = FAKE_PERCENT_USED,
	};

	fake_require(fake, (uint8_t)sqe->cdw10 == NVME_LOG_LID_SMART && sqe->nsid == NVME_NSID_ALL);
	fake_require(fake, (sqe->cdw10 >> 16) + 1 == sizeof(log) / sizeof(uint32_t));
	if (fake->refuses_log_pages) {
		fake_drive_complete(fake, 0, sqe->cid, NVME_SC_INVALID_FIELD, 0);
	} else if (!fake->holds_log_pages) {
		fake_drive_transfer(fake, sqe, &log, sizeof(log));
		fake_drive_complete(fake, 0, sqe->cid, NVME_SC_SUCCESS, 0);
	}
	fake->log_pages++;
}

static void run_admin(struct fake_drive *fake, const struct nvme_sqe *sqe)
{
	uint32_t result = 0;

	if (fake_service_run(fake, sqe))
		return;
	if (sqe->opcode == nvme_admin_get_log_page) {
		get_log_page(fake, sqe);
		return;
	}
	if (sqe->opcode == nvme_admin_identify && sqe->nsid &&
	    sqe->nsid == fake->unidentified_nsid) {
		fake_drive_complete(fake, 0, sqe->cid, NVME_SC_INTERNAL, 0);
		return;
	}
	if (sqe->opcode == nvme_admin_identify) {
		identify(fake, sqe);
	} else if (sqe->opcode == nvme_admin_set_features) {
		result = (fake->shape.queue_count - 1) * 0x10001;
	} else if (sqe->opcode == nvme_admin_abort_cmd) {
		result = !abort_command(fake, sqe->cdw10, sqe->cdw10 >> 16);
		fake->aborts++;
	} else {
		manage_queue(fake, sqe);
	}
	fake_drive_complete(fake, 0, sqe->cid, NVME_SC_SUCCESS, result);
}

static void accept_io(struct fake_drive *fake, uint16_t id, const struct nvme_sqe *sqe)
{
	fake->last_command = *sqe;
	fake->commands++;
	for (unsigned i = 0; i < fake->held_count; i++)
		fake_require(fake,
			     fake->held[i].queue != id || fake->held[i].command.cid != sqe->cid);
	if (!fake->holds_commands) {
		run_io(fake, id, sqe);
	} else if (fake_require(fake, fake->held_count < FAKE_MAX_HELD)) {
		fake->held[fake->held_count].command = *sqe;
		fake->held[fake->held_count++].queue = id;
	}
}

static void ring_doorbell(struct fake_drive *fake, size_t offset, uint32_t value)
{
	size_t stride = 4U << fake->shape.doorbell_stride, index = offset / stride, id = index / 2;

	if (!fake_require(fake, offset % stride == 0 && id <= FAKE_QUEUES &&
					value < fake->queues[id].entries))
		return;

	struct fake_drive_queue *queue = &fake->queues[id];

	if (index % 2) {
		queue->completion_head = value;
		return;
	}
	fake->doorbells += id != 0;
	fake_require(fake, value != queue->submission_head);
	while (queue->submission_head != value && !fake->fatal) {
		struct nvme_sqe sqe = queue->submissions[queue->submission_head];

		queue->submission_head = (queue->submission_head + 1) % queue->entries;
		if (id)
			accept_io(fake, id, &sqe);
		else
			run_admin(fake, &sqe);
	}
}

static void *queue_at(struct fake_drive *fake, size_t offset)
{
	const uint32_t *halves = &fake->registers[offset / 4];

	return resolve(fake, (uint64_t)halves[1] << 32 | halves[0], PAGE);
}

static void configure(struct fake_drive *fake, uint32_t value)
{
	bool was_enabled = NVME_CC_EN(REGISTER(fake, CC));

	if (!value && fake->shape.quiet_after_disable)
		fake->quiet_until = clock_now() + fake->shape.quiet_after_disable;
	if (was_enabled && !NVME_CC_EN(value)) {
		memset(fake->queues, 0, sizeof(fake->queues));
		fake->held_count = 0;
		fake->fatal = false;
		fake->resets++;
		fake_service_reset(fake);
	} else if (!was_enabled && NVME_CC_EN(value)) {
		fake_require(fake, !fake->ready);
		fake_require(fake, NVME_CC_IOSQES(value) == 6 && NVME_CC_IOCQES(value) == 4);
		/* Hyper-V's rule. */
		fake_require(fake, (NVME_GET(REGISTER(fake, AQA), AQA_ASQS) + 1) % 64 == 0);
		fake->ready = !fake->never_ready;
		fake->ready_at = clock_now() + fake->shape.ready_after;
		fake->queues[0] = (struct fake_drive_queue){
			.submissions = queue_at(fake, NVME_REG_ASQ),
			.completions = queue_at(fake, NVME_REG_ACQ),
			.entries = NVME_GET(REGISTER(fake, AQA), AQA_ASQS) + 1,
			.phase = true,
		};
	}
	fake->shut_down = NVME_CC_SHN(value) == NVME_CC_SHN_NORMAL;
}

static uint32_t fake_read(struct pci_device *device, size_t offset)
{
	struct fake_drive *fake = fake_of(device);

	pthread_mutex_lock(&fake->lock);
	fake_require(fake, clock_now() >= fake->quiet_until);
	if (!NVME_CC_EN(REGISTER(fake, CC)) && !fake->delays_reset && !fake->is_wedged)
		fake->ready = false;
	fake_service_poll(fake);
	REGISTER(fake, CSTS) = NVME_SET(fake->ready && clock_now() >= fake->ready_at, CSTS_RDY) |
			       NVME_SET(fake->fatal, CSTS_CFS) |
			       NVME_SET(fake->service.is_paused, CSTS_PP) |
			       NVME_SET(fake->shut_down ? NVME_CSTS_SHST_CMPLT : 0, CSTS_SHST);

	uint32_t value = fake->removed ? UINT32_MAX : fake->registers[offset / 4];

	/* The shortest CAP.TO for the tests that wait it out, and else the longest. */
	if (offset == NVME_REG_CAP && !fake->never_ready && !fake->is_wedged &&
	    !fake->shape.ready_after && (!fake->shape.changes_timeout || REGISTER(fake, CC)))
		value |= (uint32_t)NVME_CAP_TO_MASK << NVME_CAP_TO_SHIFT;
	pthread_mutex_unlock(&fake->lock);
	return fake->reads_zeros ? 0 : value;
}

static void fake_write(struct pci_device *device, size_t offset, uint32_t value)
{
	struct fake_drive *fake = fake_of(device);

	if (fake->removed)
		return;
	pthread_mutex_lock(&fake->lock);
	if (offset == NVME_REG_CC)
		configure(fake, value);
	if (offset >= DOORBELLS)
		ring_doorbell(fake, offset - DOORBELLS, value);
	else
		fake->registers[offset / 4] = value;
	pthread_mutex_unlock(&fake->lock);
}

static int fake_map(struct pci_device *device, void *memory, size_t size, uint64_t *iova,
		    struct error *error)
{
	(void)error;
	fake_of(device)->mappings[1].memory = memory;
	fake_of(device)->mappings[1].size = size;
	*iova = 2ULL << MAPPING_SHIFT;
	return 0;
}

static void fake_unmap(struct pci_device *device, uint64_t iova, size_t size)
{
	struct fake_drive *fake = fake_of(device);

	fake_require(fake, fake->dma_stopped && iova == 2ULL << MAPPING_SHIFT);
	fake->mappings[1].size -= size;
}

static int fake_reset(struct pci_device *device, struct error *error)
{
	struct fake_drive *fake = fake_of(device);

	if (fake->lacks_function_reset)
		return error_set(error, -ENOTTY, "it has no function-level reset");
	pthread_mutex_lock(&fake->lock);
	configure(fake, 0);
	REGISTER(fake, CC) = REGISTER(fake, AQA) = 0;
	fake->ready = false;
	fake->is_wedged = false;
	fake->quiet_until = clock_now() + fake->shape.quiet_after_function_reset;
	fake->function_resets++;
	pthread_mutex_unlock(&fake->lock);
	return 0;
}

static void fake_stop_dma(struct pci_device *device)
{
	fake_of(device)->dma_stopped = true;
}

static void fake_close(struct pci_device *device)
{
	struct fake_drive *fake = fake_of(device);

	fake_require(fake, !fake->closed && fake->mappings[1].size == 0);
	fake->closed = true;
}

void fake_drive_init(struct fake_drive *fake, struct fake_shape shape, void *region, size_t size)
{
	static const struct pci_device_ops ops = {fake_read,  fake_write,    fake_map,	fake_unmap,
						  fake_reset, fake_stop_dma, fake_close};

	shape.queue_entries = shape.queue_entries ?: 2048;
	shape.queue_count = shape.queue_count ?: FAKE_QUEUES;
	*fake = (struct fake_drive){
		.device = {&ops, "0000:0f:00.0", shape.vendor_id, shape.device_id, 4 * PAGE,
			   1ULL << MAPPING_SHIFT},
		.shape = shape,
		.mappings = {{region, size}},
		.quiet_until = clock_now() + shape.quiet_after_function_reset,
	};
	pthread_mutex_init(&fake->lock, NULL);
	fake_service_init(fake);

	/* NVME_SET() has only 32 bits in libnvme's later releases. */
	uint64_t capabilities = (shape.queue_entries - 1U) |
				(uint64_t)shape.doorbell_stride << NVME_CAP_DSTRD_SHIFT |
				(uint64_t)NVME_CAP_CSS_NVM << NVME_CAP_CSS_SHIFT;

	if (shape.reports_zero_mqes)
		capabilities &= ~(uint64_t)NVME_CAP_MQES_MASK;
	if (shape.ready_after) {
		capabilities |= (uint64_t)NVME_CAP_CRWMS << NVME_CAP_CRMS_SHIFT;
		REGISTER(fake, CRTO) = NVME_CRTO_CRWMT_MASK;
	}
	memcpy(&REGISTER(fake, CAP), &capabilities, sizeof(capabilities));
	REGISTER(fake, VS) = shape.version ?: 0x10400;
	for (size_t i = 0; i < FAKE_NAMESPACES; i++)
		fake->media[i] = calloc(1, FAKE_NAMESPACE_SIZE);
}

void fake_drive_destroy(struct fake_drive *fake)
{
	for (size_t i = 0; i < FAKE_NAMESPACES; i++)
		free(fake->media[i]);
	pthread_mutex_destroy(&fake->lock);
}

void fake_drive_release(struct fake_drive *fake)
{
	pthread_mutex_lock(&fake->lock);
	while (fake->held_count) {
		unsigned last = --fake->held_count;

		run_io(fake, fake->held[last].queue, &fake->held[last].command);
	}
	pthread_mutex_unlock(&fake->lock);
}
