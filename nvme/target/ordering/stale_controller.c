/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps the writes of a controller that its host has given up from landing on top of newer ones,
 * while the target still believes it alive. write_hold.c covers those that are known to be dead.
 *
 * A host gives a controller up before it connects the replacement. So when a controller connects,
 * each older one of that host becomes a suspect, until it passes a liveness check (see
 * liveness_check.c). So does one whose Keep Alive is overdue, since the host may fail over to a
 * path that it already has.
 *
 * That costs nothing until a newer controller wants to write. Its write then waits while the
 * suspect's own writes are held, and until a drain has seen those in a backend end. If the suspect
 * passes, its held writes go ahead; if it ends, they are aborted. A suspect that has just been busy
 * first gets a short grace period, in which it usually passes.
 *
 * Only a write starts a hold, and only ready queues can show liveness. So a peer that has not
 * authenticated can neither hold a controller up nor pass its check for it.
 *
 * A review walks one host's controllers and decides which may write. It is needed when a write
 * waits or a controller falls overdue. Other changes can only let more of them write, so for a host
 * with many controllers they share a review, and a new controller is held until then.
 */
#include "nvme/target/ordering/stale_controller.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/ordering/controller_watch.h"
#include "nvme/target/ordering/liveness_check.h"
#include "nvme/target/ordering/write_drain.h"
#include "nvme/target/ordering/write_hold.h"

#include <limits.h>

#define GRACE_BEFORE_HOLD (200 * MILLISECOND)
#define LONGEST_HOLD (10 * SECOND)
#define REVIEWED_PER_CHANGE                                                                        \
	32 /* controllers; so a host with no more is reviewed at each change                       \
	    */

/* An upgrade carries these values. */
enum hold_flag {
	HOLD_FOR_SUSPECTS = 1 << 0, /* it waits for an older controller */
	HOLD_AS_SUSPECT = 1 << 1,   /* a newer one waits for it */
	HOLD_ANY = HOLD_FOR_SUSPECTS | HOLD_AS_SUSPECT,
	HOLD_HAS_WRITE = 1 << 2,    /* a worker has a write waiting under HOLD_FOR_SUSPECTS */
	HOLD_FAILS_WRITES = 1 << 3, /* the hold has lasted too long */
};

#define for_each_sibling(sibling, host)                                                            \
	list_for_each(struct target_controller, sibling, &(host)->controllers, stale.in_host)

static void review_soon(struct target_controller *controller);
static void post_review(struct target *target);

static struct target *target_of(const struct target_controller *controller)
{
	return controller->subsystem->target;
}

static bool has_hold(const struct target_controller *controller, enum hold_flag hold)
{
	return atomic_load(&controller->stale.holds) & hold;
}

static void hold(struct target_controller *controller, enum hold_flag reason)
{
	if (!(atomic_fetch_or(&controller->stale.holds, reason) & HOLD_ANY))
		atomic_fetch_add(&controller->host->write_holds, WRITE_HOLD_ONE_CONTROLLER);
}

static void release(struct target_controller *controller, unsigned reasons)
{
	unsigned before = atomic_fetch_and(&controller->stale.holds, ~reasons);

	if (!(before & HOLD_ANY & reasons))
		return;
	if (!(before & HOLD_ANY & ~reasons))
		atomic_fetch_sub(&controller->host->write_holds, WRITE_HOLD_ONE_CONTROLLER);
	write_holds_recheck(target_of(controller));
}

/* Holding a suspect's writes. */

static bool is_suspects_write(const struct write_drain *drain, const struct target_request *write)
{
	return &write->queue->controller->stale.drain == drain;
}

static void writes_drained(struct write_drain *drain)
{
	struct target_controller *suspect =
		container_of(drain, struct target_controller, stale.drain);
	struct stale_check *stale = &suspect->stale;

	stale->drain_is_running = false;
	if (stale->stage == SUSPECT_FINISHING_RELEASED)
		stale->stage = SUSPECT_HOLD_DUE;
	else if (stale->stage == SUSPECT_DRAINING)
		stale->stage = SUSPECT_DRAINED;
	if (!suspect->ended) {
		review_soon(suspect);
		post_review(target_of(suspect));
	}
	queue_drop_reference(suspect->admin_queue);
}

static void start_drain(struct target_controller *suspect, enum suspect_stage stage)
{
	struct stale_check *stale = &suspect->stale;

	stale->stage = stage;
	stale->drain_is_running = true;
	stale->drain = (struct write_drain){
		.concerns = is_suspects_write,
		.done = writes_drained,
		.home = target_of(suspect)->control_mailbox,
	};
	/* The controller must outlive the drain, and it lives as long as this queue. */
	queue_take_reference(suspect->admin_queue);
	write_drain_start(&stale->drain, target_of(suspect));
}

/*
 * Writes that were held for another reason run before the suspect is held, since its host may send
 * nothing more until they complete.
 */
static bool has_held_writes(const struct target_controller *suspect)
{
	/* An overdue controller is left out, or two of them would wait for each other. */
	return (has_hold(suspect, HOLD_HAS_WRITE) && suspect->stale.alive_after) ||
	       ending_queues(atomic_load(&suspect->host->write_holds));
}

static void advance_suspect_hold(struct target_controller *suspect)
{
	struct stale_check *stale = &suspect->stale;
	uint64_t now = target_of(suspect)->now;

	if (stale->stage == SUSPECT_NOT_HELD) {
		stale->stage = SUSPECT_IN_GRACE;
		if (stale->last_arrival_at && now < stale->last_arrival_at + GRACE_BEFORE_HOLD)
			stale->grace_ends_at = now + GRACE_BEFORE_HOLD;
	}
	/*
	 * A controller whose admin queue has stopped is about to end, and write_hold.c takes over.
	 */
	if (now < stale->grace_ends_at || stale->drain_is_running || suspect->admin_queue->stopped)
		return;
	if (stale->stage == SUSPECT_IN_GRACE && !has_held_writes(suspect)) {
		start_drain(suspect, SUSPECT_FINISHING_RELEASED);
	} else if (stale->stage == SUSPECT_HOLD_DUE) {
		log_debug("%s: holding the writes of controller %u until host %s shows that it "
			  "still has it",
			  suspect->subsystem->nqn, suspect->cntlid, suspect->host->nqn);
		hold(suspect, HOLD_AS_SUSPECT);
		stale->fails_writes_at = now + LONGEST_HOLD;
		watch_activate(suspect); /* for that deadline */
		start_drain(suspect, SUSPECT_DRAINING);
	}
}

static void clear_suspicion(struct target_controller *suspect, uint64_t alive_after)
{
	struct stale_check *stale = &suspect->stale;

	/*
	 * A grace period, so that a series of new controllers cannot keep its writes held for good.
	 */
	if (has_hold(suspect, HOLD_AS_SUSPECT))
		stale->grace_ends_at = target_of(suspect)->now + GRACE_BEFORE_HOLD;
	stale->alive_after = alive_after;
	stale->checked_after = 0;
	stale->stage = SUSPECT_NOT_HELD;
	release(suspect, HOLD_AS_SUSPECT | HOLD_FAILS_WRITES);
}

/* Deciding which controllers may write. */

static void advance_liveness_check(struct target_controller *controller)
{
	struct stale_check *stale = &controller->stale;
	uint64_t newest = controller->host->last_serial;

	if (stale->alive_after == newest)
		return;
	if (!liveness_check_is_needed(controller))
		clear_suspicion(controller, newest);
	else if (stale->checked_after && liveness_check_is_passed(controller))
		clear_suspicion(controller, stale->checked_after);
	/*
	 * A check that has evidence runs to its end first. Controllers that are newer than it wait.
	 */
	if (stale->alive_after != newest &&
	    (!stale->checked_after ||
	     (stale->checked_after != newest && !liveness_check_has_evidence(controller))))
		liveness_check_start(controller);
}

/* The serial number of the newest controller that need not wait for this one. */
static uint64_t lets_write(const struct target_controller *controller)
{
	const struct stale_check *stale = &controller->stale;

	return stale->stage == SUSPECT_DRAINED ? stale->checked_after : stale->alive_after;
}

/* The best two values among the controllers, so that each can find the best among the others. */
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

	list_remove(&host->in_reviews);
	host->changes_since_review = 0;
	for_each_sibling(controller, host) {
		advance_liveness_check(controller);
		rank(&allowed, controller, lets_write(controller), false);
	}
	for_each_sibling(controller, host) {
		if (controller->stale.serial <= first_other(&allowed, controller))
			release(controller, HOLD_FOR_SUSPECTS | HOLD_HAS_WRITE);
		else
			hold(controller, HOLD_FOR_SUSPECTS);
		if (has_hold(controller, HOLD_HAS_WRITE))
			rank(&writers, controller, controller->stale.serial, true);
	}
	for_each_sibling(controller, host) {
		if (lets_write(controller) < first_other(&writers, controller))
			advance_suspect_hold(controller);
	}
}

/* When to review. */

static void review_soon(struct target_controller *controller)
{
	if (!list_is_linked(&controller->host->in_reviews))
		list_append(&target_of(controller)->hosts_to_review, &controller->host->in_reviews);
}

static void review_if_write_waits(struct target_controller *controller)
{
	if (has_hold(controller, HOLD_HAS_WRITE))
		review_soon(controller);
}

static void review_listed_hosts(struct target *target)
{
	while (!list_is_empty(&target->hosts_to_review))
		review_host(list_first(&target->hosts_to_review, struct target_host, in_reviews));
}

static void review_from_message(struct message *message)
{
	struct target *target = container_of(message, struct target, review);

	atomic_exchange(&target->review_is_posted, false);
	watch_collect_reports(target, review_if_write_waits);
	review_listed_hosts(target);
}

/* On any thread. */
static void post_review(struct target *target)
{
	if (!atomic_exchange(&target->review_is_posted, true))
		mailbox_post(target->control_mailbox, &target->review, review_from_message);
}

/* For a change that is safe without a review. Returns whether there have been enough for one. */
static bool count_change(struct target_host *host)
{
	return ++host->changes_since_review * REVIEWED_PER_CHANGE >= host->controller_count;
}

void stale_checks_init(struct target *target)
{
	list_init(&target->hosts_to_review);
	watch_init(target);
}

void stale_check_add_controller(struct target_controller *controller)
{
	struct stale_check *stale = &controller->stale;

	stale->serial = stale->alive_after = ++controller->host->last_serial;
	list_append(&controller->host->controllers, &stale->in_host);
	watch_add(controller);
	if (count_change(controller->host))
		review_host(controller->host);
	else
		hold(controller, HOLD_FOR_SUSPECTS);
}

void stale_check_inherit_controller(struct target_controller *controller)
{
	list_append(&controller->host->controllers, &controller->stale.in_host);
	watch_add(controller);
	if (has_hold(controller, HOLD_ANY))
		atomic_fetch_add(&controller->host->write_holds, WRITE_HOLD_ONE_CONTROLLER);
	/* It may be waiting for a controller that was not carried over. */
	review_soon(controller);
	post_review(target_of(controller));
}

void stale_check_remove_controller(struct target_controller *controller)
{
	struct target_host *host = controller->host;

	list_remove(&controller->stale.in_host);
	watch_remove(controller);
	release(controller, UINT_MAX);
	/* The last review takes the host off the list, before it is freed. */
	if (count_change(host) || list_is_empty(&host->controllers))
		review_host(host);
}

void stale_check_release_controller(struct target_controller *controller)
{
	if (atomic_load(&controller->watch.is_reported))
		watch_collect_reports(target_of(controller), review_if_write_waits);
}

/* The timer. */

/*
 * Fails writes that have been held too long: a host without Keep Alive may send nothing, and so
 * give no evidence, until it has an answer.
 */
static void limit_hold(struct target_controller *controller, uint64_t now)
{
	struct stale_check *stale = &controller->stale;

	if (!has_hold(controller, HOLD_AS_SUSPECT))
		return;
	atomic_fetch_and(&stale->holds, ~HOLD_FAILS_WRITES);
	if (target_heard_until(target_of(controller)) < stale->fails_writes_at ||
	    liveness_check_has_evidence(controller))
		return;
	stale->fails_writes_at = now + LONGEST_HOLD;
	atomic_fetch_or(&stale->holds, HOLD_FAILS_WRITES);
	write_holds_recheck(target_of(controller));
}

static bool has_waiting_commands(const struct target_controller *controller)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller) {
		if (counter_read(&queue->cancellable_waits))
			return true;
	}
	return false;
}

static bool needs_every_tick(const struct target_controller *controller)
{
	return has_hold(controller, HOLD_HAS_WRITE | HOLD_FAILS_WRITES) ||
	       (has_hold(controller, HOLD_AS_SUSPECT) && has_waiting_commands(controller));
}

static uint64_t next_deadline(const struct target_controller *controller)
{
	return MIN(liveness_check_overdue_at(controller),
		   has_hold(controller, HOLD_AS_SUSPECT) ? controller->stale.fails_writes_at
							 : NEVER);
}

static void tick_controller(struct target_controller *controller, uint64_t now)
{
	uint64_t allowed = lets_write(controller);
	bool is_quiet = liveness_check_tick(controller, now);

	limit_hold(controller, now);
	advance_liveness_check(controller);
	if (lets_write(controller) < allowed ||
	    (lets_write(controller) > allowed && count_change(controller->host)))
		review_soon(controller);
	review_if_write_waits(controller);
	if (is_quiet && !needs_every_tick(controller))
		watch_rest(controller, next_deadline(controller));
	else
		watch_stay_active(controller);
}

void stale_checks_tick(struct target *target)
{
	watch_collect_reports(target, review_if_write_waits);
	watch_expire(target);
	list_for_each_safe(struct target_controller, controller, &target->watch.active,
			   watch.in_watch)
		tick_controller(controller, target->now);
	review_listed_hosts(target);
}

/* The workers' side. */

bool stale_check_holds_writes(const struct target_queue *queue)
{
	atomic_uint *holds = &queue->controller->stale.holds;
	unsigned seen = atomic_load(holds);

	if ((seen & (HOLD_FOR_SUSPECTS | HOLD_HAS_WRITE)) == HOLD_FOR_SUSPECTS) {
		atomic_fetch_or(holds, HOLD_HAS_WRITE);
		watch_report(queue);
		post_review(queue->target);
	}
	return seen & HOLD_ANY;
}

bool stale_check_fails_held_writes(const struct target_queue *queue)
{
	return has_hold(queue->controller, HOLD_FAILS_WRITES);
}
