/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The life of a controller. It is made by an admin Connect. It ends, and frees its id, when its
 * admin queue goes or its host falls silent. Its memory lasts until its last queue is released.
 */
#include "nvme/target/fabrics/controller.h"

#include "nvme/support/cache_lines.h"
#include "nvme/support/clock.h"
#include "nvme/target/admin/ana_log.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/admin/features.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/fabrics/properties.h"
#include "nvme/target/fabrics/shutdown.h"
#include "nvme/target/ordering/stale_controller.h"
#include "nvme/target/ordering/write_hold.h"
#include "nvme/target/records/cntlids.h"
#include "nvme/target/records/known_hosts.h"

#include <stdlib.h>
#include <string.h>

static struct target_host *find_or_add_host(struct target_subsystem *subsystem, const char *nqn)
{
	struct target_host *host = nqn_tree_find(&subsystem->hosts, nqn, struct target_host);

	if (host)
		return host;
	host = cache_lines_alloc_zeroed(
		align_up(sizeof(*host) + subsystem->max_namespaces, CACHE_LINE));
	if (host) {
		memcpy(host->nqn, nqn, strnlen(nqn, NVMF_NQN_SIZE));
		list_init(&host->controllers);
		list_init(&host->in_reviews);
	}
	if (host && nqn_tree_add(&subsystem->hosts, host->nqn))
		return host;
	free(host);
	return NULL;
}

static void drop_host(struct target_subsystem *subsystem, struct target_host *host)
{
	if (--host->controller_count == 0) {
		nqn_tree_remove(&subsystem->hosts, host->nqn);
		free(host);
	}
}

struct target_controller *controller_make(struct target_subsystem *subsystem,
					  struct target_queue *admin_queue, const char *host_nqn,
					  uint16_t cntlid)
{
	struct target_controller *controller = cache_lines_alloc_zeroed(sizeof(*controller));
	struct target_host *host = controller ? find_or_add_host(subsystem, host_nqn) : NULL;

	if (!host) {
		free(controller);
		return NULL;
	}
	host->controller_count++;
	controller->host = host;
	controller->subsystem = subsystem;
	controller->limits = admin_queue->limits;
	controller->queue_limits = *controller->limits;
	/* FreeBSD and SPDK read the discovery log in one command, whatever MDTS says. */
	controller->queue_limits.max_io_size =
		subsystem->is_discovery ? BDEV_MAX_IO_SIZE
					: ana_transfer_size(subsystem, controller->limits);
	controller->admin_queue = admin_queue;
	controller->cntlid = cntlid;
	if (!controller_register(controller) || !ns_visibility_create(controller)) {
		controller_unregister(controller);
		drop_host(subsystem, host);
		free(controller);
		return NULL;
	}
	list_init(&controller->io_queues);
	list_init(&controller->cross_resets);
	list_init(&controller->events.requests);
	pthread_mutex_init(&controller->error_log.lock, NULL);
	list_append(&subsystem->controllers, &controller->in_subsystem);
	list_append(&subsystem->target->controllers, &controller->in_target);
	list_init(&controller->in_ticks);
	subsystem->controller_count++;
	subsystem->references++;
	list_init(&controller->stale.in_host);
	return controller;
}

struct target_controller *controller_create(struct target_subsystem *subsystem,
					    struct target_queue *admin_queue,
					    const struct nvmf_connect_data *data,
					    uint32_t keep_alive_ms)
{
	if (subsystem->controller_count + subsystem->avoided_cntlid_count >
	    (unsigned)(subsystem->max_cntlid - subsystem->min_cntlid))
		return NULL;

	struct target_controller *controller =
		controller_make(subsystem, admin_queue, data->hostnqn, cntlid_take(subsystem));

	if (!controller)
		return NULL;
	memcpy(controller->host_id, data->hostid, sizeof(controller->host_id));
	controller->connect_keep_alive_ms = keep_alive_ms;
	controller->keep_alive_restarted = true;
	features_reset(controller);
	controller_note_heard(controller);
	if (!admin_queue->authentication.is_required) /* else only once it has authenticated */
		stale_check_add_controller(controller);
	return controller;
}

static void destroy(struct target_controller *controller)
{
	stale_check_release_controller(controller);
	drop_host(controller->subsystem, controller->host);
	ns_visibility_destroy(controller);
	free(controller->seen.entries);
	list_remove(&controller->in_subsystem);
	subsystem_drop_reference(controller->subsystem);
	pthread_mutex_destroy(&controller->error_log.lock);
	free(controller);
}

void controller_end_io_queue(struct target_queue *queue)
{
	if (!queue->attached)
		return;
	queue->attached = false;
	write_hold_begin(queue);
	queue->ops->disconnect(queue);
}

void controller_end_io_queues(struct target_controller *controller)
{
	list_for_each(struct target_queue, queue, &controller->io_queues, in_controller)
		controller_end_io_queue(queue);
}

void controller_end(struct target_controller *controller)
{
	if (controller->ended)
		return;
	controller->ended = true;
	controller_unregister(controller);
	list_remove(&controller->in_subsystem);
	list_append(&controller->subsystem->ended_controllers, &controller->in_subsystem);
	list_remove(&controller->in_target);
	list_remove(&controller->in_ticks);
	controller->subsystem->controller_count--;
	controller_end_io_queues(controller);
	if (controller->shutdown_status == NVME_CSTS_SHST_OCCUR)
		shutdown_flush(controller);
	stale_check_remove_controller(controller);
	cross_resets_forget(controller);
	known_host_leave(controller, false);
}

void controller_disconnect(struct target_controller *controller)
{
	controller->fatal = true;
	controller_end(controller);
	controller->admin_queue->ops->disconnect(controller->admin_queue);
}

void controller_release_queue(struct target_controller *controller, struct target_queue *queue)
{
	queue->limits = controller->limits;
	if (queue == controller->admin_queue) {
		controller->admin_queue = NULL;
	} else {
		list_remove(&queue->in_controller);
		controller->io_completions_seen -= counter_read(&queue->completions);
	}
	cross_resets_advance(controller->subsystem->target);
	if (!controller->admin_queue && list_is_empty(&controller->io_queues))
		destroy(controller);
	else
		controller_advance(controller);
}
