/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps the writes of a controller that its host has given up from landing on top of newer ones,
 * while the target still believes it alive. fence.c covers those that are known to be dead.
 *
 * A host gives a controller up before it connects the replacement. So when a controller connects,
 * each older one of that host goes on trial: it must show that the host still has it. One whose
 * Keep Alive is overdue goes on trial too, since the host may fail over to a path that it already
 * has. trial.c weighs the evidence.
 *
 * A trial costs nothing until a newer controller wants to write. That write waits while the suspect
 * is put in quarantine: its own writes are held, and a barrier waits for those in a backend. A
 * suspect that passes gets its writes back, and one that ends takes them with it. One that has just
 * been busy is first spared for a moment, which is usually enough for it to pass.
 *
 * Only a write sets a quarantine off, and only ready queues bear witness, so a peer that has not
 * authenticated can neither hold a controller up nor vouch for it.
 */
#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/target/controller.h"

#include <limits.h>

#define SPARING (200 * MILLISECOND)
#define LONGEST_HOLD (10 * SECOND)

enum doubt_hold {
	HOLD_FOR_SUSPECTS = 1 << 0,
	HOLD_IN_QUARANTINE = 1 << 1,
	HOLD_ANY = HOLD_FOR_SUSPECTS | HOLD_IN_QUARANTINE,
	HOLD_HAS_WRITE = 1 << 2, /* set by a worker, with HOLD_FOR_SUSPECTS */
	HOLD_REFUSES = 1 << 3,
};

#define for_each_sibling(sibling, host)                                                            \
	list_for_each(struct target_controller, sibling, &(host)->controllers, doubt.in_host)

static void review_host(struct target_host *host);

static struct target *target_of(const struct target_controller *controller)
{
	return controller->subsystem->target;
}

static bool has_hold(const struct target_controller *controller, enum doubt_hold hold)
{
	return atomic_load(&controller->doubt.holds) & hold;
}

static void hold(struct target_controller *controller, enum doubt_hold reason)
{
	if (!(atomic_fetch_or(&controller->doubt.holds, reason) & HOLD_ANY))
		atomic_fetch_add(&controller->host->fences, FENCES_ONE_DOUBT);
}

static void release(struct target_controller *controller, unsigned reasons)
{
	unsigned before = atomic_fetch_and(&controller->doubt.holds, ~reasons);

	if (!(before & HOLD_ANY & reasons))
		return;
	if (!(before & HOLD_ANY & ~reasons))
		atomic_fetch_sub(&controller->host->fences, FENCES_ONE_DOUBT);
	fence_wake_workers(target_of(controller));
}

/* Quarantine. */

static bool is_suspects_write(const struct write_barrier *barrier,
			      const struct target_request *write)
{
	return &write->queue->controller->doubt.barrier == barrier;
}

static void barrier_passed(struct write_barrier *barrier)
{
	struct target_controller *suspect =
		container_of(barrier, struct target_controller, doubt.barrier);
	struct controller_doubt *doubt = &suspect->doubt;

	doubt->barrier_is_out = false;
	if (doubt->stage == QUARANTINE_CATCHING_UP)
		doubt->stage = QUARANTINE_DUE;
	else if (doubt->stage == QUARANTINE_DRAINING)
		doubt->stage = QUARANTINE_DRAINED;
	if (!suspect->ended)
		review_host(suspect->host);
	queue_drop_reference(suspect->admin_queue);
}

static void start_barrier(struct target_controller *suspect, enum quarantine_stage stage)
{
	struct controller_doubt *doubt = &suspect->doubt;

	doubt->stage = stage;
	doubt->barrier_is_out = true;
	doubt->barrier = (struct write_barrier){
		.concerns = is_suspects_write,
		.passed = barrier_passed,
		.home = target_of(suspect)->control_mailbox,
	};
	/* The controller must outlive the barrier, and it lives as long as this queue. */
	queue_take_reference(suspect->admin_queue);
	write_barrier_start(&doubt->barrier, target_of(suspect));
}

/* Those go first, since their host may say nothing more until they are answered. */
static bool has_held_writes(const struct target_controller *suspect)
{
	/* Two overdue ones would wait for each other. */
	return (has_hold(suspect, HOLD_HAS_WRITE) && suspect->doubt.outlived) ||
	       atomic_load(&suspect->host->fences) % FENCES_ONE_DOUBT;
}

static void advance_quarantine(struct target_controller *suspect)
{
	struct controller_doubt *doubt = &suspect->doubt;
	uint64_t now = target_of(suspect)->now;

	if (doubt->stage == QUARANTINE_NONE) {
		doubt->stage = QUARANTINE_SPARING;
		if (doubt->last_arrival_at && now < doubt->last_arrival_at + SPARING)
			doubt->spared_until = now + SPARING;
	}
	/* With its admin queue stopped it is about to end, and the fence takes over. */
	if (now < doubt->spared_until || doubt->barrier_is_out || suspect->admin_queue->stopped)
		return;
	if (doubt->stage == QUARANTINE_SPARING && !has_held_writes(suspect)) {
		start_barrier(suspect, QUARANTINE_CATCHING_UP);
	} else if (doubt->stage == QUARANTINE_DUE) {
		log_debug("%s: holding the writes of controller %u until host %s shows that it "
			  "still has it",
			  suspect->subsystem->nqn, suspect->cntlid, suspect->host->nqn);
		hold(suspect, HOLD_IN_QUARANTINE);
		doubt->refuses_at = now + LONGEST_HOLD;
		start_barrier(suspect, QUARANTINE_DRAINING);
	}
}

static void acquit(struct target_controller *suspect, uint64_t outlived)
{
	struct controller_doubt *doubt = &suspect->doubt;

	/* So that newcomers in a row cannot keep its writes held for good. */
	if (has_hold(suspect, HOLD_IN_QUARANTINE))
		doubt->spared_until = target_of(suspect)->now + SPARING;
	doubt->outlived = outlived;
	doubt->trial = 0;
	doubt->stage = QUARANTINE_NONE;
	release(suspect, HOLD_IN_QUARANTINE | HOLD_REFUSES);
}

/* Verdicts. */

static void advance_trial(struct target_controller *controller)
{
	struct controller_doubt *doubt = &controller->doubt;
	uint64_t newest = controller->host->last_serial;

	if (doubt->outlived == newest)
		return;
	if (!trial_is_needed(controller))
		acquit(controller, newest);
	else if (doubt->trial && trial_is_passed(controller))
		acquit(controller, doubt->trial);
	/* A trial that has evidence runs to its end, and controllers newer than it wait. */
	if (doubt->outlived != newest &&
	    (!doubt->trial || (doubt->trial != newest && !trial_has_evidence(controller))))
		trial_start(controller);
}

/* The newest controller that need not wait for this one. */
static uint64_t lets_write(const struct target_controller *controller)
{
	const struct controller_doubt *doubt = &controller->doubt;

	return doubt->stage == QUARANTINE_DRAINED ? doubt->trial : doubt->outlived;
}

/* The two controllers that come first by some measure, so that each can find the first other. */
struct first_two {
	const struct target_controller *first;
	uint64_t values[2];
};

static void rank(struct first_two *two, const struct target_controller *controller, uint64_t value,
		 bool highest_first)
{
	if (highest_first ? value > two->values[0] : value < two->values[0])
		*two = (struct first_two){controller, {value, two->values[0]}};
	else if (highest_first ? value > two->values[1] : value < two->values[1])
		two->values[1] = value;
}

static uint64_t first_other(const struct first_two *two, const struct target_controller *controller)
{
	return two->values[two->first == controller];
}

static void review_host(struct target_host *host)
{
	struct first_two allowed = {.values = {UINT64_MAX, UINT64_MAX}}, writers = {0};

	for_each_sibling(controller, host) {
		advance_trial(controller);
		rank(&allowed, controller, lets_write(controller), false);
	}
	for_each_sibling(controller, host) {
		if (controller->doubt.serial <= first_other(&allowed, controller))
			release(controller, HOLD_FOR_SUSPECTS | HOLD_HAS_WRITE);
		else
			hold(controller, HOLD_FOR_SUSPECTS);
		if (has_hold(controller, HOLD_HAS_WRITE))
			rank(&writers, controller, controller->doubt.serial, true);
	}
	for_each_sibling(controller, host) {
		if (lets_write(controller) < first_other(&writers, controller))
			advance_quarantine(controller);
	}
}

static void review_all(struct target *target)
{
	list_for_each(struct target_controller, controller, &target->controllers, in_target) {
		if (controller->host->controllers.next == &controller->doubt.in_host)
			review_host(controller->host);
	}
}

void doubt_add_controller(struct target_controller *controller)
{
	struct controller_doubt *doubt = &controller->doubt;

	doubt->serial = doubt->outlived = ++controller->host->last_serial;
	list_append(&controller->host->controllers, &doubt->in_host);
	review_host(controller->host);
}

void doubt_remove_controller(struct target_controller *controller)
{
	list_remove(&controller->doubt.in_host);
	release(controller, UINT_MAX);
	review_host(controller->host);
}

/* Time. */

/* A host without Keep Alive may say nothing until it has an answer, so it gets one. */
static void limit_hold(struct target_controller *controller, uint64_t now)
{
	struct controller_doubt *doubt = &controller->doubt;

	if (!has_hold(controller, HOLD_IN_QUARANTINE))
		return;
	atomic_fetch_and(&doubt->holds, ~HOLD_REFUSES);
	if (now < doubt->refuses_at || trial_has_evidence(controller))
		return;
	doubt->refuses_at = now + LONGEST_HOLD;
	atomic_fetch_or(&doubt->holds, HOLD_REFUSES);
	fence_wake_workers(target_of(controller));
}

void doubts_tick(struct target *target)
{
	list_for_each(struct target_controller, controller, &target->controllers, in_target) {
		trial_tick(controller, target->now);
		limit_hold(controller, target->now);
	}
	review_all(target);
}

/* The workers' side. */

static void review_for_worker(struct message *message)
{
	struct target *target = container_of(message, struct target, write_waits);

	atomic_exchange(&target->write_waits_is_posted, false);
	review_all(target);
}

bool doubt_holds_writes(const struct target_queue *queue)
{
	atomic_uint *holds = &queue->controller->doubt.holds;
	unsigned seen = atomic_load(holds);
	struct target *target = queue->target;

	if (queue->qid && (seen & (HOLD_FOR_SUSPECTS | HOLD_HAS_WRITE)) == HOLD_FOR_SUSPECTS) {
		atomic_fetch_or(holds, HOLD_HAS_WRITE);
		if (!atomic_exchange(&target->write_waits_is_posted, true))
			mailbox_post(target->control_mailbox, &target->write_waits,
				     review_for_worker);
	}
	return seen & HOLD_ANY;
}

bool doubt_refuses_held_writes(const struct target_queue *queue)
{
	return has_hold(queue->controller, HOLD_REFUSES);
}
