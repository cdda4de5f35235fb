/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/fuzz/support/draw.h"

#include "tests/unit/support/reservation_rig.h"

#define BUSY_BLOCKS 8
#define MAX_RANGES 4

static uint32_t draw_nsid(void)
{
	return one_in(32) ? PICK_OF(0, DRAWN_NAMESPACES + 1, NVME_NSID_ALL)
			  : PICK_OF(2, 2, 2, 2, 2, 1, 3, 3);
}

static uint64_t draw_block(void)
{
	return one_in(32) ? PICK_OF(FAKE_BLOCKS - 1, FAKE_BLOCKS / 2, FAKE_BLOCKS, UINT64_MAX)
			  : pick(BUSY_BLOCKS);
}

static uint32_t draw_count(void)
{
	return PICK_OF(1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 8, 8, 9, 17, 64, 256);
}

static void set(struct drawn *command, struct nvme_sqe sqe, uint32_t length, uint8_t byte)
{
	command->sqe = sqe;
	command->length = length;
	command->filled = nvme_sqe_direction(&sqe) == NVME_DIRECTION_TO_CONTROLLER ? length : 0;
	memset(command->data, byte, command->filled);
}

static void draw_transfer(struct drawn *command, uint8_t opcode)
{
	uint32_t count = draw_count();

	set(command, block_sqe(opcode, draw_nsid(), draw_block(), count),
	    opcode == nvme_cmd_write_zeroes ? 0 : count * FAKE_BLOCK_SIZE, pick(2));
	command->sqe.cdw12 |= PICK_OF(0, 0, NVME_IO_FUA, NVME_IO_DEAC) << 16;
}

static void draw_ranges(struct drawn *command, bool is_copy)
{
	uint32_t count = 1 + pick(MAX_RANGES), nsid = draw_nsid();
	size_t size = is_copy ? sizeof(struct nvme_copy_range) : sizeof(struct nvme_dsm_range);

	set(command,
	    is_copy ? copy_sqe(nsid, draw_block(), count)
		    : SQE(.opcode = nvme_cmd_dsm, .nsid = nsid, .cdw10 = count - 1,
			  .cdw11 = NVME_DSMGMT_AD),
	    count * size, 0);
	for (uint32_t i = 0; i < count; i++) {
		uint64_t first = draw_block();
		uint32_t blocks = draw_count();
		const struct nvme_copy_range source = {.slba = first + FAKE_BLOCKS / 2 * pick(2),
						       .nlb = blocks - 1};
		const struct nvme_dsm_range range = {.slba = first, .nlb = blocks};

		memcpy(command->data + i * size, is_copy ? (const void *)&source : &range, size);
	}
}

static void draw_reservation(struct drawn *command)
{
	uint32_t type = WE + pick(EAAR);
	uint64_t verb = PICK_OF(REGISTER, REGISTER, REGISTER, ACQUIRE(type), ACQUIRE(type),
				PREEMPT(type), ABORT(type), ABORT(type), RELEASE(type), CLEAR,
				UNREGISTER, REPLACE | IGNORING_KEY, REGISTER | PERSISTING);
	const uint64_t keys[] = {PICK_OF(1, 1, 2, 0), PICK_OF(1, 1, 2, 0)};
	const struct nvme_sqe sqe = SQE(.opcode = verb, .nsid = draw_nsid(), .cdw10 = verb >> 8);

	set(command, sqe, sqe.opcode == nvme_cmd_resv_release ? 8 : 16, 0);
	memcpy(command->data, keys, sizeof(keys));
}

void draw_io_command(struct drawn *command)
{
	uint8_t opcode =
		PICK_OF(nvme_cmd_write, nvme_cmd_write, nvme_cmd_write, nvme_cmd_read,
			nvme_cmd_read, nvme_cmd_compare, nvme_cmd_write_zeroes, nvme_cmd_flush,
			nvme_cmd_dsm, nvme_cmd_copy, nvme_cmd_copy, nvme_cmd_resv_register,
			nvme_cmd_resv_register, nvme_cmd_resv_register, nvme_cmd_resv_report);

	if (opcode == nvme_cmd_flush) {
		set(command, SQE(.opcode = opcode, .nsid = draw_nsid()), 0, 0);
	} else if (opcode == nvme_cmd_dsm || opcode == nvme_cmd_copy) {
		draw_ranges(command, opcode == nvme_cmd_copy);
	} else if (opcode == nvme_cmd_resv_register) {
		draw_reservation(command);
	} else if (opcode == nvme_cmd_resv_report) {
		uint32_t length = PICK_OF(4096, 4, 64, 100);

		set(command, report_sqe(draw_nsid(), length), length, 0);
	} else {
		draw_transfer(command, opcode);
	}
}

void draw_first_half(struct drawn *command)
{
	uint32_t count = PICK_OF(1, 1, 1, 1, 2, 2, 8, 9);

	set(command, half_sqe(NVME_SQE_FUSE_FIRST, draw_nsid(), draw_block(), count),
	    count * FAKE_BLOCK_SIZE, pick(2));
}

void draw_second_half(struct drawn *command)
{
	struct nvme_sqe sqe = command->sqe;

	sqe.opcode = nvme_cmd_write;
	sqe.flags = NVME_SQE_PSDT_SGL | NVME_SQE_FUSE_SECOND;
	set(command, sqe, command->filled, !command->data[0]);
}

static void draw_log_page(struct drawn *command)
{
	uint32_t length = PICK_OF(4096, 4, 16, 64, 512, 1024, 8192);
	uint16_t id = PICK_OF(0, 1, 2, 3, 4, 5, NVME_LOG_LID_ANA, NVME_LOG_LID_DISCOVER,
			      NVME_LOG_LID_RESERVATION, NVME_LOG_LID_FID_SUPPORTED_EFFECTS);

	id |= PICK_OF(0, FAKE_RETAIN_EVENT, 1 << 8);
	set(command, log_sqe(id, PICK_OF(0, 0, 0, 4, 48, 1024, 4096, UINT64_MAX - 3), length),
	    length, 0);
	command->sqe.nsid = one_in(2) ? draw_nsid() : NVME_NSID_ALL;
}

static void draw_feature(struct drawn *command, bool sets)
{
	uint8_t id = one_in(3) ? NVME_FEAT_FID_HOST_ID + pick(3) : pick(16);
	uint32_t length = id == NVME_FEAT_FID_HOST_ID ? PICK_OF(16, 8) : 0;
	uint32_t value = PICK_OF(0, 1, 1, 2, 5000, 0x30003, 0x900, UINT32_MAX);

	set(command,
	    sets ? set_feature_sqe(id, value) : get_feature_sqe(id, PICK_OF(0, 0, 0, 1, 2, 3)),
	    length, 1);
	command->sqe.cdw11 = value;
	command->sqe.nsid = one_in(2) ? draw_nsid() : 0;
}

void draw_admin_command(struct drawn *command, uint16_t cid)
{
	unsigned choice = pick(16);

	if (choice < 2)
		set(command, SQE(.opcode = nvme_admin_keep_alive), 0, 0);
	else if (choice < 4)
		set(command, SQE(.opcode = nvme_admin_async_event), 0, 0);
	else if (choice < 7)
		set(command,
		    SQE(.opcode = nvme_admin_abort_cmd, .cdw10 = pick(3) | (uint32_t)cid << 16), 0,
		    0);
	else if (choice < 9)
		set(command, identify_sqe(pick(one_in(4) ? 32 : 4), draw_nsid()),
		    NVME_IDENTIFY_DATA_SIZE, 0);
	else if (choice < 11)
		draw_log_page(command);
	else if (choice < 14)
		draw_feature(command, choice > 11);
	else if (choice < 15)
		set(command, property_get_sqe(4 * pick(16), pick(2)), 0, 0);
	else
		set(command,
		    property_set_sqe(NVME_REG_CC,
				     PICK_OF(FAKE_CC_ENABLE, FAKE_CC_ENABLE, 0, FAKE_CC_SHUTDOWN)),
		    0, 0);
}

void perhaps_spoil(struct drawn *command)
{
	if (!one_in(16))
		return;
	for (unsigned count = 1 + pick(3); count; count--) {
		unsigned part = pick(4);

		if (part < 2)
			twist(&command->sqe, sizeof(command->sqe));
		else if (part == 2)
			twist(command->data, command->filled);
		else
			twist(&command->length, sizeof(command->length));
	}
	memset(command->data + command->filled, 0, sizeof(command->data) - command->filled);
}

void draw_rate_limits(struct target *target, struct bdev *bdev)
{
	const uint64_t limits[BDEV_LIMIT_COUNT] = {PICK_OF(0, 100, 1000, 1), PICK_OF(0, 0, 0, 1),
						   PICK_OF(0, 0, 0, 1), PICK_OF(0, 0, 0, 1)};

	target_set_rate_limits(target, bdev, limits);
}

void finish_any_io(struct slow_bdev *slow, void (*observe)(struct slow_bdev *, struct bdev_io *))
{
	if (!slow->waiting_count)
		return;
	for (unsigned skips = pick(slow->waiting_count); skips; skips--)
		list_append(&slow->waiting, list_take_first(&slow->waiting));

	struct bdev_io *io = slow_bdev_oldest(slow);
	nvme_status_t status = one_in(16) ? NVME_SC_INTERNAL : 0;

	if (io->operation != BDEV_FLUSH) {
		assert_in_range(io->first_block, 0, FAKE_BLOCKS - 1);
		assert_in_range(io->block_count, 1, FAKE_BLOCKS - io->first_block);
	}
	if (!status && observe)
		observe(slow, io);
	slow_bdev_finish(slow, status);
}
