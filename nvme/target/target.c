/* SPDX-License-Identifier: BSD-3-Clause */
/* The target as a whole: its threads and its timer. */
#include "nvme/target/controller.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

/* Hashed, because the machine id is not meant to be shown. The host name stands in for it. */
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
	struct target_thread *workers = allocate_aligned(worker_count * sizeof(*workers));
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
	list_init(&target->counted_hosts);
	records_init(&target->records);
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
	list_for_each_safe(struct target_referral, referral, &target->referrals, in_target)
		free(referral);
	records_destroy(target);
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
	list_init(&thread->bounce_buffers.waiters);
	list_init(&thread->waiting_queues);
	return thread;
}

void target_tick(struct target *target, uint64_t now)
{
	if (!target->started_at)
		target->started_at = now;
	target->now = now;
	authenticator_tick(&target->authenticator, now);
	list_for_each_safe(struct target_controller, controller, &target->controllers, in_target)
		controller_tick(controller, now);
	stale_checks_tick(target);
	identify_wait_tick(target);
	removals_advance(target);
}

struct list *target_subsystems(struct target *target)
{
	return &target->subsystems;
}
