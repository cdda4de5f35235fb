/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmfx_get_exports: what is exported, where, to whom, and who is using it, all at one moment. */
#include "daemon/config/listeners.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/volume_report.h"
#include "daemon/mirror_set.h"
#include "daemon/mirrors/summary.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/state/state.h"
#include "daemon/volume_stores.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/target/access.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/queue.h"
#include "nvme/target/records/known_hosts.h"

#include <stdio.h>
#include <string.h>

static const char *state_of(struct bdev *bdev)
{
	if (bdev->placeholder_for)
		return "pending";
	return bdev_has_failed(bdev) ? "failed" : "ok";
}

static json_object *describe_bdev(struct bdev *bdev)
{
	const struct bdev_kind *kind = bdev->placeholder_for ?: bdev->kind;
	json_object *object = json_object_new_object();

	json_set_text(object, "bdev", bdev->name);
	json_set_text(object, "kind", kind->name);
	rpc_describe_backend(bdev, object);
	json_set(object, "controller",
		 bdev->drive_nsid ? json_object_new_string_len(
					    bdev->name, (int)rpc_controller_name_length(bdev))
				  : NULL);
	json_set_text(object, "state", state_of(bdev));
	json_set_number(object, "size", bdev->block_count * bdev->block_size);
	json_set_number(object, "block_size", bdev->block_size);
	json_set_flag(object, "read_only", bdev->is_read_only);
	json_set_flag(object, "shared", bdev->is_shared);
	rpc_describe_rate_limits(bdev, json_set(object, "rate_limits", json_object_new_object()));
	return object;
}

static json_object *describe_namespace(const struct target_namespace *namespace)
{
	json_object *object = describe_bdev(namespace->bdev);
	json_object *viewers = namespace->is_masked ? json_object_new_array() : NULL;

	json_set_number(object, "nsid", namespace->nsid);
	json_set_number(object, "size", namespace->block_count * namespace->block_size);
	json_set(object, "uuid", rpc_new_uuid(namespace->uuid));
	json_set(object, "nguid", rpc_new_hex(namespace->nguid, sizeof(namespace->nguid)));
	json_set(object, "eui64", rpc_new_hex(namespace->eui64, sizeof(namespace->eui64)));
	json_set_flag(object, "read_only", namespace->is_read_only);
	json_set_flag(object, "shared", namespace->is_shared);
	json_set(object, "ana_group",
		 namespace->ana_group ? json_object_new_uint64(namespace->ana_group) : NULL);
	list_for_each(struct namespace_viewer, viewer, &namespace->viewers, in_namespace)
		json_append(viewers, json_object_new_string(viewer->nqn));
	json_set(object, "visible_to", viewers);
	json_set(object, "absent_host", NULL);
	return object;
}

/* The one state of the groups that have a namespace, or with no namespace that of the first. */
static const char *summarize_ana_states(const struct target_subsystem *subsystem,
					const struct target_listener *listener)
{
	const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	uint8_t first = listener->ana_states[each ? each->ana_group - 1 : 0];

	for (; each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		if (listener->ana_states[each->ana_group - 1] != first)
			return "mixed";
	return ana_state_name(first);
}

static json_object *describe_listener(struct server *server,
				      const struct target_subsystem *subsystem,
				      const struct target_listener *listener)
{
	json_object *object = json_object_new_object();
	char text[LISTENER_TEXT_SIZE];

	json_set_text(object, "address", listener_format(&listener->address, text));
	json_set_text(object, "ana_state",
		      subsystem->reports_ana ? summarize_ana_states(subsystem, listener) : NULL);
	json_set_text(object, "tls",
		      listener->address.transport == NVMF_TRTYPE_TCP
			      ? listener_tls_names[listener->tls]
			      : NULL);
	json_set_flag(object, "pending", server_find_pending_address(server, &listener->address));
	return object;
}

struct description {
	const struct target_subsystem *subsystem;
	json_object *namespaces, *controllers, *absent_hosts;
	json_object *named; /* by NQN: true for a connected host, and false for an absent one */
};

static const char *ana_log_state(const struct target_controller *controller)
{
	if (!controller->visibility.has_read_log)
		return "unread";
	return controller->visibility.has_unread_state ? "stale" : "current";
}

static void add_controller(void *context, const struct target_controller_summary *summary)
{
	const struct description *description = context;
	const struct target_controller *controller =
		controller_find(description->subsystem, summary->cntlid);
	const struct target_queue *queue = controller->admin_queue;
	const struct target_listener *listener =
		queue ? subsystem_listener_for(description->subsystem, queue) : NULL;
	json_object *object = json_append(description->controllers, json_object_new_object());
	char text[LISTENER_TEXT_SIZE];

	json_set_number(object, "cntlid", controller->cntlid);
	json_set_text(object, "host_nqn", summary->host_nqn);
	json_set_text(object, "host_address", queue ? queue->peer_address.host : NULL);
	json_set_text(object, "listener",
		      listener ? listener_format(&listener->address, text) : NULL);
	json_set_flag(object, "tls", queue && queue->is_secured);
	json_set_number(object, "io_queues", summary->io_queue_count);
	json_set_text(object, "ana_log",
		      description->subsystem->reports_ana ? ana_log_state(controller) : NULL);
	json_set_flag(description->named, summary->host_nqn, true);
}

/* The array is in the order of NSIDs. */
static json_object *find_namespace(json_object *namespaces, uint32_t nsid)
{
	size_t low = 0, high = json_count(namespaces);

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (json_get_number(json_at(namespaces, middle), "nsid") < nsid)
			low = middle + 1;
		else
			high = middle;
	}
	return json_at(namespaces, low);
}

/* A host that is connected by another path, or is no longer allowed, is not waiting for us. */
static void add_absent_host(void *context, const char *nqn, const struct seen_set *seen)
{
	const struct description *description = context;
	const struct target_subsystem *subsystem = description->subsystem;

	if (json_get_flag(description->named, nqn) ||
	    !(subsystem->allow_any_host || subsystem->admits_first_address ||
	      target_subsystem_find_host(subsystem, nqn)))
		return;
	if (!json_get(description->named, nqn))
		json_append(description->absent_hosts, json_object_new_string(nqn));
	json_set_flag(description->named, nqn, false);
	for (uint32_t i = 0; i < seen->count; i++) {
		const struct seen_namespace *held = &seen->entries[i];
		const struct target_namespace *namespace =
			target_subsystem_next_namespace(subsystem, held->nsid - 1);

		if (namespace && namespace->nsid == held->nsid &&
		    uuid_compare(namespace->bdev->uuid, held->device) == 0)
			json_set_text(find_namespace(description->namespaces, held->nsid),
				      "absent_host", nqn);
	}
}

static void add_namespaces_and_users(json_object *object, const struct target_subsystem *subsystem)
{
	struct description description = {subsystem, .named = json_object_new_object()};

	description.namespaces = json_set(object, "namespaces", json_object_new_array());
	description.controllers = json_set(object, "controllers", json_object_new_array());
	description.absent_hosts = json_set(object, "absent_hosts", json_object_new_array());
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		json_append(description.namespaces, describe_namespace(each));
	target_subsystem_visit_controllers(subsystem, add_controller, &description);
	if (!subsystem->is_discovery)
		target_subsystem_visit_absent_hosts(subsystem, add_absent_host, &description);
	json_object_put(description.named);
}

static json_object *describe_subsystem(const struct rpc_service *service,
				       const struct target_subsystem *subsystem)
{
	json_object *object = json_object_new_object();

	json_set_text(object, "nqn", subsystem->nqn);
	json_set_text(object, "serial_number", subsystem->serial_number);
	json_set_text(object, "model_number", subsystem->model_number);
	json_set_number(object, "min_cntlid", subsystem->min_cntlid);
	json_set_number(object, "max_cntlid", subsystem->max_cntlid);
	json_set_number(object, "max_namespaces", subsystem->max_namespaces);
	json_set_flag(object, "ana", subsystem->reports_ana);
	json_set_text(object, "forced_ana_state",
		      subsystem->forced_ana_state ? ana_state_name(subsystem->forced_ana_state)
						  : NULL);
	json_set_flag(object, "allow_any_host", subsystem->allow_any_host);
	json_set_text(object, "first_address",
		      subsystem->admits_first_address ? subsystem->first_address : NULL);
	json_set_flag(object, "open_by_default",
		      (subsystem->allow_any_host || subsystem->admits_first_address) &&
			      service->state &&
			      strcmp(service->state->open_by_default, subsystem->nqn) == 0);

	json_object *hosts = json_set(object, "hosts", json_object_new_array());
	json_object *listeners = json_set(object, "listeners", json_object_new_array());

	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		json_object *entry = json_append(hosts, json_object_new_object());

		json_set_text(entry, "nqn", host->nqn);
		rpc_describe_host_keys(entry, host);
	}
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		json_append(listeners, describe_listener(service->server, subsystem, listener));
	add_namespaces_and_users(object, subsystem);
	return object;
}

static void get_exports(struct rpc_call *call, void *state)
{
	struct server *server = call->service->server;
	struct target *target = server_target(server);
	json_object *result = json_object_new_object();

	(void)state;
	json_set_flag(result, "drained", target_is_drained(target));

	json_object *subsystems = json_set(result, "subsystems", json_object_new_array());
	json_object *unexported = json_set(result, "unexported", json_object_new_array());

	list_for_each(struct target_subsystem, subsystem, target_subsystems(target), in_target)
		if (!subsystem->is_leaving)
			json_append(subsystems, describe_subsystem(call->service, subsystem));
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server)), in_set) {
		struct volume_store *store = volume_store_on(bdev);

		if (target_namespace_of_bdev(target, bdev) &&
		    !target_subsystem_of_bdev(target, bdev)->is_leaving)
			continue;

		json_object *object = json_append(unexported, describe_bdev(bdev));
		struct volume_store_info info;

		if (store) {
			volume_store_get_info(store, &info);
			json_set_text(object, "store", info.name);
		} else if (bdev_stack_above(bdev)) {
			const struct bdev_stack *above = bdev_stack_above(bdev);
			char user[2 * BDEV_NAME_SIZE];

			snprintf(user, sizeof(user), "%s %s", above->noun, above->name);
			json_set_text(object, "base_of", user);
		} else if (bdev->claim || bdev->is_leaving) {
			json_set_text(object, "state", "leaving");
		}
	}
	json_set(result, "mirrors", mirror_summaries(call->service));
	json_set_number(result, "mirror_max_rate", server_mirrors(server)->max_rate_mib * MIB);
	json_set(result, "stores", volume_report_stores(call->service));
	json_set(result, "volumes", volume_report_volumes(call->service));
	rpc_succeed(call, result);
}

const struct rpc_method rpc_exports_methods[] = {
	{"nvmfx_get_exports", get_exports, rpc_no_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
