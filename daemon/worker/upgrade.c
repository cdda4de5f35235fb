/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/upgrade.h"

#include "daemon/worker/slow_log.h"
#include "nvme/parcel/members.h"
#include "nvme/target/upgrade/queue.h"

#define COUNTER_MEMBER(name) PARCEL_NUMBER(#name, struct worker_counters, name),
static const struct parcel_member counter_members[] = {WORKER_COUNTERS(COUNTER_MEMBER){0}};

static const struct parcel_member tcp_members[] = {
	PARCEL_NUMBER("segments_in", struct tcp_counters, segments_in),
	PARCEL_NUMBER("segments_out", struct tcp_counters, segments_out),
	PARCEL_NUMBER("bad_checksums", struct tcp_counters, bad_checksums),
	PARCEL_NUMBER("out_of_order", struct tcp_counters, out_of_order),
	PARCEL_NUMBER("retransmits", struct tcp_counters, retransmits),
	PARCEL_NUMBER("timeouts", struct tcp_counters, timeouts),
	PARCEL_NUMBER("tail_probes", struct tcp_counters, tail_probes),
	PARCEL_NUMBER("ce_received", struct tcp_counters, ce_received),
	PARCEL_NUMBER("ecn_reductions", struct tcp_counters, ecn_reductions),
	{0},
};
PARCEL_OTHER_MEMBERS(struct tcp_counters);

static const struct parcel_member log_members[] = {
	PARCEL_NUMBER("threshold", struct slow_log, threshold),
	PARCEL_NUMBER("cleared_at", struct slow_log, cleared_at),
	PARCEL_NUMBER("added", struct slow_log, added),
	{0},
};
PARCEL_OTHER_MEMBERS(struct slow_log, observer, core, counts, entries);
PARCEL_FIXED_VALUE(WAIT_DEVICE, 4);

static const struct parcel_member command_members[] = {
	PARCEL_NUMBER("flow_id", struct slow_command, flow_id),
	PARCEL_NUMBER("cntlid", struct slow_command, cntlid),
	PARCEL_NUMBER("qid", struct slow_command, qid),
	PARCEL_TEXT("host_nqn", struct slow_command, host_nqn),
	PARCEL_TEXT("subsystem_nqn", struct slow_command, subsystem_nqn),
	PARCEL_TEXT("bdev", struct slow_command, bdev),
	{0},
};
PARCEL_OTHER_MEMBERS(struct slow_command, record, peer, core);

static const struct parcel_member record_members[] = {
	PARCEL_NUMBER("arrived_at", struct command_record, arrived_at),
	PARCEL_BYTES("waited", struct command_record, waited),
	PARCEL_NUMBER("first_block", struct command_record, first_block),
	PARCEL_NUMBER("block_count", struct command_record, block_count),
	PARCEL_NUMBER("nsid", struct command_record, nsid),
	PARCEL_NUMBER("length", struct command_record, length),
	PARCEL_NUMBER("status", struct command_record, status),
	PARCEL_NUMBER("cid", struct command_record, cid),
	PARCEL_NUMBER("opcode", struct command_record, opcode),
	PARCEL_AT_MOST("path", struct command_record, path, COMMAND_ON_RDMA),
	PARCEL_AT_MOST("outcome", struct command_record, outcome, COMMAND_IN_PROGRESS),
	{0},
};
PARCEL_OTHER_MEMBERS(struct command_record);
PARCEL_FIXED_VALUE(COMMAND_ON_RDMA, 2);
PARCEL_FIXED_VALUE(COMMAND_IN_PROGRESS, 2);

static void save_slow_log(const struct slow_log *log, struct parcel *parcel)
{
	parcel_begin(parcel, "slow_log");
	parcel_put_members(parcel, log_members, log);
	parcel_put_number(parcel, "is_on", slow_log_is_on(log));
	parcel_put_array(parcel, "counts", log->counts, sizeof(log->counts));
	for (size_t i = 0; i < MIN(log->added, SLOW_LOG_ENTRIES); i++) {
		parcel_begin(parcel, "command");
		parcel_put_members(parcel, command_members, &log->entries[i]);
		parcel_put_members(parcel, record_members, &log->entries[i].record);
		target_address_save(&log->entries[i].peer, "peer", parcel);
		parcel_end(parcel);
	}
	parcel_end(parcel);
}

static void load_slow_log(struct worker *worker, struct parcel_node *saved)
{
	struct slow_log *log = worker->slow_log;
	size_t count = 0;

	parcel_get_members(saved, log_members, log);
	slow_log_switch(worker, parcel_get_number(saved, "is_on"));
	parcel_get_array(saved, "counts", log->counts, sizeof(log->counts));
	parcel_for_each(each, saved, "command") {
		struct slow_command *entry = &log->entries[count++ % SLOW_LOG_ENTRIES];

		parcel_get_members(&each, command_members, entry);
		parcel_get_members(&each, record_members, &entry->record);
		entry->peer = target_address_load(&each, "peer");
		entry->core = worker->core;
	}
}

void worker_save(const struct worker *worker, struct parcel *parcel)
{
	parcel_put_members(parcel, counter_members, &worker->counters);
	parcel_put_struct(parcel, "tcp", tcp_members, &worker->counters.tcp);
	parcel_put_number(parcel, "busy_time", counter_read(&worker->loop.busy_time));
	if (worker->slow_log)
		save_slow_log(worker->slow_log, parcel);
}

void worker_load(struct worker *worker, struct parcel_node *saved)
{
	struct parcel_node slow_log = parcel_get_group(saved, "slow_log");

	parcel_get_members(saved, counter_members, &worker->counters);
	parcel_get_struct(saved, "tcp", tcp_members, &worker->counters.tcp);
	counter_add(&worker->loop.busy_time, parcel_get_number(saved, "busy_time"));
	if (parcel_exists(&slow_log) && slow_log_create(worker) == 0)
		load_slow_log(worker, &slow_log);
}
