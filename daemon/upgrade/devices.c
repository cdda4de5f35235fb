/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The block devices, across an upgrade. They are not made by their create calls, which would open
 * the storage again: a path may lead elsewhere by now, and a drive would be reset.
 */
#include "daemon/upgrade/devices.h"

#include "daemon/state/pending.h"
#include "nvme/bdev/upgrade.h"

#include <errno.h>
#include <stdlib.h>

#define PAUSE_POLL_INTERVAL (100 * MICROSECOND)

static const struct parcel_member pending_members[] = {
	PARCEL_NUMBER("cause_code", struct pending, cause.code),
	PARCEL_TEXT("cause", struct pending, cause.text),
	PARCEL_NUMBER("lost_nsid", struct pending, lost_nsid),
	PARCEL_NUMBER("last_bound", struct pending, last_bound),
	{0},
};

static void put_json(struct parcel *parcel, const char *name, json_object *value)
{
	if (value)
		parcel_put_text(parcel, name, json_serialize(value, JSON_C_TO_STRING_PLAIN));
}

static json_object *get_json(struct parcel_node *node, const char *name)
{
	const char *text = parcel_get_text(node, name);

	return text ? json_tokener_parse(text) : NULL;
}

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	const struct state *state = server_service(server)->state;

	if (bdev_set_describe(server_bdevs(server), parcel, error) < 0)
		return error->code;
	list_for_each(struct pending, pending, &state->pending, in_state) {
		if (pending->is_key || !pending_is_wanted(pending))
			continue;
		parcel_begin(parcel, "pending");
		parcel_put_text(parcel, "method", pending->method);
		put_json(parcel, "params", pending->params);
		put_json(parcel, "names", pending->names);
		put_json(parcel, "mismatched", pending->mismatched);
		parcel_put_members(parcel, pending_members, pending);
		parcel_end(parcel);
	}
	return json_has_failed() ? error_set(error, -ENOMEM, "out of memory") : 0;
}

static int adopt_pending(struct state *state, struct parcel_node *described, struct error *error)
{
	const struct rpc_method *method =
		rpc_find_method(parcel_get_text(described, "method") ?: "");
	struct pending *pending = calloc(1, sizeof(*pending));

	if (!pending)
		return error_set(error, -ENOMEM, "out of memory");
	list_append(&state->pending, &pending->in_state);
	pending->state = state;
	pending->params = get_json(described, "params");
	pending->names = get_json(described, "names");
	pending->mismatched = get_json(described, "mismatched");
	parcel_get_members(described, pending_members, pending);
	if (!method || !json_object_is_type(pending->params, json_type_object) ||
	    !json_count(pending->names))
		return error_set(
			error, -ENOTSUP,
			"this release cannot wait for one of the pending devices; delete it");
	pending->method = method->name;
	return 0;
}

int upgrade_adopt_devices(struct rpc_service *service, struct parcel_node *inherited,
			  struct error *error)
{
	struct parcel_node group = parcel_get_group(inherited, devices_part.name);

	if (bdev_set_adopt(server_bdevs(service->server), &group, error) < 0)
		return error->code;
	parcel_for_each(pending, &group, "pending")
		if (adopt_pending(service->state, &pending, error) < 0)
			return error->code;
	return 0;
}

struct wait {
	struct loop_timer timer;
	struct loop *loop;
};

static void end_wait(struct loop_timer *timer)
{
	loop_stop(container_of(timer, struct wait, timer)->loop);
}

static int pause_devices(struct server *server, uint64_t deadline, struct error *error)
{
	struct wait wait = {.loop = server_loop(server)};
	int result;

	loop_timer_init(&wait.timer, end_wait);
	while ((result = bdev_set_pause(server_bdevs(server), error)) == -EAGAIN &&
	       clock_now() < deadline) {
		loop_timer_set(wait.loop, &wait.timer, clock_now() + PAUSE_POLL_INTERVAL);
		loop_run(wait.loop);
	}
	loop_timer_cancel(&wait.timer);
	return result;
}

static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)error;
	bdev_set_save(server_bdevs(server), parcel);
	return 0;
}

static void resume(struct server *server)
{
	bdev_set_resume(server_bdevs(server));
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	return bdev_set_load(server_bdevs(server), saved, error);
}

static void serve(struct server *server)
{
	bdev_set_serve(server_bdevs(server));
}

static void clean_up(struct server *server)
{
	bdev_set_clean_up(server_bdevs(server));
}

const struct upgrade_part devices_part = {
	.name = "devices",
	.describe = describe,
	.pause = pause_devices,
	.save = save,
	.resume = resume,
	.abandon = clean_up,
	.load = load,
	.serve = serve,
	.finish = clean_up,
};
