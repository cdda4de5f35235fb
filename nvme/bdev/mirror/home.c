/* SPDX-License-Identifier: BSD-3-Clause */
/* The worker that does a mirror's own work: its poll, its timer, and what tasks wait for. */
#include "nvme/bdev/mirror/engine.h"

#include "nvme/support/crc32c.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define TICK (100 * MILLISECOND)
#define MIN_RETRY_DELAY SECOND
#define MAX_RETRY_DELAY (64 * SECOND)

/* What members miss. */

void home_note_missed_writes(struct mirror *mirror, unsigned members)
{
	struct regions touched;

	if (!members)
		return;
	shared_regions_read(&mirror->touched, &touched);
	for_each_slot(slot, members) {
		regions_add(&mirror->record.missed[slot], &touched);
		regions_add(&mirror->record.missed[slot], &mirror->round.unflushed);
	}
}

static void forget_copies(struct mirror_member *member)
{
	regions_clear(&member->copied);
	regions_clear(&member->flushing);
}

/* The member's blocks become the truth, so wherever it differed, all the others may now. */
static void make_reference(struct mirror *mirror, unsigned slot)
{
	struct mirror_record *record = &mirror->record;

	for_each_slot(other, record->used) {
		if (other != slot)
			regions_add(&record->missed[other], &record->missed[slot]);
		forget_copies(&mirror->members[other]);
	}
	regions_clear(&record->missed[slot]);
	copy_restart(mirror);
}

void home_choose_readers(struct mirror *mirror)
{
	union mirror_roles old = mirror_roles(mirror), roles;
	const struct regions *missed = mirror->record.missed;
	struct regions unsynced = {0};
	unsigned equal = 0;

	for_each_slot(slot, old.current)
		if (regions_are_empty(&missed[slot]))
			equal |= SLOT_BIT(slot);
	if (!equal) {
		equal = SLOT_BIT(first_slot(old.current));
		make_reference(mirror, first_slot(equal));
	}
	for_each_slot(slot, old.current)
		regions_add(&unsynced, &missed[slot]);
	for_each_word(i)
		if (mirror->unsynced.words[i] != unsynced.words[i])
			mirror->unsynced.words[i] = unsynced.words[i];
	do {
		roles = old;
		roles.readers = mirror->is_move ? SLOT_BIT(0) : equal & old.current;
	} while (!mirror_change_roles(mirror, &old, roles));
}

void home_postpone_return(struct mirror *mirror, unsigned slot)
{
	struct mirror_member *member = &mirror->members[slot];

	member->retry_delay = MIN(MAX(2 * member->retry_delay, MIN_RETRY_DELAY), MAX_RETRY_DELAY);
	member->retry_at = mirror->home.now + member->retry_delay;
}

void home_note_drops(struct mirror *mirror)
{
	unsigned dropped = mirror->home.writers & ~mirror_roles(mirror).writers;

	if (!dropped)
		return;
	mirror->home.writers &= ~dropped;
	home_note_missed_writes(mirror, dropped);
	for_each_slot(slot, dropped) {
		struct mirror_member *member = &mirror->members[slot];
		const char *why = member->why_dropped;

		forget_copies(member);
		if (time_since(member->joined_at, mirror->home.now) > MAX_RETRY_DELAY)
			member->retry_delay = 0;
		home_postpone_return(mirror, slot);
		if (why && !mirror->expects_stop)
			log_warning("mirror %s: member %s was dropped, as %s; it is caught up "
				    "when it works again",
				    mirror->bdev.name, member->device->bdev->name, why);
	}
	home_choose_readers(mirror);
	copy_restart(mirror);
	home_publish(mirror);
}

/* Reports. */

static uint64_t size_of_regions(const struct mirror *mirror, const struct regions *regions)
{
	uint32_t count = record_region_count(&mirror->record);
	uint64_t blocks = (uint64_t)regions_count(regions) << mirror->region_shift;

	if (regions_have(regions, count - 1))
		blocks -= ((uint64_t)count << mirror->region_shift) - mirror->record.block_count;
	return blocks << mirror->block_shift;
}

static void publish_copy(struct mirror *mirror, struct mirror_info *info)
{
	struct mirror_copy *copy = &mirror->copy;
	struct regions missed = {0}, left = {0};

	for_each_slot(slot, mirror->record.used) {
		const struct mirror_member *member = &mirror->members[slot];
		struct regions own = mirror->record.missed[slot];

		if (!(mirror->home.writers & SLOT_BIT(slot)) &&
		    (!member->device || member->why_dropped))
			continue;
		regions_add(&missed, &own);
		regions_remove(&own, &member->copied);
		regions_add(&left, &own);
	}

	uint64_t size = size_of_regions(mirror, &left);
	uint64_t partial = copy->cursor & ((1ULL << mirror->region_shift) - 1);

	if (regions_are_empty(&missed))
		copy->total = copy->unreadable_bytes = 0;
	else
		copy->total = MAX(copy->total, size_of_regions(mirror, &missed));
	info->copy_total = copy->total;
	info->copy_done = copy->total - size + MIN(size, partial << mirror->block_shift);
	info->bytes_copied = copy->bytes_copied;
	info->unreadable_bytes = copy->unreadable_bytes;
}

void home_publish(struct mirror *mirror)
{
	const struct mirror_record *record = &mirror->record;
	struct mirror_info *info = &mirror->info;

	home_note_missed_writes(mirror, record->used & ~mirror->home.writers);
	pthread_mutex_lock(&mirror->info_lock);
	for_each_slot(slot, ALL_SLOTS) {
		struct mirror_member_info *member = &info->members[slot];

		member->state = record->used & SLOT_BIT(slot) ? MIRROR_MISSING : MIRROR_EMPTY;
		memcpy(member->name, record->slots[slot].name, sizeof(member->name));
		memcpy(member->uuid, record->slots[slot].uuid, sizeof(member->uuid));
		member->bytes_behind = size_of_regions(mirror, &record->missed[slot]);
	}
	publish_copy(mirror, info);
	memcpy(info->uuid, record->uuid, sizeof(info->uuid));
	info->generation = record->generation;
	info->scrub = record->scrub;
	info->scrub_done = record->scrubbed_blocks << mirror->block_shift;
	info->differing_blocks = record->differing_blocks;
	info->repaired_blocks = record->repaired_blocks;
	info->scrubbed_at = record->scrubbed_at;
	pthread_mutex_unlock(&mirror->info_lock);
}

uint64_t home_count_host_ios(const struct mirror *mirror)
{
	uint64_t count = 0;

	for (unsigned i = 0; i < mirror->stack.set->thread_count; i++)
		count += counter_read(&mirror->workers[i].host_ios);
	return count;
}

/* What tasks wait for. */

static void count_drained_worker(struct message *message)
{
	struct mirror *mirror = container_of(message, struct mirror_worker, drain)->mirror;

	mirror->task.awaited--;
	mirror->home.has_work = true;
}

static void report_drain(struct message *message)
{
	const struct mirror *mirror = container_of(message, struct mirror_worker, drain)->mirror;

	mailbox_post(&mirror->home.thread->mailbox, message, count_drained_worker);
}

/* It reports in its next poll. So after two drains, each worker has made a whole poll since. */
void mirror_end_drain(struct mirror_worker *worker)
{
	worker->is_draining = false;
	mailbox_post(&worker->thread->mailbox, &worker->drain, report_drain);
}

static void begin_epoch(struct message *message)
{
	struct mirror_worker *worker = container_of(message, struct mirror_worker, drain);

	worker->is_draining = true;
	worker->epoch = !worker->epoch;
	if (!worker->active[!worker->epoch])
		mirror_end_drain(worker);
}

void task_drain(struct mirror *mirror, task_step *next)
{
	mirror->task.next = next;
	mirror->task.awaited = mirror->stack.set->thread_count;
	for (unsigned i = 0; i < mirror->stack.set->thread_count; i++)
		mailbox_post(&mirror->workers[i].thread->mailbox, &mirror->workers[i].drain,
			     begin_epoch);
}

void task_commit(struct mirror *mirror, task_step *next)
{
	mirror->task.next = next;
	mirror->task.awaited_commit = mirror->commit.started + 1;
	mirror->commit.is_wanted = true;
}

static void start_task(struct mirror *mirror)
{
	struct mirror_task *task = &mirror->task;

	if (!list_is_empty(&task->calls)) {
		task->call =
			container_of(list_take_first(&task->calls), struct mirror_call, in_mirror);
		task->next = call_start;
	} else if (mirror->round.is_wanted) {
		round_start(mirror, NULL);
	} else {
		join_any(mirror);
	}
}

/* A step that names itself as the next is repeated whenever the home wakes. */
static unsigned task_advance(struct mirror *mirror, bool may_start)
{
	struct mirror_task *task = &mirror->task;

	if (!task->next && may_start)
		start_task(mirror);
	if (!task->next || task->awaited || mirror->commit.ended < task->awaited_commit)
		return 0;

	task_step *step = task->next;

	task->next = NULL;
	step(mirror);
	return task->next != step;
}

/* The poll. */

static void check_members(struct mirror *mirror)
{
	for_each_slot(slot, mirror_roles(mirror).writers) {
		const struct mirror_device *device = mirror->members[slot].device;

		if (bdev_get_reach(device->bdev) != BDEV_REACHABLE)
			member_give_up(mirror, slot, "it went out of reach");
		else if (device_was_reset(device))
			member_note_reset(mirror, slot);
	}
	mirror_update_reach(mirror);
}

void home_wake_at(struct mirror *mirror, uint64_t time)
{
	mirror->home.wake_at = MIN(mirror->home.wake_at, time);
}

static void arm_timer(struct mirror_home *home)
{
	struct itimerspec time = {
		.it_value = {(time_t)(home->wake_at / SECOND), (long)(home->wake_at % SECOND)}};

	if (home->thread->epoll_fd >= 0 && home->wake_at != home->armed_for)
		timerfd_settime(home->timer_fd, TFD_TIMER_ABSTIME, &time, NULL);
	home->armed_for = home->wake_at;
}

static void say_farewell(struct message *message)
{
	call_end(container_of(message, struct mirror, home.farewell));
}

static bool is_quiet(const struct mirror *mirror)
{
	return !mirror->task.next && mirror->commit.step == COMMIT_IDLE && copy_is_idle(mirror);
}

static unsigned do_work(struct mirror *mirror)
{
	struct mirror_home *home = &mirror->home;
	unsigned pause = mirror->pause_wanted, work = 0;
	bool may_start = !pause && !home->is_stopping;

	if (pause && pause == mirror->pause_reached)
		return 0;
	if (home->now >= home->next_tick) {
		home->next_tick = home->now + TICK;
		check_members(mirror);
		round_tick(mirror);
		home_publish(mirror);
	}
	home->wake_at = home->next_tick;
	home_note_drops(mirror);
	work += task_advance(mirror, may_start);
	work += commit_advance(mirror, may_start);
	work += copy_advance(mirror, may_start);
	if (pause && !work && is_quiet(mirror))
		mirror->pause_reached = pause; /* from here on, the control thread reads it all */
	return work;
}

static unsigned home_poll(struct bdev_channel *channel, uint64_t now)
{
	struct mirror *mirror = container_of(channel, struct mirror, home.channel);
	struct mirror_home *home = &mirror->home;

	if (likely(!home->has_work && now < home->wake_at))
		return 0;
	home->has_work = false;
	home->now = now;
	home->wake_at = now + TICK;

	unsigned work = do_work(mirror);

	home->has_work |= work;
	if (home->has_stopped) {
		bdev_channel_stop(channel);
		mailbox_post(&home->thread->mailbox, &home->farewell, say_farewell);
	} else if (!home->has_work) {
		arm_timer(home);
	}
	return work;
}

static bool home_needs_polling(const struct bdev_channel *channel)
{
	return container_of(channel, struct mirror_home, channel)->has_work;
}

static void receive_kick(struct message *message)
{
	struct mirror *mirror = container_of(message, struct mirror, home.kick);

	mirror->is_kicked = false;
	mirror->home.has_work = true;
}

void mirror_kick(struct mirror *mirror)
{
	if (!atomic_exchange(&mirror->is_kicked, true))
		mailbox_post(&mirror->home.thread->mailbox, &mirror->home.kick, receive_kick);
}

/* No kick may be on its way when the mirror is freed, so this takes the last one for itself. */
void home_stop(struct mirror *mirror)
{
	if (atomic_exchange(&mirror->is_kicked, true))
		mirror->task.next = home_stop;
	else
		mirror->home.has_stopped = true;
}

static void receive_start(struct message *message)
{
	struct mirror *mirror = container_of(message, struct mirror, home.start);
	struct mirror_home *home = &mirror->home;
	struct epoll_event event = {.events = EPOLLIN | EPOLLET};

	if (home->thread->epoll_fd >= 0 &&
	    epoll_ctl(home->thread->epoll_fd, EPOLL_CTL_ADD, home->timer_fd, &event) < 0) {
		log_warning("mirror %s: its worker cannot sleep: epoll: %m", mirror->bdev.name);
		home->channel.needs_polling = NULL;
	}
	home->has_work = true;
	bdev_channel_start(home->thread, &home->channel);
}

void mirror_start(struct mirror *mirror)
{
	assert(!mirror->is_started);
	mirror->is_started = true;
	mailbox_post(&mirror->home.thread->mailbox, &mirror->home.start, receive_start);
}

int home_setup(struct mirror *mirror, struct error *error)
{
	struct mirror_home *home = &mirror->home;
	const struct bdev_set *set = mirror->stack.set;
	const char *name = mirror->bdev.name;

	/* A dry run's set has no workers. */
	home->thread = &set->threads[crc32c(name, strlen(name)) % MAX(set->thread_count, 1U)];
	home->channel.poll = home_poll;
	home->channel.needs_polling = home_needs_polling;
	home->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (home->timer_fd < 0)
		return error_set(error, -errno, "%s: cannot make a timer: %m", name);
	return 0;
}

void home_teardown(struct mirror *mirror)
{
	if (mirror->home.timer_fd >= 0)
		close(mirror->home.timer_fd);
	bdev_channel_stop(&mirror->home.channel);
}
