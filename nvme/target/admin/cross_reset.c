/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A host that has lost a path asks another of its controllers, the source, to reset the impacted
 * one. Success promises that no command of that controller can take effect any more, so that the
 * host may retry them at once. A host that cannot ask waits out its Keep Alive timeout and the
 * Command Quiesce Time instead.
 *
 * The impacted controller loses its admin queue, and so ends. I/O in a backend cannot be called
 * back, so the reset stays in progress until that has ended too.
 */
#include "nvme/target/admin/cross_reset.h"

#include "nvme/bdev/core/kind.h"
#include "nvme/parcel/members.h"
#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvmfx/cross_reset_wire.h"

/* A second to notice the timeout and stop the queues, and the rest for I/O in a backend. */
#define QUIESCE_TIME_MS 5000
/*
 * The most that the field holds. A remote controller's silence is noticed after 30 s, and a write
 * that it has may land for 30 s more and its own quiesce time.
 */
#define REMOTE_QUIESCE_TIME_MS UINT16_MAX
#define NO_QUIESCE_TIME_MS 1 /* 0 would mean that it is not reported */
#define MAX_IN_PROGRESS 4

struct cross_reset {
	struct list in_source;
	struct list in_target; /* while it is in progress */
	struct target_controller *source;
	const struct target_controller *impacted; /* NULL once it has succeeded */
	uint16_t cntlid;
	uint8_t uniquifier;
};

static void drop(struct cross_reset *reset)
{
	list_remove(&reset->in_source);
	list_remove(&reset->in_target);
	free(reset);
}

static void drop_completed(struct target_controller *source)
{
	list_for_each_safe(struct cross_reset, reset, &source->cross_resets, in_source) {
		if (!reset->impacted)
			drop(reset);
	}
}

void cross_resets_forget(struct target_controller *source)
{
	list_for_each_safe(struct cross_reset, reset, &source->cross_resets, in_source)
		drop(reset);
}

void cross_reset_begin_instance(struct target_controller *controller)
{
	struct controller_instance *instance = &controller->instance;

	instance->uniquifier = (instance->uniquifier ?: arc4random()) % UINT8_MAX + 1;
	do
		arc4random_buf(&instance->random, sizeof(instance->random));
	while (!instance->random);
	drop_completed(controller);
}

static uint16_t quiesce_time_of(const struct target_subsystem *subsystem)
{
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		if (each->bdev->is_remote)
			return REMOTE_QUIESCE_TIME_MS;
	}
	return subsystem->is_discovery ? NO_QUIESCE_TIME_MS : QUIESCE_TIME_MS;
}

void cross_reset_describe_controller(const struct target_controller *controller,
				     struct nvme_id_ctrl *id)
{
	const struct controller_instance *instance = &controller->instance;
	bool is_discovery = controller->subsystem->is_discovery;
	uint16_t quiesce_time = quiesce_time_of(controller->subsystem);
	uint8_t *bytes = (uint8_t *)id;

	memcpy(bytes + ID_CTRL_CQT_OFFSET, &quiesce_time, sizeof(quiesce_time));
	if (is_discovery)
		return;
	bytes[ID_CTRL_CIU_OFFSET] = instance->uniquifier;
	memcpy(bytes + ID_CTRL_CIRN_OFFSET, &instance->random, sizeof(instance->random));
	bytes[ID_CTRL_CCRL_OFFSET] = MAX_IN_PROGRESS;
}

static bool is_quiesced(const struct target_controller *controller)
{
	return controller->ended && controller_io_has_ended(controller) &&
	       (!controller->admin_queue || atomic_load(&controller->admin_queue->is_drained));
}

static struct cross_reset *first_finished(const struct target *target)
{
	list_for_each(struct cross_reset, reset, &target->cross_resets, in_target) {
		if (reset->impacted && is_quiesced(reset->impacted))
			return reset;
	}
	return NULL;
}

void cross_resets_advance(struct target *target)
{
	struct cross_reset *reset;

	/* From the start each time, since the event may end the source and drop its others. */
	while ((reset = first_finished(target))) {
		reset->impacted = NULL;
		list_remove(&reset->in_target);
		events_raise(reset->source, EVENT_CROSS_RESET_COMPLETED);
	}
}

static bool is_named(const struct target_controller *controller, const struct nvme_sqe *sqe)
{
	return controller && controller->was_enabled &&
	       controller->cntlid == cross_reset_cntlid(sqe) &&
	       controller->instance.uniquifier == cross_reset_uniquifier(sqe) &&
	       controller->instance.random == cross_reset_random(sqe);
}

/* One that has ended may still have writes in a backend, while another has its id. */
static struct target_controller *find_impacted(const struct target_subsystem *subsystem,
					       const struct nvme_sqe *sqe)
{
	struct target_controller *live = controller_find(subsystem, cross_reset_cntlid(sqe));

	if (is_named(live, sqe))
		return live;
	list_for_each(struct target_controller, ended, &subsystem->ended_controllers,
		      in_subsystem) {
		if (is_named(ended, sqe))
			return ended;
	}
	return NULL;
}

/* A controller that is unknown here has gone, unless a second daemon serves the subsystem too. */
static bool may_be_elsewhere(const struct target_subsystem *subsystem, uint16_t cntlid)
{
	if (cntlid < subsystem->min_cntlid || cntlid > subsystem->max_cntlid)
		return true;
	for (uint32_t i = 0; i < subsystem->highest_nsid; i++) {
		const struct target_namespace *namespace = atomic_load(&subsystem->namespaces[i]);

		if (namespace && namespace->is_shared)
			return true;
	}
	return false;
}

static nvme_status_t check_room(const struct target_controller *source,
				const struct target_controller *impacted)
{
	unsigned total = 0, in_progress = 0;

	list_for_each(struct cross_reset, reset, &source->cross_resets, in_source) {
		if (reset->impacted == impacted)
			return REFUSED_SPECIFIC(CROSS_RESET_SC_IN_PROGRESS);
		total++;
		in_progress += reset->impacted != NULL;
	}
	if (in_progress == MAX_IN_PROGRESS)
		return NVME_STATUS(NVME_SCT_CMD_SPECIFIC, CROSS_RESET_SC_LIMIT_EXCEEDED);
	if (total == CROSS_RESET_LOG_ENTRIES)
		return NVME_STATUS(NVME_SCT_CMD_SPECIFIC, CROSS_RESET_SC_LOG_FULL);
	return NVME_SC_SUCCESS;
}

static nvme_status_t start(struct target_controller *source, struct target_controller *impacted)
{
	struct cross_reset *reset = malloc(sizeof(*reset));

	if (!reset)
		return NVME_SC_INTERNAL;
	*reset = (struct cross_reset){
		.source = source,
		.impacted = impacted,
		.cntlid = impacted->cntlid,
		.uniquifier = impacted->instance.uniquifier,
	};
	list_append(&source->cross_resets, &reset->in_source);
	list_append(&source->subsystem->target->cross_resets, &reset->in_target);
	if (impacted->ended)
		return NVME_SC_SUCCESS;
	log_info("%s: ending controller %u, as host %s asks through controller %u",
		 source->subsystem->nqn, impacted->cntlid, source->host->nqn, source->cntlid);
	impacted->fatal = true;
	impacted->admin_queue->ops->disconnect(impacted->admin_queue);
	return NVME_SC_SUCCESS;
}

nvme_status_t cross_reset_execute(struct target_request *request)
{
	struct target_controller *source = request->queue->controller;
	struct target_controller *impacted = find_impacted(source->subsystem, &request->sqe);
	uint16_t cntlid = cross_reset_cntlid(&request->sqe);

	if (cntlid == source->cntlid || (impacted ? impacted->host != source->host
						  : may_be_elsewhere(source->subsystem, cntlid)))
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (!impacted || is_quiesced(impacted)) {
		request->cqe.result = CROSS_RESET_IMMEDIATE_SUCCESS;
		return NVME_SC_SUCCESS;
	}
	return check_room(source, impacted) ?: start(source, impacted);
}

nvme_status_t cross_reset_log_write(struct target_request *request, struct log_window *window)
{
	struct target_controller *source = request->queue->controller;
	struct cross_reset_log page = {0};

	if (window->offset > sizeof(page))
		return REFUSED(NVME_SC_INVALID_FIELD);
	list_for_each(struct cross_reset, reset, &source->cross_resets, in_source)
		page.entries[page.count++] = (struct cross_reset_log_entry){
			.cntlid = reset->cntlid,
			.uniquifier = reset->uniquifier,
			.alternate_cntlid = CROSS_RESET_NO_ALTERNATE,
			.status = reset->impacted ? CROSS_RESET_IN_PROGRESS : CROSS_RESET_SUCCESS,
			.flags = CROSS_RESET_VALIDATED | CROSS_RESET_INITIATED,
		};
	log_window_put(window, 0, &page, sizeof(page));
	if (request->sqe.cdw10 & CROSS_RESET_LOG_REMOVE_COMPLETED)
		drop_completed(source);
	return NVME_SC_SUCCESS;
}

static const struct parcel_member reset_members[] = {
	PARCEL_NUMBER("cntlid", struct cross_reset, cntlid),
	PARCEL_NUMBER("uniquifier", struct cross_reset, uniquifier),
	{0},
};
PARCEL_OTHER_MEMBERS(struct cross_reset, in_source, in_target, source, impacted);

void cross_resets_save(const struct target_controller *source, struct parcel *parcel)
{
	list_for_each(struct cross_reset, reset, &source->cross_resets, in_source)
		parcel_put_struct(parcel, "cross_reset", reset_members, reset);
}

bool cross_resets_load(struct target_controller *source, struct parcel_node *saved)
{
	unsigned count = 0;

	parcel_for_each(each, saved, "cross_reset") {
		struct cross_reset *reset =
			count++ < CROSS_RESET_LOG_ENTRIES ? calloc(1, sizeof(*reset)) : NULL;

		if (!reset)
			return false;
		reset->source = source;
		parcel_get_members(&each, reset_members, reset);
		list_init(&reset->in_target);
		list_append(&source->cross_resets, &reset->in_source);
	}
	return true;
}
