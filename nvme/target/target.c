/* SPDX-License-Identifier: BSD-3-Clause */
/* The target as a whole: its workers and its timers. */
#include "nvme/target/target.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"
#include "nvme/support/error.h"
#include "nvme/target/admin/abort.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/admin/identify_wait.h"
#include "nvme/target/admin/stale_nsids.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/target.h"
#include "nvme/target/core/thread.h"
#include "nvme/target/core/wait.h"
#include "nvme/target/fabrics/authentication.h"
#include "nvme/target/fabrics/connect_wait.h"
#include "nvme/target/fabrics/keep_alive.h"
#include "nvme/target/nvm/bounce_buffer.h"
#include "nvme/target/nvm/rate_limit.h"
#include "nvme/target/ordering/stale_controller.h"
#include "nvme/target/ordering/write_hold.h"
#include "nvme/target/records/subsystem_records.h"
#include "nvme/target/removal.h"
#include "nvme/target/reservation/records.h"

#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

/* Hashed, because the machine id is not meant to be shown. Without one, the host name is used. */
static void derive_machine_id(uint8_t machine_id[16])
{
	char text[HOST_NAME_MAX + 1] = "";
	FILE *file = fopen("/etc/machine-id", "re");

	if (!file || !fgets(text, sizeof(text), file))
		gethostname(text, sizeof(text) - 1);
	if (file)
		fclose(file);
	uuid_generate_sha1(machine_id, *uuid_get_template("oid"), text, strlen(text));
}

struct target *target_create(struct mailbox *control_mailbox, unsigned worker_count,
			     struct error *error)
{
	static const struct target_subsystem_options discovery = {
		.nqn = NVME_DISC_SUBSYS_NAME,
		.allow_any_host = true,
	};
	struct target *target = calloc(1, sizeof(*target));
	struct target_thread *workers = cache_lines_alloc_zeroed(worker_count * sizeof(*workers));
	struct mailbox **mailboxes = calloc(worker_count, sizeof(struct mailbox *));

	if (!target || !workers || !mailboxes) {
		free(target);
		free(workers);
		free(mailboxes);
		error_set(error, -ENOMEM, "cannot create the target: out of memory");
		return NULL;
	}
	target->workers = workers;
	target->worker_mailboxes = mailboxes;
	target->worker_count = worker_count;
	target->control_mailbox = control_mailbox;
	list_init(&target->subsystems);
	list_init(&target->reservation_files);
	list_init(&target->ports);
	list_init(&target->referrals);
	list_init(&target->removals);
	list_init(&target->controllers);
	tick_wheel_init(&target->ticks);
	list_init(&target->waiting_connects);
	list_init(&target->cross_resets);
	list_init(&target->counted_hosts);
	list_init(&target->records.subsystems);
	list_init(&target->records.changed_hosts);
	list_init(&target->records.waiting_requests);
	list_init(&target->records.reservations);
	stale_checks_init(target);
	authenticator_init(&target->authenticator);
	derive_machine_id(target->machine_id);
	target->discovery = target_add_subsystem(target, &discovery, error);
	if (!target->discovery) {
		target_destroy(target);
		return NULL;
	}
	return target;
}

void target_destroy(struct target *target)
{
	list_for_each_safe(struct target_subsystem, subsystem, &target->subsystems, in_target)
		subsystem_destroy(subsystem);
	tdestroy(target->referral_tree, free);
	subsystem_records_destroy_all(target);
	reservation_records_destroy(target);
	counted_hosts_destroy(target);
	authenticator_destroy(&target->authenticator);
	free(target->workers);
	free(target->worker_mailboxes);
	free(target);
}

struct target_thread *target_add_worker(struct target *target, unsigned index,
					struct mailbox *mailbox, struct bdev_thread *bdevs)
{
	struct target_thread *thread = &target->workers[index];

	thread->target = target;
	thread->mailbox = target->worker_mailboxes[index] = mailbox;
	thread->bdevs = bdevs;
	thread->index = index;
	thread->clock.pass_time = &thread->clock.reading;
	list_init(&thread->writes_in_backend);
	list_init(&thread->drains);
	list_init(&thread->bounce_buffers.waiting_uses);
	list_init(&thread->waiting_queues);
	review_wheel_init(&thread->reviews);
	return thread;
}

void target_set_unheard_time(struct target *target, uint64_t duration)
{
	target->unheard_time = duration;
}

static bool has_abort_under_way(const struct target_controller *controller)
{
	for (size_t i = 0; i < CONTROLLER_MAX_ABORTS; i++) {
		if (controller->aborts[i].request)
			return true;
	}
	return false;
}

/* Returns when it is next due, unless its host sends a command. */
static uint64_t tick_controller(struct target_controller *controller)
{
	uint64_t now = controller->subsystem->target->now;

	aborts_tick(controller, now);
	stale_nsids_tick(controller);
	keep_alive_tick(controller, now);
	return has_abort_under_way(controller) ? 0 : keep_alive_next_look(controller);
}

void target_tick(struct target *target, uint64_t now)
{
	if (!target->started_at)
		target->started_at = now;
	target->now = now;
	authenticator_tick(&target->authenticator, target_heard_until(target));
	tick_wheel_turn(target, tick_controller);
	stale_checks_tick(target);
	connect_wait_tick(target);
	cross_resets_advance(target); /* a transport may linger before it releases a queue */
	identify_wait_tick(target);
	removals_advance(target);
}

struct list *target_subsystems(struct target *target)
{
	return &target->subsystems;
}

void target_thread_set_bounce_buffers(struct target_thread *thread, void *memory)
{
	bounce_buffers_set_memory(&thread->bounce_buffers, memory);
}

void target_thread_set_clock(struct target_thread *thread, const uint64_t *pass_time)
{
	thread->clock.pass_time = pass_time;
}

void target_thread_set_alarm(struct target_thread *thread,
			     void (*set_alarm)(void *context, uint64_t deadline), void *context)
{
	thread->set_alarm = set_alarm;
	thread->alarm_context = context;
	thread->alarm_at = NEVER;
}

static void review_queue(struct target_queue *queue)
{
	write_hold_review(queue);
	rate_limit_review(queue);
}

void target_thread_wake(struct target_thread *thread)
{
	thread_review_due(thread, review_queue);
}
