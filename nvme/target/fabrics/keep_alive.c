/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/fabrics/keep_alive.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/fabrics/controller.h"

#include <inttypes.h>

/* The specification's two minutes, for a host that cannot send Keep Alive or need not. */
#define IDLE_TIMEOUT (120 * SECOND)

static uint64_t silence_allowed(const struct target_controller *controller)
{
	uint64_t keep_alive = controller->features.keep_alive_ms * MILLISECOND;

	if (controller_is_operational(controller))
		return keep_alive ?: controller->subsystem->is_discovery ? IDLE_TIMEOUT : NEVER;
	if (controller->was_enabled)
		return MAX(keep_alive, IDLE_TIMEOUT);
	return keep_alive ?: IDLE_TIMEOUT;
}

/* Any command is a sign of life. Sampling here costs the I/O path nothing. */
void keep_alive_note_io(struct target_controller *controller)
{
	uint64_t completions = 0;

	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller)
		completions += counter_read(&queue->completions);
	controller->heard_from_host |= completions != controller->io_completions_seen;
	controller->io_completions_seen = completions;
}

/*
 * Traffic-based Keep Alive: only a whole interval without a command is a timeout. Hosts rely on it,
 * and may let a full timeout pass between their last I/O and their next Keep Alive.
 */
static bool interval_is_running(struct target_controller *controller, uint64_t now)
{
	uint64_t length = controller->features.keep_alive_ms * MILLISECOND;
	bool had_traffic = controller->last_heard_at > controller->interval_began_at;

	if (controller->keep_alive_restarted ||
	    (had_traffic && now - controller->interval_began_at >= length))
		controller->interval_began_at = now;
	controller->keep_alive_restarted = false;
	return target_heard_until(controller->subsystem->target) <
	       controller->interval_began_at + length;
}

void keep_alive_tick(struct target_controller *controller, uint64_t now)
{
	uint64_t heard_until = target_heard_until(controller->subsystem->target);

	keep_alive_note_io(controller);
	if (controller->heard_from_host)
		controller->last_heard_at = now;
	controller->heard_from_host = false;
	if (interval_is_running(controller, now) ||
	    heard_until - MIN(controller->last_heard_at, heard_until) < silence_allowed(controller))
		return;
	log_warning("%s: ending controller %u: host %s has been silent for %" PRIu64 " ms",
		    controller->subsystem->nqn, controller->cntlid, controller->host->nqn,
		    (now - controller->last_heard_at) / MILLISECOND);
	controller_disconnect(controller);
}

/* I/O needs no look before the interval ends: only whether there was any counts. */
uint64_t keep_alive_next_look(const struct target_controller *controller)
{
	uint64_t now = target_heard_until(controller->subsystem->target);
	uint64_t interval_end =
		controller->interval_began_at + controller->features.keep_alive_ms * MILLISECOND;
	uint64_t allowed = silence_allowed(controller),
		 silence = now - MIN(controller->last_heard_at, now);
	uint64_t silence_left = silence < allowed ? allowed - silence : NEVER;

	return MIN(interval_end > now ? interval_end : NEVER, now + MIN(silence_left, SECOND));
}
