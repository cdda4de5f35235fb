/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/upgrade/controller.h"

#include "nvme/parcel/members.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/tick_wheel.h"
#include "nvme/target/fabrics/controller.h"
#include "nvme/target/fabrics/keep_alive.h"
#include "nvme/target/ordering/stale_controller.h"
#include "nvme/target/records/known_hosts.h"
#include "nvme/target/records/seen_set.h"

#include <errno.h>

/* A shutdown that is under way loses its number, and so flushes again. */
static const struct parcel_member controller_members[] = {
	PARCEL_NUMBER("write_through", struct target_controller, write_through),
	PARCEL_NUMBER("max_io_size", struct target_controller, queue_limits.max_io_size),
	PARCEL_BYTES("host_id", struct target_controller, host_id),
	PARCEL_NUMBER("configuration", struct target_controller, configuration),
	PARCEL_NUMBER("shutdown_status", struct target_controller, shutdown_status),
	PARCEL_NUMBER("ready", struct target_controller, ready),
	PARCEL_NUMBER("fatal", struct target_controller, fatal),
	PARCEL_NUMBER("resetting", struct target_controller, resetting),
	PARCEL_NUMBER("was_enabled", struct target_controller, was_enabled),
	PARCEL_NUMBER("shutdown_has_failed", struct target_controller, shutdown_has_failed),
	PARCEL_NUMBER("has_old_disks", struct target_controller, has_old_disks),
	PARCEL_NUMBER("waits_for_other_path", struct target_controller, waits_for_other_path),
	PARCEL_NUMBER("has_missed_identify", struct target_controller, has_missed_identify),
	PARCEL_NUMBER("connect_keep_alive_ms", struct target_controller, connect_keep_alive_ms),
	PARCEL_NUMBER("heard_from_host", struct target_controller, heard_from_host),
	PARCEL_NUMBER("keep_alive_restarted", struct target_controller, keep_alive_restarted),
	PARCEL_NUMBER("last_heard_at", struct target_controller, last_heard_at),
	PARCEL_NUMBER("interval_began_at", struct target_controller, interval_began_at),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_controller, visibility, subsystem, host, limits, in_subsystem,
		     in_target, cntlid, admin_queue, io_queues, ended, shutdown_number,
		     reservation_commands, stale, watch, instance, cross_resets, known_host, seen,
		     in_ticks, io_completions_seen, aborts, discovery_cursor, features, events,
		     error_log);

static const struct parcel_member host_members[] = {
	PARCEL_NUMBER("last_serial", struct target_host, last_serial),
	PARCEL_NUMBER("host_was_enabled", struct target_host, was_enabled),
	PARCEL_NUMBER("may_have_written_before", struct target_host, may_have_written_before),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_host, write_holds, controllers, in_reviews, changes_since_review,
		     controller_count, nqn, has_written);

static const struct parcel_member stale_members[] = {
	PARCEL_NUMBER("holds", struct stale_check, holds),
	PARCEL_NUMBER("serial", struct stale_check, serial),
	PARCEL_NUMBER("alive_after", struct stale_check, alive_after),
	PARCEL_NUMBER("checked_after", struct stale_check, checked_after),
	PARCEL_NUMBER("grace_ends_at", struct stale_check, grace_ends_at),
	PARCEL_NUMBER("fails_writes_at", struct stale_check, fails_writes_at),
	PARCEL_NUMBER("last_arrival_at", struct stale_check, last_arrival_at),
	PARCEL_NUMBER("is_overdue", struct stale_check, is_overdue),
	PARCEL_AT_MOST("stage", struct stale_check, stage, SUSPECT_DRAINED),
	{0},
};
PARCEL_OTHER_MEMBERS(struct stale_check, in_host, drain, drain_is_running);
PARCEL_FIXED_VALUE(SUSPECT_DRAINED, 5);

static const struct parcel_member instance_members[] = {
	PARCEL_NUMBER("uniquifier", struct controller_instance, uniquifier),
	PARCEL_NUMBER("random", struct controller_instance, random),
	{0},
};
PARCEL_OTHER_MEMBERS(struct controller_instance);

static const struct parcel_member feature_members[] = {
	PARCEL_NUMBER("arbitration", struct controller_features, arbitration),
	PARCEL_NUMBER("power_management", struct controller_features, power_management),
	PARCEL_NUMBER("over_temperature", struct controller_features, over_temperature),
	PARCEL_NUMBER("under_temperature", struct controller_features, under_temperature),
	PARCEL_NUMBER("write_atomicity", struct controller_features, write_atomicity),
	PARCEL_NUMBER("event_configuration", struct controller_features, event_configuration),
	PARCEL_NUMBER("keep_alive_ms", struct controller_features, keep_alive_ms),
	PARCEL_NUMBER("write_cache_enabled", struct controller_features, write_cache_enabled),
	{0},
};
PARCEL_OTHER_MEMBERS(struct controller_features);

static const struct parcel_member visibility_members[] = {
	PARCEL_NUMBER("port_id", struct ns_visibility, port_id),
	PARCEL_NUMBER("change_count", struct ns_visibility, change_count),
	PARCEL_NUMBER("has_read_log", struct ns_visibility, has_read_log),
	PARCEL_NUMBER("log_is_stale", struct ns_visibility, log_is_stale),
	PARCEL_NUMBER("has_unread_state", struct ns_visibility, has_unread_state),
	{0},
};
PARCEL_OTHER_MEMBERS(struct ns_visibility, states, aborts, group_changed_at);

/* The requests come back with their queue. */
static const struct parcel_member event_members[] = {
	PARCEL_NUMBER("changed_count", struct controller_events, changed_count),
	PARCEL_NUMBER("last_notification", struct controller_events, reservation_log.last_number),
	{0},
};
PARCEL_OTHER_MEMBERS(struct controller_events, requests, request_count, pending, masked,
		     changed_nsids);
PARCEL_FIXED_VALUE(EVENT_CROSS_RESET_COMPLETED, 5);

static const struct parcel_member notification_members[] = {
	PARCEL_NUMBER("number", struct reservation_notification, number),
	PARCEL_NUMBER("nsid", struct reservation_notification, nsid),
	PARCEL_NUMBER("type", struct reservation_notification, type),
	{0},
};
PARCEL_OTHER_MEMBERS(struct reservation_notification);

static const struct parcel_member error_log_members[] = {
	PARCEL_NUMBER("error_count", struct error_log, count),
	{0},
};
PARCEL_OTHER_MEMBERS(struct error_log, lock, entries);

static const struct part {
	const struct parcel_member *members;
	size_t offset;
} parts[] = {
	{controller_members, 0},
	{stale_members, offsetof(struct target_controller, stale)},
	{instance_members, offsetof(struct target_controller, instance)},
	{feature_members, offsetof(struct target_controller, features)},
	{visibility_members, offsetof(struct target_controller, visibility)},
	{event_members, offsetof(struct target_controller, events)},
	{error_log_members, offsetof(struct target_controller, error_log)},
};

#define ARRAY_COUNT 8

struct arrays {
	struct array {
		const char *name;
		void *start;
		size_t size;
	} all[ARRAY_COUNT];
};

/* Some sizes depend on the members above. */
static struct arrays arrays_of(struct target_controller *controller)
{
	const struct target_subsystem *subsystem = controller->subsystem;
	struct ns_visibility *visibility = &controller->visibility;
	struct controller_events *events = &controller->events;
	struct error_log *log = &controller->error_log;

	return (struct arrays){{
		{"has_written", (void *)controller->host->has_written, subsystem->max_namespaces},
		{"ns_states", (void *)visibility->states, subsystem->max_namespaces},
		{"ns_aborts", (void *)visibility->aborts,
		 subsystem->highest_nsid * sizeof(uint32_t)},
		{"group_changed_at", visibility->group_changed_at,
		 visibility->change_count ? reported_ana_group_count(subsystem) * sizeof(uint64_t)
					  : 0},
		{"pending_events", events->pending, sizeof(events->pending)},
		{"masked_events", events->masked, sizeof(events->masked)},
		{"changed_nsids", events->changed_nsids,
		 MIN(events->changed_count, NVME_ID_NS_LIST_MAX) * sizeof(uint32_t)},
		{"errors", log->entries, log->count ? sizeof(log->entries) : 0},
	}};
}

void controller_save(struct target_controller *controller, struct parcel *parcel)
{
	const struct reservation_log *log = &controller->events.reservation_log;
	const struct arrays arrays = arrays_of(controller);

	keep_alive_note_io(controller);
	parcel_put_text(parcel, "host_nqn", controller->host->nqn);
	parcel_put_members(parcel, host_members, controller->host);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		parcel_put_members(parcel, parts[i].members, (char *)controller + parts[i].offset);
	for (size_t i = 0; i < ARRAY_COUNT; i++)
		parcel_put_array(parcel, arrays.all[i].name, arrays.all[i].start,
				 arrays.all[i].size);
	seen_save(&controller->seen, parcel);
	known_host_save_link(controller, parcel);
	cross_resets_save(controller, parcel);
	for (unsigned i = 0; i < log->count; i++)
		parcel_put_struct(parcel, "notification", notification_members, &log->entries[i]);
}

static void load_plain_data(struct target_controller *controller, struct parcel_node *saved)
{
	struct reservation_log *log = &controller->events.reservation_log;

	parcel_get_members(saved, host_members, controller->host);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		parcel_get_members(saved, parts[i].members, (char *)controller + parts[i].offset);

	const struct arrays arrays = arrays_of(controller);

	/* A new controller sees namespaces that may be hidden from this one. */
	memset((void *)controller->visibility.states, NS_HIDDEN,
	       controller->subsystem->highest_nsid);
	for (size_t i = 0; i < ARRAY_COUNT; i++)
		parcel_get_array(saved, arrays.all[i].name, arrays.all[i].start,
				 arrays.all[i].size);
	parcel_for_each(each, saved, "notification")
		if (log->count < RESERVATION_LOG_ENTRIES)
			parcel_get_members(&each, notification_members,
					   &log->entries[log->count++]);
}

struct target_controller *controller_load(struct target_subsystem *subsystem, uint16_t cntlid,
					  struct target_queue *admin_queue,
					  struct parcel_node *saved, struct error *error)
{
	const char *host_nqn = parcel_get_text(saved, "host_nqn") ?: "";
	struct target_controller *controller =
		controller_find(subsystem, cntlid)
			? NULL
			: controller_make(subsystem, admin_queue, host_nqn, cntlid);

	if (controller)
		load_plain_data(controller, saved);
	if (!controller || !seen_load(&controller->seen, saved) ||
	    !known_host_load_link(controller, saved) || !cross_resets_load(controller, saved)) {
		error_set(
			error, -ENOMEM,
			"%s: cannot rebuild controller %u: out of memory, or its state is damaged",
			subsystem->nqn, cntlid);
		return NULL;
	}
	stale_check_inherit_controller(controller);
	controller_tick_soon(controller);
	return controller;
}
