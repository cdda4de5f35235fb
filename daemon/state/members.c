/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/members.h"

#include "daemon/config/save.h"

#include <stdio.h>

#define GONE "null"
#define SPARE_ROWS 64

/* A section of the store. A namespace has one for viewers only while it has a row itself. */
struct section {
	char name[sizeof("namespaces") + TARGET_NQN_SIZE + BDEV_NAME_SIZE + 1];
};

/* `kind` is the model's name for such members. No NQN has a line break. */
static struct section section_of(const char *kind, const char *nqn, const char *bdev)
{
	struct section section;

	snprintf(section.name, sizeof(section.name), "%s\n%s\n%s", kind, nqn, bdev);
	return section;
}

json_object *member_name(const char *nqn, const struct target_namespace *namespace,
			 const char *host)
{
	json_object *member = json_object_new_object();

	json_set_text(member, "nqn", nqn);
	if (namespace)
		json_set_text(member, "bdev", namespace->bdev->name);
	if (host)
		json_set_text(member, "host", host);
	return member;
}

/* What a member's name stands for now. */
struct member {
	const char *nqn, *bdev, *host; /* the last two may be NULL */
	const struct target_subsystem *subsystem;
	const struct target_namespace *namespace;
};

static struct member look_up(struct server *server, json_object *name)
{
	struct member member = {
		.nqn = json_get_text(name, "nqn"),
		.bdev = json_object_get_string(json_get(name, "bdev")),
		.host = json_object_get_string(json_get(name, "host")),
	};
	const struct target_subsystem *subsystem =
		target_find_subsystem(server_target(server), member.nqn);
	const struct bdev *bdev =
		member.bdev ? bdev_set_find(server_bdevs(server), member.bdev) : NULL;

	if (!subsystem || subsystem->is_leaving)
		return member;
	member.subsystem = subsystem;
	if (bdev && target_subsystem_of_bdev(server_target(server), bdev) == subsystem)
		member.namespace = target_namespace_of_bdev(server_target(server), bdev);
	return member;
}

/* Returns the member's value in the model, or NULL. */
static json_object *describe(const struct member *member, json_object *model)
{
	if (!member->subsystem)
		return NULL;

	json_object *calls = json_object_new_array();

	save_describe_member(member->subsystem, member->namespace,
			     member->namespace || !member->bdev ? member->host : NULL, calls);
	model_add_calls(model, calls);
	json_object_put(calls);

	json_object *subsystem = model_find(model, MODEL_SUBSYSTEMS, member->nqn);

	if (!member->bdev)
		return json_get(json_get(subsystem, "hosts"), member->host);

	json_object *namespace = json_get(json_get(subsystem, "namespaces"), member->bdev);

	return member->host ? json_get(json_get(namespace, "viewers"), member->host) : namespace;
}

bool member_describe(struct rpc_service *service, json_object *member, json_object *model)
{
	const struct member found = look_up(service->server, member);

	return describe(&found, model);
}

static void put_row(struct store *store, const char *section, const struct member *member)
{
	json_object *model = json_object_new_object(), *value = describe(member, model);
	const char *name = member->host ?: member->bdev;

	if (value)
		store_put_json(store, section, name, value);
	else
		store_put(store, section, name, GONE);
	json_object_put(model);
}

/* Keeps the rows of members that have gone from piling up. */
static bool has_room(const struct store *store, const char *section, unsigned members)
{
	const json_object *rows = store_find_section(store, section);

	return !rows || (unsigned)json_object_object_length(rows) < 2 * members + SPARE_ROWS;
}

static void put_subsystem(struct state *state, const struct target_subsystem *subsystem)
{
	json_object *model = json_object_new_object();

	model_add_subsystem(model, subsystem);
	state_put_object(state, model, MODEL_SUBSYSTEMS, subsystem->nqn);
	json_object_put(model);
}

void member_put(struct state *state, json_object *member)
{
	struct member found = look_up(state->service->server, member);
	struct store *store = state->store;

	if (!found.subsystem) /* its deletion stores that */
		return;

	const struct section own = section_of(found.bdev ? "namespaces" : "hosts", found.nqn, "");
	const struct section viewers = section_of("viewers", found.nqn, found.bdev ?: "");

	if (!store_get(store, model_section_names[MODEL_SUBSYSTEMS], found.nqn) ||
	    !has_room(store, own.name,
		      found.bdev ? found.subsystem->highest_nsid
				 : found.subsystem->allowed_host_count)) {
		put_subsystem(state, found.subsystem);
	} else if (!found.bdev) {
		put_row(store, own.name, &found);
	} else if (found.host && found.namespace && store_get(store, own.name, found.bdev) &&
		   has_room(store, viewers.name, found.namespace->viewer_count)) {
		put_row(store, viewers.name, &found);
	} else {
		found.host = NULL;
		put_row(store, own.name, &found);
		store_delete_section(store, viewers.name);
	}
}

static void amend(struct store *store, const char *kind, const char *nqn, const char *bdev,
		  json_object *owner)
{
	const struct section section = section_of(kind, nqn, bdev);

	if (!json_object_is_type(owner, json_type_object))
		return;
	model_for_each(name, text, store_find_section(store, section.name)) {
		json_object *value = json_tokener_parse(json_object_get_string(text));

		if (value)
			json_set(model_child(owner, kind), name, value);
		else
			json_object_object_del(model_child(owner, kind), name);
	}
}

void members_load(struct store *store, const char *nqn, json_object *subsystem)
{
	amend(store, "hosts", nqn, "", subsystem);
	amend(store, "namespaces", nqn, "", subsystem);
	model_for_each(bdev, namespace, json_get(subsystem, "namespaces"))
		amend(store, "viewers", nqn, bdev, namespace);
}

void members_forget(struct store *store, const char *nqn)
{
	const struct section namespaces = section_of("namespaces", nqn, "");

	model_for_each(bdev, unused, store_find_section(store, namespaces.name))
		store_delete_section(store, section_of("viewers", nqn, bdev).name);
	store_delete_section(store, namespaces.name);
	store_delete_section(store, section_of("hosts", nqn, "").name);
}
