/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Makes a change by RPC durable before its reply. The method runs first, and knows nothing of the
 * store. Then the objects in its scope (see change_kinds.h) are described as they now are, and
 * stored. If they cannot be stored, the call fails and is undone. A change that revokes access is
 * not undone: it stays in force, and is stored when it can be.
 */
#include "daemon/config/save.h"
#include "daemon/rpc/bdev.h"
#include "daemon/rpc/describe.h"
#include "daemon/rpc/sequence.h"
#include "daemon/state/change_kinds.h"
#include "daemon/state/devices.h"
#include "daemon/state/identity.h"
#include "daemon/state/members.h"
#include "daemon/steer/pins.h"
#include "nvme/bdev/core/kind.h"
#include "nvme/bdev/core/stack.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct change {
	struct state *state;
	struct change_kind kind;
	enum change_effect effect;
	json_object *params;
	rpc_done_t *done;
	void *context;
	struct change_record *record; /* may be NULL */

	json_object *bdevs;	  /* in its scope: their UUIDs by name */
	json_object *nqns;	  /* as keys, the subsystems in its scope */
	json_object *members;	  /* in its scope, if they existed before or after it */
	json_object *identifiers; /* of the namespaces that it deletes */
	json_object *before, *after;

	bool is_starting, has_ended;
	json_object *result;
	struct error failure;
	struct error store_error; /* why it could not be stored */
	struct target_store_sync sync;
	struct rpc_sequence undo;
};

static struct target_subsystem *find_subsystem(const struct state *state, const char *nqn)
{
	return target_find_subsystem(server_target(state->service->server), nqn);
}

static void include_bdev(struct change *change, const struct bdev *bdev)
{
	if (bdev)
		json_set(change->bdevs, bdev->name, rpc_new_uuid(bdev->uuid));
}

static bool is_for_parts(const struct change *change)
{
	return json_get(change->params, "base_bdev");
}

static void find_bdevs(struct change *change)
{
	struct rpc_service *service = change->state->service;
	const char *name = json_get_text(change->params, "name");
	struct error ignored;

	if (change->kind.scope == SCOPE_BDEV && is_for_parts(change)) {
		struct bdev *parts[BDEV_MAX_PARTS];

		for (unsigned i = rpc_find_parts(service, change->params, parts); i-- > 0;)
			include_bdev(change, parts[i]);
	} else if (change->kind.scope == SCOPE_BDEV) {
		if (json_object_is_type(change->result, json_type_string))
			name = json_object_get_string(change->result);
		include_bdev(change, rpc_find_bdev(service, name, &ignored));
	} else if (change->kind.scope == SCOPE_CONTROLLER) {
		list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)),
			      in_set)
			if (rpc_bdev_is_of_controller(bdev, name))
				include_bdev(change, bdev);
	}
}

/* The member that the call names, or NULL. The caller puts it. */
static json_object *named_member(const struct change *change)
{
	const char *nqn = json_get_text(change->params, "nqn");
	const char *host = json_get_text(change->params, "host");
	const struct target_subsystem *subsystem = find_subsystem(change->state, nqn);
	enum change_scope scope = change->kind.scope;

	if (scope == SCOPE_HOST)
		return member_name(nqn, NULL, host);
	if (!subsystem || (scope != SCOPE_NAMESPACE && scope != SCOPE_VIEWER))
		return NULL;

	uint32_t nsid = change->effect == CREATES ? json_object_get_uint64(change->result)
						  : json_get_number(change->params, "nsid");
	const struct target_namespace *namespace =
		target_subsystem_next_namespace(subsystem, nsid - 1);

	if (!namespace || namespace->nsid != nsid)
		return NULL;
	return member_name(nqn, namespace, scope == SCOPE_VIEWER ? host : NULL);
}

static void find_member(struct change *change)
{
	json_object *member = json_count(change->members) ? NULL : named_member(change);
	json_object *model = json_object_new_object();

	if (member && member_describe(change->state->service, member, model))
		json_append(change->members, json_object_get(member));
	json_object_put(member);
	json_object_put(model);
}

static void find_deleted_in(struct change *change, const struct target_subsystem *subsystem)
{
	for (const struct target_namespace *namespace =
		     target_subsystem_next_namespace(subsystem, 0);
	     namespace; namespace = target_subsystem_next_namespace(subsystem, namespace->nsid))
		identity_list_identifiers(namespace, change->identifiers);
}

/* Notes the namespaces that the call deletes, among them those of a device that it deletes. */
static void find_deleted_namespaces(struct change *change)
{
	struct server *server = change->state->service->server;
	struct target *target = server_target(server);

	model_for_each(nqn, unused, change->nqns)
		if (find_subsystem(change->state, nqn))
			find_deleted_in(change, find_subsystem(change->state, nqn));
	model_for_each(name, uuid, change->bdevs) {
		const struct bdev *bdev = bdev_set_find(server_bdevs(server), name);
		const struct target_namespace *namespace = target_namespace_of_bdev(target, bdev);

		if (namespace)
			json_append(change->members,
				    member_name(target_subsystem_of_bdev(target, bdev)->nqn,
						namespace, NULL));
	}
	for (size_t i = 0; i < json_count(change->members); i++) {
		const char *name = json_get_text(json_at(change->members, i), "bdev");

		identity_list_identifiers(
			target_namespace_of_bdev(target, bdev_set_find(server_bdevs(server), name)),
			change->identifiers);
	}
}

static void describe_named_object(const struct change *change, json_object *model)
{
	struct rpc_service *service = change->state->service;
	json_object *calls = json_object_new_array(), *member = named_member(change);

	if (change->kind.scope == SCOPE_PIN)
		save_describe_pin(service, json_get_text(change->params, "match"), calls);
	else if (change->kind.scope == SCOPE_KEY)
		save_describe_key(service, json_get_text(change->params, "name"), calls);
	else if (change->kind.scope == SCOPE_REFERRAL)
		save_describe_referral(service, change->params, calls);
	else if (member)
		member_describe(service, member, model);
	model_add_calls(model, calls);
	json_object_put(calls);
	json_object_put(member);
}

static json_object *make_model(struct change *change)
{
	struct rpc_service *service = change->state->service;

	if (change->kind.scope == SCOPE_EVERYTHING)
		return model_describe(service, false, &change->store_error);

	json_object *model = json_object_new_object();

	if (change->kind.scope == SCOPE_SETTINGS)
		model_add_settings(model, service);
	describe_named_object(change, model);
	model_for_each(nqn, unused, change->nqns)
		if (find_subsystem(change->state, nqn))
			model_add_subsystem(model, find_subsystem(change->state, nqn));
	model_for_each(name, uuid, change->bdevs) {
		const struct bdev *bdev = bdev_set_find(server_bdevs(service->server), name);

		if (bdev && model_add_device(model, service, bdev, &change->store_error) < 0) {
			json_object_put(model);
			return NULL;
		}
	}
	return model;
}

/*
 * A model of the objects in the change's scope. On failure it sets `store_error`, and returns NULL.
 */
static json_object *describe_scope(struct change *change)
{
	json_object *model = make_model(change);

	if (!json_has_failed())
		return model;
	json_object_put(model);
	error_set(&change->store_error, -ENOMEM, "out of memory");
	store_note_incomplete(change->state->store);
	return NULL;
}

/* Stores the referral that `names` has, if any, as it is in `model`. */
static void put_referral(struct state *state, json_object *model, const json_object *names)
{
	model_for_each(name, referral, json_get(names, model_section_names[MODEL_REFERRALS]))
		state_put_object(state, model, MODEL_REFERRALS, name);
}

/* A namespace that was smaller than its device takes all of it when that is resized. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
static void put_resized_namespaces(struct state *state, const struct bdev *bdev)
{
	struct target *target = server_target(state->service->server);
	const struct target_namespace *namespace = target_namespace_of_bdev(target, bdev);
	const struct bdev_stack *above = bdev_stack_above(bdev);

	if (above && above->follows_base_size)
		list_for_each(struct bdev, upper, &above->devices, in_stack)
			put_resized_namespaces(state, upper);
	if (!namespace)
		return;

	json_object *member =
		member_name(target_subsystem_of_bdev(target, bdev)->nqn, namespace, NULL);

	member_put(state, member);
	json_object_put(member);
}

static void put_model(const struct change *change, json_object *model)
{
	struct state *state = change->state;
	enum change_scope scope = change->kind.scope;
	char match[PIN_MATCH_SIZE];

	if (!model || !state->keeps_objects)
		return;
	if (scope == SCOPE_REFERRAL) {
		put_referral(state, model, change->before);
		put_referral(state, model, change->after);
	}
	if (scope == SCOPE_PIN &&
	    pin_canonical_match(json_get_text(change->params, "match"), match))
		state_put_object(state, model, MODEL_PINS, match);
	if (scope == SCOPE_KEY)
		state_put_object(state, model, MODEL_KEYS, json_get_text(change->params, "name"));
	for (size_t i = 0; i < json_count(change->members); i++)
		member_put(state, json_at(change->members, i));
	if (scope == SCOPE_SETTINGS || scope == SCOPE_EVERYTHING)
		state_put_sections(state, model,
				   scope == SCOPE_SETTINGS ? MODEL_LAST_SETTING : MODEL_SUBSYSTEMS);
	if (scope == SCOPE_CONTROLLER && model_first_entry(change->bdevs))
		state_put_object(state, model, MODEL_CONTROLLERS,
				 json_get_text(change->params, "name"));
	model_for_each(name, uuid, change->bdevs) {
		const struct bdev *bdev = bdev_set_find(server_bdevs(state->service->server), name);

		state_put_object(state, model, MODEL_BDEVS, name);
		state_put_object(state, model, MODEL_LIMITS, name);
		if (bdev && change_kind_resizes(&change->kind))
			put_resized_namespaces(state, bdev);
	}
	model_for_each(nqn, unused, change->nqns)
		state_put_object(state, model, MODEL_SUBSYSTEMS, nqn);
}

static void put_scope(struct change *change)
{
	if (!change->state->keeps_objects)
		return;
	find_member(change);

	json_object *model = describe_scope(change);

	put_model(change, model);
	json_object_put(model);
}

/* Goes by whether each device is gone, as a deletion can fail in its last sync and still delete. */
static void update_identities(const struct change *change)
{
	struct state *state = change->state;

	if (change->effect == DELETES && !change->failure.code)
		identity_release_identifiers(state, change->identifiers);
	model_for_each(name, uuid, change->bdevs) {
		const struct bdev *bdev = bdev_set_find(server_bdevs(state->service->server), name);

		if (change->effect == DELETES && (!bdev || bdev->is_leaving))
			identity_release(state, json_object_get_string(uuid));
		else if (change->effect == STAYS && bdev)
			identity_remember_size(state, bdev);
	}
}

static void answer(struct change *change)
{
	struct rpc_service *service = change->state->service;

	if (change->failure.code)
		json_object_put(change->result);
	change->done(change->context, change->failure.code ? NULL : change->result,
		     change->failure.code ? &change->failure : NULL);
	json_object_put(change->params);
	json_object_put(change->bdevs);
	json_object_put(change->nqns);
	json_object_put(change->members);
	json_object_put(change->identifiers);
	json_object_put(change->before);
	json_object_put(change->after);
	free(change);
	rpc_service_release(service);
}

static void set_store_failure(struct change *change, bool is_undone)
{
	error_set(
		&change->failure,
		change->store_error.code == -EAGAIN ? -ENOSPC : change->store_error.code, "%s: %s",
		is_undone
			? "the change cannot be stored, and is undone"
			: "the change is in force, but will outlast a restart only once it can be "
			  "stored",
		change->store_error.text);
}

static void undo_stored(struct target_store_sync *sync, const struct error *error)
{
	(void)error;
	answer(container_of(sync, struct change, sync));
}

static void undone(struct rpc_sequence *sequence, const struct error *failure)
{
	struct change *change = container_of(sequence, struct change, undo);

	set_store_failure(change, !failure);
	put_scope(change);
	change->sync.done = undo_stored;
	store_sync(change->state->store, &change->sync, STORE_ESSENTIAL);
}

static void add_inverse(const struct change *change, json_object *calls)
{
	json_object *params = save_add_call(calls, change->kind.inverse, json_object_new_object());

	if (change->kind.scope == SCOPE_NAMESPACE) {
		json_set_text(params, "nqn", json_get_text(change->params, "nqn"));
		json_set(params, "nsid", json_object_get(change->result));
	} else if (is_for_parts(change)) {
		json_set_text(params, "base_bdev", json_get_text(change->params, "base_bdev"));
	} else {
		json_set(params, "name",
			 json_object_get(json_object_is_type(change->result, json_type_string)
						 ? change->result
						 : json_get(change->params, "name")));
	}
}

static bool can_be_undone(const struct change *change)
{
	if (change->effect != SETS)
		return change->effect == CREATES;
	if (!change->before || !change->after) /* the scope could not be described */
		return false;
	/* A setting can only be narrower than its default, so the first change counts as revoking.
	 */
	model_for_each(name, setting, json_get(change->after, model_section_names[MODEL_SETTINGS]))
		if (!model_find(change->before, MODEL_SETTINGS, name))
			return false;
	return true;
}

/* One that has failed has left nothing, unless it is final. */
static void fill_record(const struct change *change)
{
	struct change_record *record = change->record;

	if (!record || record->is_final || change->failure.code)
		return;
	if (change->effect == CREATES) {
		record->inverse = json_object_new_array();
		add_inverse(change, record->inverse);
	} else {
		record->before = json_object_get(change->before);
		record->after = json_object_get(change->after);
	}
}

static void answer_stored(struct change *change)
{
	fill_record(change);
	answer(change);
}

static void handle_store_failure(struct change *change)
{
	if (change->effect == SAVES)
		state_forget_save(change->state);
	if (change->failure.code || change->effect == SAVES) {
		answer(change);
		return;
	}
	if (!can_be_undone(change)) {
		set_store_failure(change, false);
		answer(change);
		return;
	}

	json_object *calls = json_object_new_array();

	if (change->effect == CREATES)
		add_inverse(change, calls);
	else
		state_undo(change->state->service, change->before, change->after, calls);
	/* `change` is freed only after a further sync, so it outlives this call. */
	rpc_sequence_start(&change->undo, change->state->service, calls, undone);
	put_scope(change);
}

static void stored(struct target_store_sync *sync, const struct error *error)
{
	struct change *change = container_of(sync, struct change, sync);

	if (!error) {
		answer_stored(change);
		return;
	}
	change->store_error = *error;
	handle_store_failure(change);
}

/* This runs after a failed call too, as a removal that timed out has still removed. */
static void store_change(struct change *change, bool after_is_current)
{
	bool is_ordinary =
		!change->failure.code && (can_be_undone(change) || change->effect == SAVES);

	if (change->record)
		change->record->is_final = !change->failure.code && !can_be_undone(change);
	if (change->effect == CREATES)
		find_bdevs(change);
	update_identities(change);
	if (after_is_current)
		put_model(change, change->after);
	else
		put_scope(change);
	state_catch_up(change->state);
	change->sync.done = stored;
	if (change->store_error.code)
		handle_store_failure(change);
	else if (store_is_clean(change->state->store))
		answer_stored(change);
	else
		store_sync(change->state->store, &change->sync,
			   is_ordinary ? STORE_ORDINARY : STORE_ESSENTIAL);
}

static void call_ended(void *context, json_object *result, const struct error *failure)
{
	struct change *change = context;

	/* The call has failed for it, and what it did is still to be stored. */
	if (json_recover())
		store_note_incomplete(change->state->store);
	change->has_ended = true;
	change->result = result;
	if (failure)
		change->failure = *failure;
	if (!change->is_starting)
		store_change(change, false);
}

void state_call_start_recorded(struct rpc_service *service, const char *method, json_object *params,
			       struct change_record *record, rpc_done_t *done, void *context)
{
	struct state *state = service->state;
	struct change_kind kind;

	/*
	 * If objects are not stored, only calls that may change an identity or NSID await a sync.
	 */
	if (!state || !change_kind_find(method, &kind) ||
	    (!state->keeps_objects && !record && (kind.effect == SETS || kind.effect == REVOKES))) {
		rpc_call_start(service, method, params, done, context);
		return;
	}

	struct change *change = malloc(sizeof(*change));

	if (!change) {
		json_object_put(params);
		done(context, NULL, &(struct error){RPC_INTERNAL_ERROR, "out of memory"});
		return;
	}
	*change = (struct change){
		.state = state,
		.kind = kind,
		.effect = change_kind_effect(&kind, server_target(service->server), params),
		.params = json_object_get(params),
		.done = done,
		.context = context,
		.record = record,
		.bdevs = json_object_new_object(),
		.nqns = json_object_new_object(),
		.members = json_object_new_array(),
		.identifiers = json_object_new_array(),
		.is_starting = true,
	};
	change->kind.scope = change_kind_scope(&kind, server_target(service->server), params);
	rpc_service_hold(service);
	find_member(change);
	if (kind.scope == SCOPE_SUBSYSTEM)
		json_set_flag(change->nqns, json_get_text(params, "nqn"), true);
	if (change->effect != CREATES)
		find_bdevs(change);
	if (change->effect == DELETES)
		find_deleted_namespaces(change);
	if (change->effect == SETS)
		change->before = describe_scope(change);
	if (json_has_failed()) /* its scope may lack what it changes */
		store_note_incomplete(state->store);
	rpc_call_start(service, method, params, call_ended, change);
	change->is_starting = false;
	find_member(change);
	if (change->effect == SETS)
		change->after = describe_scope(change);
	if (change->has_ended) {
		store_change(change, change->effect == SETS);
	} else if (change->effect == REVOKES || change->effect == DELETES) {
		/*
		 * Stored now, as the call may wait for a stuck device, and access is revoked
		 * already.
		 */
		update_identities(change);
		put_scope(change);
	}
}

void state_call_start(struct rpc_service *service, const char *method, json_object *params,
		      rpc_done_t *done, void *context)
{
	state_call_start_recorded(service, method, params, NULL, done, context);
}
