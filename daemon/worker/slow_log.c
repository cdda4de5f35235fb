/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/slow_log.h"

#include "nvme/support/log.h"
#include "nvme/target/queue.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WARNING_PERIOD (60 * SECOND)

static void copy_name(char *to, size_t size, const char *name)
{
	size_t length = strnlen(name, size - 1);

	memcpy(to, name, length);
	to[length] = '\0';
}

void slow_command_fill(struct slow_command *entry, int core, const struct target_queue *queue,
		       const struct command_record *record)
{
	const struct target_queue_identity identity = target_queue_identify(queue);
	const struct target_namespace *namespace = queue_find_namespace(queue, record->nsid);

	entry->record = *record;
	entry->flow_id = queue->flow_id;
	entry->peer = queue->peer_address;
	entry->core = core;
	entry->cntlid = identity.cntlid;
	entry->qid = queue->qid;
	copy_name(entry->host_nqn, sizeof(entry->host_nqn), identity.host_nqn);
	copy_name(entry->subsystem_nqn, sizeof(entry->subsystem_nqn), identity.subsystem_nqn);
	copy_name(entry->bdev, sizeof(entry->bdev), namespace ? namespace->bdev->name : "");
}

/* One line in a period for the whole daemon, however many commands are slow. */
static void warn(const struct slow_command *entry, enum wait_cause cause, uint64_t ended_at)
{
	static const char *const words[WAIT_CAUSE_COUNT] = {
		[WAIT_NETWORK] = "the network",	    [WAIT_BUFFER] = "a buffer",
		[WAIT_RATE_LIMIT] = "a rate limit", [WAIT_ORDERING] = "other commands",
		[WAIT_DEVICE] = "the device",
	};
	static _Atomic uint64_t quiet_until;
	uint64_t seen = atomic_load_explicit(&quiet_until, memory_order_relaxed);

	if (ended_at < seen ||
	    !atomic_compare_exchange_strong(&quiet_until, &seen, ended_at + WARNING_PERIOD))
		return;
	log_warning("flow %" PRIu64 ": a slow command for %s took %.1f ms, and waited longest for "
		    "%s; `steerctl slow` lists all, of which one a minute is logged",
		    entry->flow_id, *entry->bdev ? entry->bdev : "no single device",
		    (double)command_record_time(&entry->record) / MILLISECOND, words[cause]);
}

bool slow_log_takes(const struct slow_log *log, const struct command_record *record)
{
	uint64_t time = command_record_time(record);

	return time >= log->threshold && (record->outcome != COMMAND_ANSWERED ||
					  record->arrived_at + time >= log->cleared_at);
}

static void observe(struct command_observer *observer, const struct target_queue *queue,
		    const struct command_record *record)
{
	struct slow_log *log = container_of(observer, struct slow_log, observer);

	if (!slow_log_takes(log, record))
		return;

	struct slow_command *entry = &log->entries[log->added++ % SLOW_LOG_ENTRIES];
	enum wait_cause cause = command_record_cause(record);

	log->counts[cause]++;
	slow_command_fill(entry, log->core, queue, record);
	warn(entry, cause, record->arrived_at + command_record_time(record));
}

int slow_log_create(struct worker *worker)
{
	if (worker->slow_log)
		return 0;

	struct slow_log *log = calloc(1, sizeof(*log));

	if (!log)
		return -ENOMEM;
	list_init(&log->observer.in_worker);
	log->observer.flow_id = OBSERVE_ALL_FLOWS;
	log->observer.observe = observe;
	log->threshold = SLOW_LOG_DEFAULT_THRESHOLD;
	log->core = worker->core;
	worker->slow_log = log;
	return 0;
}

void slow_log_switch(struct worker *worker, bool is_on)
{
	list_remove(&worker->slow_log->observer.in_worker);
	if (is_on)
		list_append(&worker->observers, &worker->slow_log->observer.in_worker);
}

void slow_log_clear(struct slow_log *log)
{
	log->added = 0;
	log->cleared_at = clock_now();
	memset(log->counts, 0, sizeof(log->counts));
}
