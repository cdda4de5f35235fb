/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirrors/supervisor.h"

#include "daemon/rpc/background.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/devices.h"
#include "daemon/state/mirror_records.h"
#include "daemon/state/pending.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>

#define REVIEW_PERIOD (500 * MILLISECOND)
#define STORE_POLL_PERIOD (5 * MILLISECOND)
#define FIRST_DELAY (2 * SECOND)
#define MAX_DELAY (300 * SECOND)

/* Says whether a step for this device is due, and if so doubles the wait before the next. */
static bool take_turn(struct mirror_set *mirrors, const char *step, const struct bdev *device)
{
	json_object *attempt = model_child(model_child(mirrors->attempts, device->name), step);
	uint64_t now = server_loop(mirrors->server)->now, delay = json_get_number(attempt, "delay");
	uint64_t due = json_get_number(attempt, "due");

	if (now < due)
		return false;
	delay = now - due > MAX_DELAY || !delay ? FIRST_DELAY : MIN(2 * delay, MAX_DELAY);
	json_set_number(attempt, "delay", delay);
	json_set_number(attempt, "due", now + delay);
	return true;
}

struct member_change {
	struct mirror_call call;
	struct mirror_set *mirrors;
	char mirror_name[BDEV_NAME_SIZE], device_name[BDEV_NAME_SIZE];
	bool is_return;
};

static void member_changed(struct mirror_call *call)
{
	struct member_change *change = container_of(call, struct member_change, call);
	struct rpc_service *service = server_service(change->mirrors->server);
	struct mirror *mirror = mirror_set_find(change->mirrors, change->mirror_name);

	if (call->result < 0) {
		log_warning("mirror %s: cannot %s member %s: %s", change->mirror_name,
			    change->is_return ? "take back" : "let go of", change->device_name,
			    call->error.text);
	} else if (mirror && change->is_return) {
		log_info("mirror %s: member %s is back", change->mirror_name, change->device_name);
		mirror_records_update(service->state, mirror);
	}
	json_object_object_del(json_get(change->mirrors->attempts, change->device_name), "busy");
	free(change);
	rpc_service_release(service);
}

static struct mirror_call *begin_change(struct mirror_set *mirrors, struct mirror *mirror,
					const struct bdev *device, bool is_return)
{
	struct member_change *change = calloc(1, sizeof(*change));

	if (!change)
		return NULL;
	change->call.reply_to = &server_loop(mirrors->server)->mailbox;
	change->call.done = member_changed;
	change->mirrors = mirrors;
	change->is_return = is_return;
	memcpy(change->mirror_name, mirror_bdev(mirror)->name, BDEV_NAME_SIZE);
	memcpy(change->device_name, device->name, BDEV_NAME_SIZE);
	json_set_flag(model_child(mirrors->attempts, device->name), "busy", true);
	rpc_service_hold(server_service(mirrors->server));
	return &change->call;
}

/* The state of a call that nobody has made, and that closes the devices of one create call. */
struct closing {
	struct rpc_background background;
	struct pending *pending;
	struct bdev *devices[MAX_DRIVE_NAMESPACES];
	unsigned count;
};

static void close_devices(void *state)
{
	struct closing *closing = state;
	struct error ignored; /* that it has lost writes is why it was dropped */

	for (unsigned i = 0; i < closing->count; i++)
		bdev_close_checked(closing->devices[i], &ignored);
}

static void finish_closing(struct rpc_call *call, void *state)
{
	struct closing *closing = state;
	struct rpc_service *service = call->service;

	closing->pending->is_being_tried = false;
	free(call);
	rpc_service_release(service);
}

/* Fails unless every bdev that would be closed with this one is idle. */
static bool find_siblings(struct rpc_service *service, struct bdev *device, struct closing *closing)
{
	struct error ignored;

	list_for_each(struct bdev, each, bdev_set_devices(server_bdevs(service->server)), in_set) {
		if (each != device && (!device->drive_nsid || !each->drive_nsid ||
				       strcmp(each->source, device->source) != 0))
			continue;
		if (each->placeholder_for || each->is_leaving || each->is_being_measured ||
		    each->maintenance || bdev_check_unclaimed(each, &ignored) < 0 ||
		    (each != device && each->source != device->source) ||
		    closing->count == MAX_DRIVE_NAMESPACES)
			return false;
		closing->devices[closing->count++] = each;
	}
	return true;
}

static struct pending *make_pending(struct rpc_service *service, const struct bdev *device,
				    const struct closing *closing)
{
	json_object *model = json_object_new_object();
	struct pending *pending = NULL;
	struct error cause;

	if (model_add_device(model, service, device, &cause) == 0 && !json_has_failed()) {
		json_object *call = lh_entry_v(model_first_entry(
			model_section(model, model_section_of_kind(device->kind))));

		error_set(&cause, -EIO, "it has failed, and is being opened again");
		pending = pending_take_over(service->state, json_get_text(call, "method"),
					    json_get(call, "params"), closing->devices,
					    closing->count, &cause);
	}
	json_object_put(model);
	return pending;
}

static void reopen(struct mirror_set *mirrors, struct bdev *device)
{
	struct rpc_service *service = server_service(mirrors->server);
	struct rpc_call *call = calloc(1, sizeof(*call) + sizeof(struct closing));

	if (!call)
		return;

	struct closing *closing = (struct closing *)call->state;

	if (!find_siblings(service, device, closing) || !take_turn(mirrors, "reopen", device) ||
	    !(closing->pending = make_pending(service, device, closing))) {
		free(call);
		return;
	}
	call->service = service;
	closing->pending->is_being_tried = true; /* not before it is closed */
	for (unsigned i = 0; i < closing->count; i++)
		bdev_prepare_close(closing->devices[i]);
	rpc_service_hold(service);
	rpc_run_in_background(call, &closing->background, close_devices, finish_closing);
}

static bool needs_reopening(struct bdev *device)
{
	struct error ignored;

	return device->source && !device->stack && bdev_has_failed(device) &&
	       bdev_check_not_hung(device, &ignored) == 0;
}

static void review_member(struct mirror_set *mirrors, struct mirror *mirror,
			  const struct mirror_info *info, unsigned slot)
{
	const struct mirror_member_info *member = &info->members[slot];
	struct bdev *device = mirror_member_device(server_bdevs(mirrors->server), member);
	struct member_record record;
	struct mirror_call *call;
	struct error ignored;

	if (!device || device->placeholder_for || device->is_leaving ||
	    json_get(json_get(mirrors->attempts, device->name), "busy"))
		return;
	if (member->state == MIRROR_CURRENT)
		json_object_object_del(mirrors->attempts, device->name);
	if (member->state == MIRROR_FAILED && needs_reopening(device) &&
	    (call = begin_change(mirrors, mirror, device, false)))
		mirror_remove(mirror, slot, false, call);
	if (member->state != MIRROR_MISSING || bdev_check_unclaimed(device, &ignored) < 0 ||
	    !mirror_records_find(server_service(mirrors->server)->state, device, &record) ||
	    !member_record_is_listed(&record) || uuid_compare(record.mirror, info->uuid) != 0)
		return;

	bool is_unproven = record.is_copy || record.membership == MEMBER_JOINING;

	if (needs_reopening(device))
		reopen(mirrors, device);
	else if (!device->maintenance && !bdev_has_failed(device) &&
		 take_turn(mirrors, "add", device) &&
		 (call = begin_change(mirrors, mirror, device, true)))
		mirror_add(mirror, device, slot,
			   is_unproven ? MIRROR_COPIES_ALL | MIRROR_MAY_OVERWRITE : 0, call);
}

static void start_waiting_copies(struct mirror_set *mirrors)
{
	model_for_each(name, unused, mirrors->unstored) {
		struct mirror *mirror = mirror_set_find(mirrors, name);

		if (mirror)
			mirror_start_copying(mirror);
		json_object_object_del(mirrors->unstored, name);
	}
}

static void review(struct loop_timer *timer)
{
	struct mirror_set *mirrors = container_of(timer, struct mirror_set, review);
	struct rpc_service *service = server_service(mirrors->server);
	struct loop *loop = server_loop(mirrors->server);
	const struct store *store = service->state->store;
	struct mirror_info info;

	if (service->stop_requested)
		return;
	if (store_is_clean(store))
		start_waiting_copies(mirrors);
	mirror_set_for_each(mirror, mirrors) {
		mirror_get_info(mirror, &info);
		for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
			review_member(mirrors, mirror, &info, slot);
	}

	bool awaits_store = model_first_entry(mirrors->unstored) && !store_failure(store);

	if (mirror_set_next(mirrors, NULL))
		loop_timer_set(loop, timer,
			       loop->now + (awaits_store ? STORE_POLL_PERIOD : REVIEW_PERIOD));
}

void supervisor_wake(struct mirror_set *mirrors)
{
	if (mirrors->is_supervised)
		loop_timer_set(server_loop(mirrors->server), &mirrors->review, clock_now());
}

void supervisor_copy_once_stored(struct mirror_set *mirrors, struct mirror *mirror)
{
	json_set_flag(mirrors->unstored, mirror_bdev(mirror)->name, true);
}

void supervisor_start(struct rpc_service *service)
{
	struct mirror_set *mirrors = server_mirrors(service->server);

	loop_timer_init(&mirrors->review, review);
	/* A predecessor may have left one waiting. */
	mirror_set_for_each(mirror, mirrors)
		supervisor_copy_once_stored(mirrors, mirror);
	mirrors->is_supervised = true;
	supervisor_wake(mirrors);
}

void supervisor_stop(struct rpc_service *service)
{
	struct mirror_set *mirrors = server_mirrors(service->server);

	if (mirrors->is_supervised)
		loop_timer_cancel(&mirrors->review);
	mirrors->is_supervised = false;
}
