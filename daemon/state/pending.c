/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/pending.h"

#include "daemon/net/address.h"
#include "daemon/state/identity.h"
#include "daemon/state/stacks.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/mirror/mirror.h"
#include "nvme/support/log.h"
#include "nvme/target/host_keys.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

static struct bdev_set *bdevs_of(const struct state *state)
{
	return server_bdevs(state->service->server);
}

static struct keyring *keyring_of(const struct state *state)
{
	return target_keyring(server_target(state->service->server));
}

static const char *name_of(const struct pending *pending)
{
	return json_get(pending->params, "name") ? json_get_text(pending->params, "name")
						 : bdev_part_prefix(pending->params);
}

/* NULL for a key. */
static const struct bdev_kind *kind_of(const struct pending *pending)
{
	return bdev_kind_created_by(pending->method, pending->params);
}

/* The name of the parameter that holds a path to storage, or NULL. */
static const char *path_param(const json_object *params)
{
	const struct bdev_kind *kind = bdev_kind_of_source(params);

	return kind && kind->source_is_path ? kind->source_param : NULL;
}

bool pending_is_controller(const struct pending *pending)
{
	const struct bdev_kind *kind = kind_of(pending);

	return kind && kind->controller;
}

static struct bdev *placeholder_at(const struct pending *pending, size_t index)
{
	struct bdev *bdev = bdev_set_find(bdevs_of(pending->state),
					  json_object_get_string(json_at(pending->names, index)));

	return bdev && bdev->placeholder_for ? bdev : NULL;
}

static struct keyring_key *key_of(const struct pending *pending)
{
	struct error ignored;
	struct keyring_key *key =
		keyring_find(keyring_of(pending->state), name_of(pending), &ignored);

	return key && key->path && strcmp(key->path, json_get_text(pending->params, "path")) == 0
		       ? key
		       : NULL;
}

/*
 * Placeholders and keys are deleted by the usual methods, which leave the entry behind. The retry
 * timer frees an entry that is no longer wanted.
 */
bool pending_is_wanted(const struct pending *pending)
{
	if (pending->is_superseded)
		return false;
	if (pending->is_key)
		return key_of(pending);
	for (size_t i = 0; i < json_count(pending->names); i++)
		if (placeholder_at(pending, i))
			return true;
	return false;
}

/* The usual advice for a missing file is to create it, which is wrong for one that held data. */
static struct error explain(json_object *params, const struct error *cause)
{
	struct error explained = *cause;

	if (cause->code == -ENOENT && path_param(params))
		error_set(&explained, -ENOENT, "%.600s: %s; put it back, or delete the bdev",
			  model_source_of(params).text, strerror(ENOENT));
	return explained;
}

static struct pending *create(struct state *state, const char *method, json_object *params,
			      const struct error *cause)
{
	struct pending *pending = malloc(sizeof(*pending));

	if (!pending)
		return NULL;
	*pending = (struct pending){.state = state,
				    .method = rpc_find_method(method)->name,
				    .params = model_copy(params),
				    .names = json_object_new_array(),
				    .cause = explain(params, cause)};
	if (path_param(params))
		json_set_text(pending->params, path_param(params), model_source_of(params).text);
	list_append(&state->pending, &pending->in_state);
	return pending;
}

void pending_forget(struct pending *pending)
{
	list_remove(&pending->in_state);
	json_object_put(pending->params);
	json_object_put(pending->names);
	json_object_put(pending->mismatched);
	free(pending);
}

struct pending *pending_of_bdev(const struct state *state, const struct bdev *placeholder)
{
	list_for_each(struct pending, pending, &state->pending, in_state)
		for (size_t i = 0; !pending->is_superseded && i < json_count(pending->names); i++)
			if (strcmp(json_object_get_string(json_at(pending->names, i)),
				   placeholder->name) == 0)
				return pending;
	return NULL;
}

struct pending *pending_of_attempt(const struct state *state, const json_object *params)
{
	if (!state || !state->attempt_count)
		return NULL;
	list_for_each(struct pending, pending, &state->pending, in_state)
		if (pending->params == params)
			return pending;
	return NULL;
}

static void add_placeholder(struct pending *pending, uint32_t number_in_call)
{
	struct error error;
	struct bdev *bdev = identity_open_placeholder(pending->state, kind_of(pending),
						      pending->params, number_in_call, &error);

	if (!bdev || bdev_set_add(bdevs_of(pending->state), bdev, &error) < 0) {
		bdev_close(bdev);
		return;
	}

	struct pending *earlier = pending_of_bdev(pending->state, bdev);

	if (earlier)
		earlier->is_superseded = true;
	json_append(pending->names, json_object_new_string(bdev->name));
	log_warning("bdev %s is pending: %s", bdev->name, pending->cause.text);
}

/*
 * Whether an earlier start had this device. Parameters that an edit has made invalid do not count.
 */
static bool has_served(const struct state *state, const char *method, json_object *params, int code)
{
	enum model_section section = model_section_of_kind(bdev_kind_created_by(method, params));
	json_object *stored = state->history.stored;
	json_object *same_name = model_find(stored, section, model_name_of(params).text);
	const struct model_source source = model_source_of(params);

	if (json_object_equal(json_get(same_name, "params"), params))
		return true;
	model_for_each(name, device, json_get(stored, model_section_names[section]))
		if (code != -EINVAL &&
		    strcmp(model_source_of(json_get(device, "params")).text, source.text) == 0)
			return true;
	return false;
}

json_object *pending_add(struct state *state, const char *method, json_object *params,
			 json_object *mismatched, const struct error *cause)
{
	if (!json_count(mismatched) && !identity_decision(state, params) &&
	    !has_served(state, method, params, cause->code))
		return NULL;

	struct pending *pending = create(state, method, params, cause);

	if (!pending)
		return NULL;
	pending->mismatched = json_object_get(mismatched);

	bool makes_several = pending_is_controller(pending) || kind_of(pending)->open_parts;

	if (kind_of(pending)->open_parts) {
		for (uint32_t i = 0; i < json_get_number(params, "split_count"); i++)
			add_placeholder(pending, i + 1);
	} else if (makes_several) {
		json_object *list = identity_list(state, params);

		model_for_each(nsid, uuid, list)
			add_placeholder(pending, strtoul(nsid, NULL, 10));
		json_object_put(list);
	} else {
		add_placeholder(pending, 0);
	}
	if (json_count(pending->names))
		return json_object_get(makes_several ? pending->names : json_at(pending->names, 0));
	pending_forget(pending);
	return NULL;
}

struct pending *pending_take_over(struct state *state, const char *method, json_object *params,
				  struct bdev *const *devices, unsigned count,
				  const struct error *cause)
{
	struct pending *pending = create(state, method, params, cause);

	for (unsigned i = 0; pending && i < count; i++) {
		bdev_set_remove(bdevs_of(state), devices[i]);
		add_placeholder(pending, devices[i]->drive_nsid);
	}
	return pending;
}

static struct pending *create_for_namespace(struct state *state, json_object *params, uint32_t nsid)
{
	struct error cause;

	error_set(&cause, -ENODEV,
		  "%.300s: namespace %u is gone or unusable; put it back, or remove it with "
		  "nvmf_subsystem_remove_ns",
		  model_source_of(params).text, nsid);

	struct pending *pending =
		create(state, bdev_kind_of_source(params)->create_method, params, &cause);

	if (pending)
		pending->lost_nsid = nsid;
	return pending;
}

void pending_add_namespace(struct state *state, json_object *params, const char *name)
{
	struct pending *pending =
		create_for_namespace(state, params, strtoul(strrchr(name, 'n') + 1, NULL, 10));

	if (pending)
		add_placeholder(pending, pending->lost_nsid);
}

struct keyring_key *pending_add_unknown_key(struct keyring *keyring, const char *name,
					    const char *path, struct error *error)
{
	/* It stands in for a key of either kind. */
	struct secret secret = {.dhchap.size = DHCHAP_MAX_KEY_SIZE, .tls.size = TLS_MAX_HASH_SIZE};
	bool is_random =
		getrandom(secret.dhchap.bytes, secret.dhchap.size, 0) == secret.dhchap.size &&
		getrandom(secret.tls.bytes, secret.tls.size, 0) == secret.tls.size;
	int result = is_random ? keyring_add(keyring, name, path, &secret, error)
			       : error_set(error, -EIO, "cannot get random bytes: %m");

	explicit_bzero(&secret, sizeof(secret));
	return result == 0 ? keyring_find(keyring, name, error) : NULL;
}

int pending_add_key(struct state *state, json_object *params, struct error *error)
{
	struct pending *pending = create(state, "keyring_file_add_key", params, error);

	if (!pending)
		return error->code;
	pending->is_key = true;
	log_warning("key %s is pending, so its hosts cannot authenticate: %s", name_of(pending),
		    error->text);
	return pending_add_unknown_key(keyring_of(state), name_of(pending),
				       json_get_text(params, "path"), error)
		       ? 0
		       : error->code;
}

static int check_can_replace(const struct pending *pending, const struct bdev *bdev,
			     struct error *error)
{
	struct bdev_set *set = bdevs_of(pending->state);
	const struct bdev *old = bdev_set_find(set, bdev->name);
	const struct bdev *same_uuid = bdev_set_find_by_uuid(set, bdev->uuid);

	if ((old && !old->placeholder_for) || (same_uuid && same_uuid != old))
		return error_set(error, -EEXIST,
				 "%s: another bdev has its name or UUID; delete that", bdev->name);
	if (old && target_check_bdev_can_return(server_target(pending->state->service->server), old,
						error) < 0)
		return error->code;
	if (old && old->claim && (old->block_size != bdev->block_size || same_uuid != old))
		return error_set(error, -EINVAL,
				 "%s: no longer has the UUID and the blocks of %u bytes that hosts "
				 "know; restore them, or remove its namespace",
				 bdev->source, old->block_size);
	return 0;
}

static void replace(struct state *state, struct bdev *bdev, json_object *params)
{
	struct bdev_set *set = bdevs_of(state);
	struct bdev *old = bdev_set_find(set, bdev->name);
	struct error error;

	if (old) {
		memcpy(bdev->rate_limits, old->rate_limits, sizeof(bdev->rate_limits));
		bdev_set_remove(set, old);
	}

	bool is_added = bdev_set_add(set, bdev, &error) == 0;

	if (is_added && mirror_of(bdev))
		mirror_start(mirror_of(bdev));
	if (is_added && (!old || !old->claim ||
			 target_revive_namespace(server_target(state->service->server), old, bdev,
						 &error) == 0)) {
		log_info("bdev %s is back", bdev->name);
		identity_remember(state, params, bdev);
		key_checks_remember(state, bdev);
		bdev_close(old);
		return;
	}
	log_error("bdev %s stays pending: %s", bdev->name, error.text);
	if (is_added)
		bdev_set_remove(set, bdev);
	bdev_close(bdev);
	if (old)
		bdev_set_add(set, old, &error);
}

/* The controller is open now. Each exported namespace that it lacks is waited for on its own. */
static void split_off_missing_namespaces(struct pending *pending)
{
	for (size_t i = json_count(pending->names); i-- > 0;) {
		struct bdev *placeholder = placeholder_at(pending, i);

		if (placeholder && (placeholder->claim || placeholder->is_leaving)) {
			struct pending *entry = create_for_namespace(
				pending->state, pending->params, placeholder->drive_nsid);

			if (!entry) {
				pending->lost_nsid = placeholder->drive_nsid;
				continue;
			}
			json_append(entry->names, json_object_new_string(placeholder->name));
		} else if (placeholder) {
			bdev_set_remove(bdevs_of(pending->state), placeholder);
			bdev_close(placeholder);
		}
		json_object_array_del_idx(pending->names, i, 1);
	}
}

int pending_replace(struct pending *pending, struct bdev **bdevs, unsigned count,
		    struct error *error)
{
	if (!pending_is_wanted(pending))
		return error_set(error, -ENODEV, "%s has been deleted", name_of(pending));
	for (unsigned i = 0; i < count; i++)
		if (check_can_replace(pending, bdevs[i], error) < 0)
			return error->code;
	for (unsigned i = 0; i < count; i++)
		replace(pending->state, bdevs[i], pending->params);
	if (pending_is_controller(pending) && !pending->lost_nsid)
		split_off_missing_namespaces(pending);
	return 0;
}

/* Copies the secret into the key that the hosts have, and removes the temporary key. */
void pending_revive_key(struct pending *pending)
{
	struct error ignored;
	struct keyring_key *temporary =
		keyring_find(keyring_of(pending->state), PENDING_TEMPORARY_KEY, &ignored);

	if (pending_is_wanted(pending)) {
		key_of(pending)->secret = temporary->secret;
		log_info("key %s is back", name_of(pending));
	}
	keyring_remove(temporary);
	pending->is_superseded = true;
}

void pending_note_failure(struct pending *pending, const struct error *failure)
{
	const struct error cause = explain(pending->params, failure);

	if (strcmp(cause.text, pending->cause.text) == 0)
		return;
	pending->cause = cause;
	log_warning("%s is still pending: %s", name_of(pending), cause.text);
}

static void describe(json_object *list, const char *kind, const char *name,
		     const struct error *cause)
{
	json_object *object = json_append(list, json_object_new_object());

	json_set_text(object, "kind", kind);
	json_set_text(object, "name", name);
	json_set_text(object, "cause", cause->text);
}

json_object *pending_describe(const struct state *state)
{
	json_object *list = json_object_new_array();
	char text[ADDRESS_TEXT_SIZE], name[sizeof("rdma://") + ADDRESS_TEXT_SIZE];

	list_for_each(struct pending, pending, &state->pending, in_state) {
		if (!pending_is_wanted(pending))
			continue;
		if (pending->is_key)
			describe(list, "key", name_of(pending), &pending->cause);
		for (size_t i = 0; i < json_count(pending->names); i++)
			if (placeholder_at(pending, i))
				describe(list, "bdev", placeholder_at(pending, i)->name,
					 &pending->cause);
	}
	list_for_each(struct bdev, bdev, bdev_set_devices(bdevs_of(state)), in_set) {
		if (bdev->placeholder_for != &bdev_volume_kind)
			continue;

		const struct error cause = volumes_explain_pending(state->service, bdev);

		describe(list, "volume", bdev->alias, &cause);
	}
	list_for_each(struct pending_address, pending,
		      server_pending_addresses(state->service->server), in_server) {
		snprintf(name, sizeof(name), "%s://%s", address_transport_name(&pending->address),
			 address_format(&pending->address, text));
		describe(list, "listener", name, &pending->cause);
	}
	return list;
}

void pending_destroy(struct state *state)
{
	list_for_each_safe(struct pending, pending, &state->pending, in_state)
		pending_forget(pending);
}
