/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What flags, files and RPC have set, across an upgrade. It goes as a model of what is running, and
 * the successor makes the calls that a start would. It reads neither the flags' exports nor a file
 * again, so an edit still waits for a restart. Keys go with their secrets, since their files may
 * have changed or gone. Devices are a part of their own.
 */
#include "daemon/state/pending.h"
#include "daemon/upgrade/devices.h"
#include "daemon/upgrade/inherit.h"
#include "daemon/upgrade/parts.h"
#include "nvme/support/undumped.h"
#include "nvme/target/host_keys.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

static const struct parcel_member secret_members[] = {
	PARCEL_NUMBER("dhchap_size", struct secret, dhchap.size),
	PARCEL_NUMBER("dhchap_transform", struct secret, dhchap.transform),
	PARCEL_BYTES("dhchap", struct secret, dhchap.bytes),
	PARCEL_NUMBER("tls_size", struct secret, tls.size),
	PARCEL_NUMBER("tls_transform", struct secret, tls.transform),
	PARCEL_BYTES("tls", struct secret, tls.bytes),
	PARCEL_NUMBER("xts_size", struct secret, xts.size),
	PARCEL_BYTES("xts", struct secret, xts.bytes),
	{0},
};

/* Why the key is pending, or NULL. */
static const char *find_pending_cause(const struct state *state, const struct keyring_key *key)
{
	list_for_each(struct pending, pending, &state->pending, in_state)
		if (pending->is_key && pending_is_wanted(pending) &&
		    strcmp(json_get_text(pending->params, "name"), key->name) == 0)
			return pending->cause.text;
	return NULL;
}

static void describe_keys(const struct rpc_service *service, struct parcel *parcel)
{
	const struct keyring *keyring = target_keyring(server_target(service->server));

	list_for_each(struct keyring_key, key, &keyring->keys, in_keyring) {
		if (key->is_removed)
			continue;
		parcel_begin(parcel, "key");
		parcel_put_text(parcel, "name", key->name);
		parcel_put_text(parcel, "path", key->path);
		parcel_put_text(parcel, "pending", find_pending_cause(service->state, key));
		parcel_put_members(parcel, secret_members, &key->secret);
		parcel_end(parcel);
	}
	undumped_scrub_thread();
}

static int inherit_pending_key(struct state *state, const char *name, const char *path,
			       const char *cause, struct error *error)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "name", name);
	json_set_text(params, "path", path);
	error_set(error, -ENOKEY, "%s", cause);

	int result = pending_add_key(state, params, error);

	json_object_put(params);
	return result;
}

static int inherit_key(struct parcel_node *key, struct rpc_service *service, struct error *error)
{
	const char *name = parcel_get_text(key, "name"), *path = parcel_get_text(key, "path");
	const char *cause = parcel_get_text(key, "pending");
	struct secret secret = {0};
	int result;

	parcel_get_members(key, secret_members, &secret);
	if (!name || secret.dhchap.size > sizeof(secret.dhchap.bytes) ||
	    secret.tls.size > sizeof(secret.tls.bytes) ||
	    secret.xts.size > sizeof(secret.xts.bytes))
		result = error_set(error, -EBADMSG, "a key in the state is damaged");
	else if (cause)
		result = inherit_pending_key(service->state, name, path, cause, error);
	else
		result = keyring_add(target_keyring(server_target(service->server)), name, path,
				     &secret, error);
	explicit_bzero(&secret, sizeof(secret));
	return result;
}

static int describe_model(struct rpc_service *service, struct parcel *parcel, struct error *error)
{
	struct list *subsystems = target_subsystems(server_target(service->server));

	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (subsystem->is_leaving)
			return error_set(error, -EBUSY,
					 "subsystem %s is still being deleted; try again when its "
					 "devices have answered",
					 subsystem->nqn);

	json_object *model = json_object_new_object();

	model_add_settings(model, service);
	json_object_object_del(model, model_section_names[MODEL_KEYS]);
	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		model_add_subsystem(model, subsystem);

	const char *text = json_serialize(model, JSON_C_TO_STRING_NOSLASHESCAPE);

	parcel_put_text(parcel, "model", text);
	json_object_put(model);
	return text ? 0 : error_set(error, -ENOMEM, "out of memory");
}

static void put_log_level(void *parcel, json_object *level, const struct error *failure)
{
	(void)failure;
	parcel_put_text(parcel, "log_level", json_object_get_string(level));
	json_object_put(level);
}

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	struct rpc_service *service = server_service(server);

	for (unsigned i = 0; i < service->options->core_count; i++) {
		parcel_begin(parcel, "worker");
		parcel_put_number(parcel, "core", service->options->cores[i]);
		parcel_end(parcel);
	}
	parcel_put_number(parcel, "started_at", clock_now() - server_uptime(server));
	parcel_put_number(parcel, "next_bdev_number", service->next_bdev_number);
	rpc_call_start(service, "log_get_level", NULL, put_log_level, parcel);
	describe_keys(service, parcel);
	return describe_model(service, parcel, error);
}

/* Without --cores they depend on the machine, and on the release. */
int objects_inherit_cores(struct parcel_node *inherited, struct server_options *options,
			  struct error *error)
{
	struct parcel_node group = parcel_get_group(inherited, objects_part.name);

	options->core_count = 0;
	parcel_for_each(worker, &group, "worker") {
		if (options->core_count == SERVER_MAX_WORKERS)
			return error_set(error, -E2BIG, "the daemon has more than %d workers",
					 SERVER_MAX_WORKERS);
		options->cores[options->core_count++] =
			parcel_get_at_most(&worker, "core", CPU_SETSIZE - 1);
	}
	return options->core_count ? 0 : error_set(error, -EBADMSG, "the state has no workers");
}

/* The method has an effect only for a client. */
static int inherit_log_level(const char *level, struct rpc_service *service, struct error *error)
{
	if (!level)
		return 0;

	json_object *params = json_object_new_object();
	struct rpc_caller caller = {0};

	json_set_text(params, "level", level);
	service->caller = &caller;

	int result = rpc_call_and_wait(service, "log_set_level", params, NULL, error);

	service->caller = NULL;
	return result;
}

int objects_inherit(struct parcel_node *inherited, struct rpc_service *service, struct error *error)
{
	struct parcel_node group = parcel_get_group(inherited, objects_part.name);

	server_set_start_time(service->server, parcel_get_number(&group, "started_at"));
	service->next_bdev_number = parcel_get_at_most(&group, "next_bdev_number", UINT_MAX);
	if (inherit_log_level(parcel_get_text(&group, "log_level"), service, error) < 0)
		return error->code;
	parcel_for_each(key, &group, "key")
		if (inherit_key(&key, service, error) < 0)
			return error->code;
	if (upgrade_adopt_devices(service, inherited, error) < 0)
		return error->code;

	json_object *model = json_tokener_parse(parcel_get_text(&group, "model") ?: "");
	int result = json_object_is_type(model, json_type_object)
			     ? state_restore_inherited(service->state, model, error)
			     : error_set(error, -EBADMSG, "the state has no model of the objects");

	json_object_put(model);
	return result;
}

/* In the pause, since its call does not wait, and it must not apply to inherited listeners. */
static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)error;
	parcel_put_number(parcel, "has_ssl_by_default", server_service(server)->has_ssl_by_default);
	return 0;
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	(void)error;
	server_service(server)->has_ssl_by_default = parcel_get_number(saved, "has_ssl_by_default");
	return 0;
}

const struct upgrade_part objects_part = {
	.name = "objects", .describe = describe, .save = save, .load = load};
