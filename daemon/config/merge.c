/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/merge.h"

#include "daemon/config/listeners.h"
#include "nvme/support/log.h"
#include "nvme/target/access.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One place in the three trees. Each value is NULL where that tree has nothing. */
struct place {
	const struct place *parent;
	const char *name;
	json_object *base, *edited, *stored;
};

static struct place descend(const struct place *place, const char *name)
{
	return (struct place){place, name, json_get(place->base, name),
			      json_get(place->edited, name), json_get(place->stored, name)};
}

static void log_conflict(const struct place *place, const char *outcome)
{
	struct error text = {0};

	error_set(&text, 0, "both RPC and the flags or file have changed this; %s", outcome);
	for (; place->parent; place = place->parent)
		if (strcmp(place->name, "params") != 0)
			error_prefix(&text, "%.230s", place->name);
	log_warning("%s", text.text);
}

static bool is_object(json_object *value)
{
	return json_object_is_type(value, json_type_object);
}

/* The higher, the less a host may do. */
static int rank_ana_state(const char *name)
{
	enum nvme_ana_state state = NVME_ANA_STATE_OPTIMIZED;
	struct error ignored;

	ana_state_parse(name, &state, &ignored);
	return (int)state;
}

static const char *narrower_ana_state(json_object *left, json_object *right, uint32_t group)
{
	const char *one = model_ana_state(left, group), *other = model_ana_state(right, group);

	return rank_ana_state(one) >= rank_ana_state(other) ? one : other;
}

static bool is_tcp(json_object *listener)
{
	return strcmp(json_get_text(json_get(listener, "listen_address"), "trtype"), "TCP") == 0;
}

static bool has_stricter_tls(json_object *listener, json_object *other)
{
	return is_tcp(listener) && is_tcp(other) &&
	       listener_tls_is_stricter(listener_params_tls(listener), listener_params_tls(other));
}

/* A copy of `listener` in which neither a group nor plain TCP is more open than in `other`. */
static json_object *narrow_listener(const struct place *place, json_object *listener,
				    json_object *other)
{
	json_object *result = model_copy(listener);
	json_object *const sides[] = {listener, other};

	if (has_stricter_tls(other, listener)) {
		log_conflict(place, "RPC's stricter rule for TLS holds");
		listener_params_set_tls(result, listener_params_tls(other));
	}
	if (json_get(other, "ana_state"))
		json_set_text(result, "ana_state", narrower_ana_state(listener, other, 0));
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++)
		model_for_each(group, state, json_get(sides[i], "groups"))
			json_set_text(
				model_child(result, "groups"), group,
				narrower_ana_state(listener, other, strtoul(group, NULL, 10)));
	return result;
}

static json_object *intersect(json_object *left, json_object *right)
{
	json_object *both = json_object_new_array();

	for (size_t i = 0; i < json_count(left); i++)
		for (size_t n = 0; n < json_count(right); n++)
			if (json_object_equal(json_at(left, i), json_at(right, n)))
				json_append(both, json_object_get(json_at(left, i)));
	if (json_count(both))
		return both;
	json_object_put(both);
	return json_object_get(left);
}

/*
 * For a conflict: the edit and RPC gave different values to something that has no parts to merge.
 */
static json_object *resolve_conflict(const struct place *place)
{
	if (is_object(place->base) && (!place->edited || !place->stored)) {
		/*
		 * A removal wins. That of the edit is not logged: a stored object spells out
		 * defaults, so it may differ from its base though RPC has not changed it.
		 */
		if (!place->stored)
			log_conflict(place, "it stays removed");
		return NULL;
	}
	if (json_get(place->edited, "listen_address")) {
		log_conflict(place, "the narrower ANA states hold");
		return narrow_listener(place, place->edited, place->stored);
	}
	if (json_count(place->edited) && json_count(place->stored)) {
		log_conflict(place, "only what both allow holds");
		return intersect(place->edited, place->stored);
	}
	if (strcmp(place->name, "allow_any_host") == 0) {
		log_conflict(place, "the narrower access holds");
		return json_object_new_boolean(false);
	}
	if (!place->edited && (strstr(place->name, "dhchap") || strcmp(place->name, "psk") == 0)) {
		log_conflict(place, "the narrower access holds, which is RPC's");
		return model_copy(place->stored);
	}
	log_conflict(place, "the flags or file hold");
	return model_copy(place->edited);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as a model, which is six levels. */
static json_object *merge_place(const struct place *place)
{
	if (json_object_equal(place->base, place->edited))
		return json_object_get(place->stored);
	if (json_object_equal(place->base, place->stored) ||
	    json_object_equal(place->edited, place->stored))
		return model_copy(place->edited);
	if (!is_object(place->edited) || !is_object(place->stored) ||
	    json_get(place->edited, "listen_address"))
		return resolve_conflict(place);

	json_object *result = json_object_new_object();
	json_object *const sides[] = {place->stored, place->edited};

	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		model_for_each(name, member, sides[i]) {
			const struct place inner = descend(place, name);
			json_object *merged = i && inner.stored ? NULL : merge_place(&inner);

			if (merged)
				json_set(result, name, merged);
		}
	}
	return result;
}

static void merge_section(struct merge *merge, enum model_section section)
{
	const struct place root = {0};
	const struct place place = {
		&root,
		model_section_names[section],
		model_section(merge->base, section),
		model_section(merge->edited, section),
		model_section(merge->stored, section),
	};

	json_set(merge->result, place.name, merge_place(&place));
}

static bool have_same_source(json_object *left, json_object *right)
{
	return strcmp(model_source_of(json_get(left, "params")).text,
		      model_source_of(json_get(right, "params")).text) == 0;
}

/* Whether the edit has given the name to other storage. */
static bool is_replaced(const struct merge *merge, enum model_section section, const char *name)
{
	json_object *base = model_find(merge->base, section, name);
	json_object *edited = model_find(merge->edited, section, name);
	json_object *stored = model_find(merge->stored, section, name);

	/* After moves, the edit may only catch up with what has the name by now. */
	return base && edited && !json_object_equal(base, edited) &&
	       !have_same_source(base, edited) && !(stored && have_same_source(stored, edited));
}

static int merge_devices(struct merge *merge, enum model_section section, struct error *error)
{
	merge_section(merge, section);
	model_for_each(name, edited, model_section(merge->edited, section)) {
		json_object *base = model_find(merge->base, section, name);
		json_object *stored = model_find(merge->stored, section, name);
		json_object *params = json_get(model_find(merge->result, section, name), "params");
		json_object *uuid = json_get(json_get(edited, "params"), "uuid");

		if (!stored)
			continue;
		if (have_same_source(edited, stored)) {
			/*
			 * The file's UUID holds even if it came from a save, and so counts as
			 * unchanged.
			 */
			if (uuid && !json_get(params, "uuid"))
				json_set(params, "uuid", json_object_get(uuid));
		} else if (base && have_same_source(base, stored)) {
			json_set(model_section(merge->result, section), name, model_copy(edited));
		} else if (!json_object_equal(base, edited)) {
			return error_set(error, -EEXIST,
					 "%s is the name of another device, which was made by RPC; "
					 "choose another name, or drop RPC's changes with --reset",
					 name);
		}
	}
	return 0;
}

int merge_settings_and_devices(struct merge *merge, struct error *error)
{
	for (enum model_section section = 0; section <= MODEL_LAST_SETTING; section++)
		merge_section(merge, section);
	return merge_devices(merge, MODEL_BDEVS, error)
		       ?: merge_devices(merge, MODEL_CONTROLLERS, error);
}

/* Where a device's name now means other storage, drops the NSID and identifiers of the old. */
static void forget_replaced_namespaces(const struct merge *merge, json_object *namespaces,
				       json_object *edited_namespaces)
{
	static const char *const chosen[] = {"nsid", "uuid", "nguid", "eui64"};

	model_for_each(name, namespace, namespaces) {
		json_object *controller = model_find_controller_of(merge->edited, name);

		if (!is_replaced(merge, MODEL_BDEVS, name) &&
		    !is_replaced(merge, MODEL_CONTROLLERS,
				 json_get_text(json_get(controller, "params"), "name")))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(chosen); i++)
			if (!json_get(json_get(edited_namespaces, name), chosen[i]))
				json_object_object_del(namespace, chosen[i]);
	}
}

static bool has_closed_group(json_object *listener)
{
	model_for_each(group, state, json_get(listener, "groups"))
		if (!model_ana_is_open(json_object_get_string(state)))
			return true;
	return !model_ana_is_open(model_ana_state(listener, 0));
}

static bool has_rpc_closed_all(const struct place *listeners)
{
	model_for_each(name, listener, listeners->stored)
		if (!has_closed_group(listener) ||
		    json_object_equal(json_get(listeners->base, name), listener))
			return false;
	return true;
}

/*
 * A new listener inherits ANA states that RPC has set, if it replaces the listener that had them or
 * if RPC has closed every path. Otherwise a changed address would let hosts back in.
 */
static void carry_ana_states(const struct place *listeners, json_object *result)
{
	bool are_all_closed = has_rpc_closed_all(listeners);

	model_for_each(old_name, old, listeners->stored) {
		json_object *base = json_get(listeners->base, old_name);

		if ((json_get(result, old_name) && !are_all_closed) || json_object_equal(base, old))
			continue;
		model_for_each(name, listener, result) {
			const struct place place = descend(listeners, name);

			if (place.stored)
				continue;
			log_conflict(&place, "it takes the ANA states of an earlier listener");
			json_set(result, name, narrow_listener(&place, listener, old));
		}
	}
}

static bool admits_unlisted_hosts(json_object *subsystem)
{
	json_object *params = json_get(subsystem, "params");

	return json_get_flag(params, "allow_any_host") ||
	       json_get_flag(params, "nvmfx_first_address");
}

static bool has_lost(json_object *before, json_object *after, const char *key)
{
	return json_get(before, key) && !json_get(after, key);
}

/* Whether `listener`, which was `old` or is new, takes plain TCP where `before` did not. */
static bool weakens_tls(json_object *before, json_object *old, json_object *listener)
{
	if (old)
		return has_stricter_tls(old, listener);
	model_for_each(name, each, json_get(before, "listeners"))
		if (!listener_tls_is_stricter(listener_params_tls(each),
					      listener_params_tls(listener)))
			return false;
	return model_first_entry(json_get(before, "listeners"));
}

/* The host or address by which `after` lets in more than `before`, or NULL. */
static const char *find_widening(json_object *before, json_object *after, uint32_t ana_group)
{
	bool was_open = json_get_flag(json_get(before, "params"), "allow_any_host");

	if (!was_open && (json_get_flag(json_get(after, "params"), "allow_any_host") ||
			  admits_unlisted_hosts(after) > admits_unlisted_hosts(before)))
		return "any host";
	model_for_each(name, host, json_get(after, "hosts"))
		if (!was_open && !json_get(json_get(before, "hosts"), name))
			return name;
	model_for_each(name, host, json_get(before, "hosts")) {
		json_object *now = json_get(json_get(after, "hosts"), name);

		if ((has_lost(host, now, "dhchap_key") || has_lost(host, now, "psk")) &&
		    (now || admits_unlisted_hosts(after)))
			return name;
	}
	model_for_each(name, listener, json_get(after, "listeners")) {
		json_object *old = json_get(json_get(before, "listeners"), name);

		if (weakens_tls(before, old, listener))
			return name;
		if (old ? model_ana_is_open(model_ana_state(listener, ana_group)) >
				    model_ana_is_open(model_ana_state(old, ana_group))
			: admits_unlisted_hosts(after) && !listener_is_on_loopback(listener))
			return name;
	}
	return NULL;
}

static bool is_public(json_object *subsystem)
{
	model_for_each(name, listener, json_get(subsystem, "listeners"))
		if (!listener_is_on_loopback(listener))
			return json_get_flag(json_get(subsystem, "params"), "allow_any_host");
	return false;
}

static int check_widening(const struct place *subsystem, json_object *result, struct error *error)
{
	if (json_object_equal(subsystem->base, subsystem->edited))
		return 0;
	if (is_public(result) && !is_public(subsystem->stored) && !is_public(subsystem->edited) &&
	    strcmp(subsystem->name, NVME_DISC_SUBSYS_NAME) != 0)
		return error_set(
			error, -EPERM,
			"%.230s: the changed flags or file and RPC's changes would together "
			"open it to any host on the network, which neither does alone; make "
			"the change by RPC, or drop RPC's changes with --reset",
			subsystem->name);
	model_for_each(name, namespace, json_get(result, "namespaces")) {
		bool is_hidden = json_get_flag(namespace, "no_auto_visible") &&
				 !model_first_entry(json_get(namespace, "viewers"));

		if (is_hidden || json_get(json_get(subsystem->edited, "namespaces"), name))
			continue;

		const char *newly_admitted = find_widening(subsystem->stored, result,
							   json_get_number(namespace, "anagrpid"));

		if (newly_admitted)
			return error_set(
				error, -EPERM,
				"%.230s: the changed flags or file would open bdev %s, which was "
				"added by RPC, to %.230s; name that namespace there too, make the "
				"change by RPC, or drop RPC's changes with --reset",
				subsystem->name, name, newly_admitted);
	}
	return 0;
}

/*
 * `allow_any_host` and `nvmfx_first_address` are one setting with three values, but are merged
 * separately. This makes them agree.
 */
static void reconcile_admission(const struct place *subsystem, json_object *result)
{
	json_object *params = json_get(result, "params");
	bool was_closed_by_rpc =
		admits_unlisted_hosts(subsystem->base) && !admits_unlisted_hosts(subsystem->stored);

	if (was_closed_by_rpc && admits_unlisted_hosts(result)) {
		log_conflict(subsystem, "it stays closed to hosts that it does not list");
		json_object_object_del(params, "nvmfx_first_address");
		json_set_flag(params, "allow_any_host", false);
	} else if (json_get_flag(params, "nvmfx_first_address")) {
		json_set_flag(params, "allow_any_host", false);
	}
}

int merge_exports(struct merge *merge, struct error *error)
{
	const struct place root = {NULL, NULL, merge->base, merge->edited, merge->stored};

	merge_section(merge, MODEL_LIMITS);
	merge_section(merge, MODEL_SUBSYSTEMS);

	const struct place all = descend(&root, model_section_names[MODEL_SUBSYSTEMS]);

	model_for_each(nqn, stored, all.stored) {
		const struct place subsystem = descend(&all, nqn);
		const struct place listeners = descend(&subsystem, "listeners");
		json_object *result = model_find(merge->result, MODEL_SUBSYSTEMS, nqn);

		if (!result) {
			log_info("subsystem %s is no longer in the flags or file, and is removed",
				 nqn);
			continue;
		}
		forget_replaced_namespaces(merge, json_get(result, "namespaces"),
					   json_get(subsystem.edited, "namespaces"));
		carry_ana_states(&listeners, json_get(result, "listeners"));
		reconcile_admission(&subsystem, result);
		if (check_widening(&subsystem, result, error) < 0)
			return error->code;
	}
	return 0;
}
