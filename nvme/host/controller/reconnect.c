/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reconnects after a lost connection.
 *
 * Losing any connection ends the whole association, as Fabrics demands. The first thread to notice
 * ends it, and whichever polls when an attempt is due makes the next one. Each I/O queue stays its
 * own thread's: it finds its old connection dead by itself, joins the newest association, and sends
 * its commands again from the slots they never left. A thread that finds the controller locked
 * comes back later, so only the one that makes an attempt waits for it.
 *
 * The old controller may still carry out a write that it has, even after a shutdown, and that must
 * not land on a later one. So no attempt is made until the target says that the controller is gone,
 * or its Keep Alive timer must have ended it.
 */
#include "nvme/host/controller/controller.h"

#include "nvme/support/clock.h"

#include <errno.h>
#include <nvme/ioctl.h>

#define FUSED_MASK 3
#define MAX_RESENDS 5 /* a command may be what ends the connection */

static void schedule_attempt(struct nvmfx_controller *controller)
{
	controller->attempt_due =
		clock_now() + controller->options.reconnect_delay_ms * MILLISECOND;
}

void host_association_end(struct nvmfx_controller *controller)
{
	struct error ignored;

	if (!controller->admin)
		return;
	/* A shutdown, if it still gets through, ends the old controller sooner. */
	host_fabrics_shut_down(controller, &ignored);
	host_fabrics_disconnect(controller);
	controller->old_id = controller->id;
	controller->old_lost_at = clock_now();
	controller->failed_attempts = 0;
	schedule_attempt(controller);
}

/* Fails with -EINPROGRESS while there is only a bounded time to wait. */
static int check_old_controller_is_dead(struct nvmfx_controller *controller, struct error *error)
{
	uint64_t linger_time = host_fabrics_linger_time(controller);
	uint64_t waited = clock_now() - controller->old_lost_at;
	int found = 0;

	if (controller->old_lost_at && waited < linger_time)
		found = host_fabrics_find_controller(&controller->address, &controller->options,
						     &controller->extras, controller->old_id,
						     error);
	if (found == 0)
		controller->old_lost_at = 0;
	if (found <= 0)
		return found;
	return error_set(error,
			 linger_time != NEVER ||
					 waited < controller->options.timeout_ms * MILLISECOND
				 ? -EINPROGRESS
				 : -EBUSY,
			 "the target still has controller %u, which may yet carry out old writes; "
			 "set a Keep Alive timeout, so that it ends by itself",
			 controller->old_id);
}

static int attempt(struct nvmfx_controller *controller, struct error *error)
{
	/* The caller's `struct nvmfx_namespace`s were made with this limit. */
	uint32_t promised = controller->max_transfer_length;
	int failed = check_old_controller_is_dead(controller, error)
			     ?: host_fabrics_connect(controller, error);

	if (!failed && controller->max_transfer_length < promised)
		failed = error_set(error, -ESTALE,
				   "the target now takes less data in a command; open it again");
	controller->max_transfer_length = promised;
	return failed ?: host_namespaces_check(controller, error);
}

int host_association_restore(struct nvmfx_controller *controller, struct error *error)
{
	if (controller->failure.code) {
		*error = controller->failure;
		return error->code;
	}
	if (controller->admin || clock_now() < controller->attempt_due)
		return 0;
	if (!attempt(controller, error)) {
		controller->association++;
		return 0;
	}
	host_fabrics_disconnect(controller);
	schedule_attempt(controller);
	if (error->code == -EINPROGRESS)
		return 0;
	if (error->code == -ESTALE)
		error_prefix(error, "refusing to reconnect");
	else if (++controller->failed_attempts == controller->options.reconnect_attempts)
		error_prefix(error, "gave up reconnecting after %u attempts",
			     controller->failed_attempts);
	else
		return 0;
	controller->failure = *error;
	return error->code;
}

/* An unanswered command may have taken effect, so only an idempotent one is sent again. */
static bool is_safe_to_repeat(const struct nvme_sqe *command)
{
	if (command->flags & FUSED_MASK)
		return false;
	switch (command->opcode) {
	case nvme_cmd_flush:
	case nvme_cmd_write:
	case nvme_cmd_read:
	case nvme_cmd_compare:
	case nvme_cmd_write_zeroes:
	case nvme_cmd_dsm:
	case nvme_cmd_verify:
	case nvme_cmd_resv_report:
		return true;
	default:
		return false;
	}
}

static int resend(struct nvmfx_queue *queue, struct error *error)
{
	queue->failure.code = 0;
	for (uint16_t cid = 0; cid < queue->depth; cid++) {
		struct host_command *command = host_queue_find(queue, cid);

		if (!command)
			continue;
		if (!is_safe_to_repeat(&command->sqe)) {
			host_queue_complete(queue, cid,
					    NVME_STATUS(NVME_SCT_PATH, NVME_SC_CMD_ABORTED_BY_HOST),
					    0);
			continue;
		}
		if (command->resends++ == MAX_RESENDS)
			return error_set(error, -EIO,
					 "gave up on a command (opcode 0x%02x) that was sent %u "
					 "times; see the target's log",
					 command->sqe.opcode, MAX_RESENDS + 1);
		command->age = 0;
		queue->transport->submit(queue, cid);
	}
	return 0;
}

static int rejoin(struct nvmfx_controller *controller, struct nvmfx_queue *queue,
		  struct error *error)
{
	if (queue->association == controller->association)
		host_association_end(controller);
	if (host_association_restore(controller, error))
		return error->code;
	if (!controller->admin)
		return 0;

	struct nvmfx_queue *fresh =
		host_fabrics_connect_queue(controller, queue->id, queue->depth, error);

	queue->association = controller->association;
	if (!fresh) {
		if (++queue->failed_joins < controller->options.reconnect_attempts)
			return 0;
		return error_prefix(error, "gave up reconnecting after %u attempts",
				    queue->failed_joins);
	}
	queue->failed_joins = 0;
	queue->in_capsule_size = controller->in_capsule_size;
	queue->transport->take_connection(queue, fresh);
	nvmfx_queue_close(fresh);
	return resend(queue, error);
}

bool host_queue_recover(struct nvmfx_queue *queue)
{
	struct nvmfx_controller *controller = queue->controller;
	struct error error;

	if (!host_failure_is_transient(&queue->failure))
		return false;
	if (pthread_mutex_trylock(&controller->lock))
		return true;

	int failed = rejoin(controller, queue, &error);

	pthread_mutex_unlock(&controller->lock);
	if (!failed)
		return true;
	queue->failure = error;
	queue->recover = NULL;
	queue->transport->disconnect(queue);
	return false;
}
