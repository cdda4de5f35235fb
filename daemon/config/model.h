/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The target's objects as a tree, in which each has one place. Flags, files, the running target
 * and the state directory are all turned into this form, so they can be compared and merged.
 *
 *   model      {SECTION: {NAME: object}}
 *   object     {"method": ..., "params": {...}}: the call that makes it
 *   subsystem  an object that also has, each without "nqn":
 *                "hosts":      {HOST: the parameters of nvmf_subsystem_add_host}
 *                "namespaces": {BDEV: the `namespace` of nvmf_subsystem_add_ns, and "viewers"}
 *                "listeners":  {ADDRESS: the parameters of nvmf_subsystem_add_listener, and
 *                               "groups": {ID: STATE} for those not in its `ana_state`}
 */
#pragma once

#include "daemon/rpc/call.h"

#include <limits.h>

/* In the order in which they are made. */
enum model_section {
	MODEL_SETTINGS,
	MODEL_PINS,
	MODEL_KEYS,
	MODEL_TRANSPORTS,
	MODEL_REFERRALS,
	MODEL_BDEVS,
	MODEL_CONTROLLERS,
	MODEL_LIMITS,
	MODEL_SUBSYSTEMS,
	MODEL_SECTION_COUNT
};

#define MODEL_LAST_SETTING MODEL_REFERRALS

extern const char *const model_section_names[MODEL_SECTION_COUNT];

/* Where the objects that the kind's create method makes belong. */
enum model_section model_section_of_kind(const struct bdev_kind *kind);

/* These add an empty object if there is none. */
json_object *model_section(json_object *model, enum model_section section);
json_object *model_child(json_object *object, const char *name);

/* NULL if there is none. `model` may be NULL. */
json_object *model_find(const json_object *model, enum model_section section, const char *name);

/*
 * For the calls of save.h, in their order, and those that make devices or transports. The
 * parameters become part of the model, and may be changed.
 */
void model_add_call(json_object *model, const char *method, json_object *params);
void model_add_calls(json_object *model, json_object *calls);

/* Each adds a part of what is running. */
void model_add_settings(json_object *model, struct rpc_service *service);
void model_add_subsystem(json_object *model, const struct target_subsystem *subsystem);

/* A deep copy, which may be changed. NULL gives NULL. */
json_object *model_copy(json_object *value);

/*
 * These make the parameters of a call from a subsystem's member. The first takes a host or
 * listener.
 */
json_object *model_call_params(const char *nqn, json_object *member);
json_object *model_namespace_params(const char *nqn, json_object *namespace);
json_object *model_viewer_params(const char *nqn, uint32_t nsid, const char *host);
json_object *model_ana_params(const char *nqn, json_object *listener, uint32_t group);

/* A listener's state for an ANA group, or with 0 for all that it does not list. */
const char *model_ana_state(json_object *listener, uint32_t group);

/* Whether hosts may do I/O in that state. */
bool model_ana_is_open(const char *ana_state);

/* Where a device's storage is, in one spelling: a path, a PCI address or a remote subsystem. */
struct model_source {
	char text[PATH_MAX]; /* empty for RAM and null */
};

struct model_source model_source_of(json_object *params);

/* What a create call is known by: its `name`, or that of the first part that it makes. */
struct model_name {
	char text[BDEV_NAME_SIZE];
};

struct model_name model_name_of(const json_object *params);

/* The call in MODEL_BDEVS that makes a bdev of this name, perhaps as one of its parts; or NULL. */
json_object *model_find_maker_of(const json_object *model, const char *bdev_name);

/* Whether a call makes a device that lies on others, and one of those is not there. */
bool model_lacks_base(struct rpc_service *service, const char *method, const json_object *params);

/* The controller whose namespace a bdev of this name would be, or NULL. */
json_object *model_find_controller_of(const json_object *model, const char *bdev_name);

/* Removes a namespace's own identifiers, so that it gets those of its device. */
void model_drop_identifiers(json_object *namespace);

/* NOLINTBEGIN(bugprone-macro-parentheses): the first two are declared here. */
/* `object` may be NULL, and the body may delete or replace its member. It must not `break`. */
#define model_for_each(name, value, object)                                                        \
	for (struct lh_entry *name##_entry = model_first_entry(object), *name##_next = NULL;       \
	     name##_entry && (name##_next = lh_entry_next(name##_entry), true);                    \
	     name##_entry = name##_next)                                                           \
		for (const char *name = lh_entry_k(name##_entry), *name##_once = name;             \
		     name##_once; name##_once = NULL)                                              \
			for (json_object * value                                                   \
				     __attribute__((unused)) = lh_entry_v(name##_entry);           \
			     name##_once; name##_once = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct lh_entry *model_first_entry(const json_object *object)
{
	return json_object_is_type(object, json_type_object)
		       ? lh_table_head(json_object_get_object(object))
		       : NULL;
}
