/* SPDX-License-Identifier: BSD-3-Clause */
/* Turns a move's options into the addresses and the storage that the destination is to have. */
#include "daemon/cli/subsystem_move/move.h"
#include "daemon/cli/verbs/ns.h"
#include "daemon/config/listeners.h"
#include "nvme/bdev/kinds.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* What a namespace must keep while it is copied. */
static const char *const fixed_members[] = {"params", "block_size", "num_blocks"};

static void describe_list(json_object *object, const char *name, const struct option_list *list)
{
	json_object *values = list->count ? json_set(object, name, json_object_new_array()) : NULL;

	for (unsigned i = 0; i < list->count; i++)
		json_append(values, json_object_new_string(list->values[i]));
}

static json_object *describe_options(const struct move_command *move)
{
	json_object *options = json_object_new_object();

	describe_list(options, "--listen", &move->listeners);
	describe_list(options, "--storage", &move->storage);
	if (move->via)
		json_set_text(options, "--via", move->via);
	if (move->store)
		json_set_text(options, "--store", move->store);
	return options;
}

static bool can_carry_copy(const struct target_address *address)
{
	return address->transport == NVMF_TRTYPE_TCP && !address_is_wildcard(address);
}

static int plan_addresses(struct move_command *move, struct error *error)
{
	json_object *listeners = json_set(move->plan, "listeners", json_object_new_array());
	struct target_address address, via = {0};
	char text[LISTENER_TEXT_SIZE];

	if (!move->listeners.count)
		return error_set(error, -EINVAL,
				 "say where hosts are to reach the destination, with --listen");
	for (unsigned i = 0; i < move->listeners.count; i++) {
		if (listener_parse(move->listeners.values[i], &address, error) < 0)
			return error->code;
		if (!verb_has_text(listeners, listener_format(&address, text)))
			json_append(listeners, json_object_new_string(text));
		if (!via.port && can_carry_copy(&address))
			via = address;
	}
	if (move->via && listener_parse(move->via, &via, error) < 0)
		return error->code;
	if (!via.port || !can_carry_copy(&via))
		return error_set(error, -EINVAL,
				 "the copy needs a TCP address of the destination that is no "
				 "wildcard; name one with --via");
	json_set_text(move->plan, "via", listener_format(&via, text));
	return 0;
}

static json_object *plan_call(json_object *entry, const char *name, const char *method)
{
	json_object *call = model_child(entry, name);

	json_set_text(call, "method", method);
	return model_child(call, "params");
}

static uint64_t size_of(const json_object *entry)
{
	return json_get_number(entry, "num_blocks") * json_get_number(entry, "block_size");
}

static int plan_volume(const struct move_command *move, const char *nsid, json_object *entry,
		       struct error *error)
{
	json_object *stores = json_get(move->destination.verb.exports, "stores");
	char name[BDEV_ALIAS_SIZE / 2], alias[BDEV_NAME_SIZE];

	if (!verb_find(stores, "name", move->store))
		return error_set(error, -ENOENT,
				 "the destination has no volume store \"%.200s\"; `nvmfxd volume "
				 "list` shows them there",
				 move->store);
	snprintf(name, sizeof(name), "moved-%.8s-n%s", move->id, nsid);
	snprintf(alias, sizeof(alias), "%s/%s", move->store, name);
	json_set_text(entry, "bdev", alias);
	json_set_text(plan_call(entry, "close", "bdev_lvol_delete"), "name", alias);

	json_object *params = plan_call(entry, "open", "bdev_lvol_create");

	json_set_text(params, "lvs_name", move->store);
	json_set_text(params, "lvol_name", name);
	json_set_number(params, "size_in_mib", howmany(size_of(entry), MIB));
	json_set_flag(params, "thin_provision", true);
	return 0;
}

/* The name is this move's own, so a later run can tell whether the device has been opened. */
static int plan_opening(const struct move_command *move, const char *nsid, const char *spec,
			json_object *entry, struct error *error)
{
	const struct bdev_kind *kind = bdev_kind_of_ns(spec);
	char name[BDEV_ALIAS_SIZE], bdev[BDEV_NAME_SIZE];
	json_object *params = plan_call(entry, "open", kind->create_method);

	if (kind->retention != BDEV_KEEPS_DATA)
		return error_set(error, -EINVAL, "it keeps no data across a restart; name another");
	if (kind->parse_ns(spec + strlen(kind->ns_prefix), false, params, error) < 0)
		return error->code;
	snprintf(name, sizeof(name), "%s-%.8s-%s", kind->name_stem, move->id, nsid);
	snprintf(bdev, sizeof(bdev), "%s%s", name, kind->controller ? "n1" : "");
	json_set_text(params, "name", name);
	if (kind->source_is_path)
		json_set_number(params, "block_size", json_get_number(entry, "block_size"));
	json_set_text(entry, "bdev", bdev);
	json_set_text(plan_call(entry, "close", kind->delete_method), "name", name);
	return 0;
}

static int plan_storage(const struct move_command *move, const char *nsid, const char *spec,
			json_object *entry, struct error *error)
{
	const struct verb *far = &move->destination.verb;
	bool is_open = ns_names_open_bdev(spec);
	bool is_path = !is_open && bdev_kind_of_ns(spec)->source_is_path;

	if (is_path && *spec != '/')
		return error_set(error, -EINVAL,
				 "it is a path on the destination's machine; give it in full");

	/* A path means nothing on this machine, so it is only compared. */
	json_object *rows = is_path ? ns_get_rows(far) : ns_find_rows(far, spec);
	json_object *row = is_path ? verb_find(rows, "backend", spec) : json_at(rows, 0);
	int result = 0;

	if (row)
		json_set_text(entry, "bdev", json_get_text(row, "bdev"));
	else if (is_open)
		result = error_set(error, -ENOENT,
				   "the destination has no such bdev; `nvmfxd ns list` shows them");
	else
		result = plan_opening(move, nsid, spec, entry, error);
	json_object_put(rows);
	return result;
}

/* The text before the "=" of NSID=SPEC, or 0. */
static size_t nsid_length(const char *value)
{
	size_t length = strspn(value, "0123456789");

	return value[length] == '=' ? length : 0;
}

/* Sets "spec" for each namespace that --storage names. */
static int assign_specs(const struct move_command *move, json_object *namespaces,
			struct error *error)
{
	for (unsigned i = 0; i < move->storage.count; i++) {
		const char *value = move->storage.values[i];
		size_t length = nsid_length(value);
		char nsid[16];

		if (!length && json_object_object_length(namespaces) > 1)
			return error_set(error, -EINVAL,
					 "--storage %.300s: the subsystem has several namespaces; "
					 "write NSID=SPEC",
					 value);
		snprintf(nsid, sizeof(nsid), "%.*s", (int)length, value);

		json_object *entry = length ? json_get(namespaces, nsid)
					    : lh_entry_v(model_first_entry(namespaces));

		if (!entry || json_get(entry, "spec"))
			return error_set(error, -EINVAL, "--storage %.300s: %s", value,
					 entry ? "that namespace is named twice"
					       : "the subsystem has no such namespace");
		json_set_text(entry, "spec", length ? value + length + 1 : value);
	}
	return 0;
}

static int plan_namespace(const struct move_command *move, const char *nsid, json_object *entry,
			  struct error *error)
{
	const char *spec = json_get_text(entry, "spec");

	if (*spec && plan_storage(move, nsid, spec, entry, error) < 0)
		return error_prefix(error, "--storage %.300s", spec);
	if (*spec)
		return 0;
	if (move->store)
		return plan_volume(move, nsid, entry, error);
	return error_set(error, -EINVAL,
			 "namespace %s has no storage at the destination; add --storage %s=PATH, "
			 "or --store",
			 nsid, nsid);
}

int move_make_plan(struct move_command *move, struct error *error)
{
	json_object_put(move->plan);
	move->plan = json_object_new_object();
	json_set(move->plan, "options", describe_options(move));

	json_object *namespaces = model_child(move->plan, "namespaces");

	model_for_each(nsid, namespace, json_get(move_definition(move), "namespaces"))
		for (size_t i = 0; i < ARRAY_SIZE(fixed_members); i++)
			json_set(model_child(namespaces, nsid), fixed_members[i],
				 json_object_get(json_get(namespace, fixed_members[i])));
	if (!model_first_entry(namespaces))
		return error_set(error, -ENOENT, "subsystem %s has no namespace to move",
				 move->nqn);
	if (plan_addresses(move, error) < 0 || assign_specs(move, namespaces, error) < 0 ||
	    verb_fetch(&move->destination.verb, error) < 0)
		return error->code;
	model_for_each(nsid, entry, namespaces)
		if (plan_namespace(move, nsid, entry, error) < 0)
			return error->code;
	return 0;
}

int move_check_namespaces(const struct move_command *move, struct error *error)
{
	json_object *planned = json_get(move->plan, "namespaces");
	json_object *present = json_get(move_definition(move), "namespaces");
	const char *changed = NULL;

	model_for_each(nsid, namespace, present)
		for (size_t i = 0; i < ARRAY_SIZE(fixed_members); i++)
			if (!json_object_equal(json_get(namespace, fixed_members[i]),
					       json_get(json_get(planned, nsid), fixed_members[i])))
				changed = nsid;
	model_for_each(nsid, entry, planned)
		if (!json_get(present, nsid))
			changed = nsid;
	if (!changed)
		return 0;
	return error_set(error, -ESTALE,
			 "namespace %s has been added, removed or replaced at the source since the "
			 "move began; undo that, or use --cancel and begin again",
			 changed);
}

static bool is_address(json_object *text)
{
	struct target_address address;
	struct error ignored;

	return listener_parse(rpc_plain_string(text) ?: "", &address, &ignored) == 0;
}

static bool has_addresses(json_object *plan)
{
	json_object *listeners = json_get(plan, "listeners");

	for (size_t i = 0; i < json_count(listeners); i++)
		if (!is_address(json_at(listeners, i)))
			return false;
	return json_count(listeners) && is_address(json_get(plan, "via"));
}

int move_load_plan(struct move_command *move, struct error *error)
{
	json_object_put(move->plan);
	move->plan = json_tokener_parse(json_get_text(move->destination.record, "plan"));
	if (!has_addresses(move->plan))
		return error_set(error, -EBADMSG,
				 "the destination's plan of the move is damaged; use --cancel");

	json_object *given = describe_options(move);
	int result = 0;

	model_for_each(option, value, given)
		if (!json_object_equal(value, json_get(json_get(move->plan, "options"), option)))
			result = error_set(error, -EINVAL,
					   "the move under way began with another %s; leave that "
					   "out to go on, or use --cancel first",
					   option);
	json_object_put(given);
	return result;
}
