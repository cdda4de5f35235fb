/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/commands.h"

#include <inttypes.h>
#include <stdio.h>

/* In the order in which a command meets them. */
static const enum wait_cause shown_causes[] = {WAIT_NETWORK, WAIT_BUFFER, WAIT_RATE_LIMIT,
					       WAIT_ORDERING, WAIT_DEVICE};

static const char *const cause_names[WAIT_CAUSE_COUNT] = {
	[WAIT_NETWORK] = "network",   [WAIT_BUFFER] = "buffer", [WAIT_RATE_LIMIT] = "rate_limit",
	[WAIT_ORDERING] = "ordering", [WAIT_DEVICE] = "device",
};

static const char *operation_name(uint8_t opcode)
{
	static const char *const names[UINT8_MAX + 1] = {
		[nvme_cmd_read] = "read",
		[nvme_cmd_write] = "write",
		[nvme_cmd_flush] = "flush",
		[nvme_cmd_write_zeroes] = "write_zeroes",
		[nvme_cmd_dsm] = "deallocate",
		[nvme_cmd_compare] = "compare",
		[nvme_cmd_copy] = "copy",
		[nvme_cmd_resv_register] = "reservation",
		[nvme_cmd_resv_report] = "reservation",
		[nvme_cmd_resv_acquire] = "reservation",
		[nvme_cmd_resv_release] = "reservation",
	};

	return names[opcode] ?: "unknown";
}

uint64_t rpc_wall_clock_offset(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec - clock_now();
}

static void set_time_of_day(json_object *object, const char *key, uint64_t since_epoch)
{
	time_t seconds = (time_t)(since_epoch / SECOND);
	struct tm parts = {0};
	char text[48];

	gmtime_r(&seconds, &parts);

	size_t length = strftime(text, sizeof(text), "%FT%T", &parts);

	snprintf(text + length, sizeof(text) - length, ".%06" PRIu64 "Z",
		 since_epoch % SECOND / MICROSECOND);
	json_set_text(object, key, text);
}

static void set_microseconds(json_object *object, const char *key, uint64_t time)
{
	char text[32];

	snprintf(text, sizeof(text), "%" PRIu64 ".%03" PRIu64, time / MICROSECOND,
		 time % MICROSECOND);
	json_set(object, key, json_object_new_double_s((double)time / MICROSECOND, text));
}

static void set_number_if(json_object *object, const char *key, bool is_known, uint64_t number)
{
	json_set(object, key, is_known ? json_object_new_uint64(number) : NULL);
}

json_object *rpc_describe_command(const struct command_record *record, int core,
				  uint64_t wall_clock_offset)
{
	static const char *const paths[] = {[COMMAND_ON_SOCKET] = "socket",
					    [COMMAND_ON_XDP] = "xdp",
					    [COMMAND_ON_RDMA] = "rdma"};
	static const char *const outcomes[] = {[COMMAND_ANSWERED] = "answered",
					       [COMMAND_UNANSWERED] = "unanswered",
					       [COMMAND_IN_PROGRESS] = "in_progress"};
	json_object *object = json_object_new_object();

	set_time_of_day(object, "time", record->arrived_at + wall_clock_offset);
	json_set_text(object, "operation", operation_name(record->opcode));
	json_set_number(object, "opcode", record->opcode);
	json_set_number(object, "cid", record->cid);
	json_set_number(object, "nsid", record->nsid);
	set_number_if(object, "lba", record->block_count, record->first_block);
	set_number_if(object, "blocks", record->block_count, record->block_count);
	json_set_number(object, "bytes", record->length);
	json_set_text(object, "outcome", outcomes[record->outcome]);
	set_number_if(object, "status", record->outcome == COMMAND_ANSWERED,
		      record->status & ~NVME_SC_DNR);
	json_set_text(object, "path", paths[record->path]);
	json_set_number(object, "core", core);
	json_set_text(object, "cause", cause_names[command_record_cause(record)]);
	set_microseconds(object, "total_us", command_record_time(record));

	json_object *waited = json_set(object, "waited_us", json_object_new_object());

	for (size_t i = 0; i < ARRAY_SIZE(shown_causes); i++)
		set_microseconds(waited, cause_names[shown_causes[i]],
				 record->waited[shown_causes[i]]);
	return object;
}

json_object *rpc_describe_cause_counts(const uint64_t counts[WAIT_CAUSE_COUNT])
{
	json_object *object = json_object_new_object();

	for (size_t i = 0; i < ARRAY_SIZE(shown_causes); i++)
		json_set_number(object, cause_names[shown_causes[i]], counts[shown_causes[i]]);
	return object;
}
