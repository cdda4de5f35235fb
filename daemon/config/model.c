/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/model.h"

#include "daemon/config/backing.h"
#include "daemon/config/listeners.h"
#include "daemon/config/save.h"
#include "daemon/rpc/bdev.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/kinds.h"
#include "nvme/target/access.h"

#include <stdio.h>
#include <string.h>

#define NAME_SIZE (2 * TARGET_NQN_SIZE)

const char *const model_section_names[MODEL_SECTION_COUNT] = {
	"settings", "pins",	   "keys",   "transports", "referrals",
	"bdevs",    "controllers", "limits", "subsystems",
};

/* `name` is the parameter that tells one object of the section from another. */
static const struct maker {
	const char *method;
	enum model_section section;
	const char *name;
} makers[] = {
	{"nvmfx_set_policy", MODEL_SETTINGS, NULL},
	{"nvmf_set_config", MODEL_SETTINGS, NULL},
	{"bdev_set_options", MODEL_SETTINGS, NULL},
	{"bdev_raid_set_options", MODEL_SETTINGS, NULL},
	{"bdev_examine", MODEL_SETTINGS, "name"},
	{"nvmfx_pin", MODEL_PINS, "match"},
	{"keyring_file_add_key", MODEL_KEYS, "name"},
	{"nvmf_create_transport", MODEL_TRANSPORTS, "trtype"},
	{"nvmf_discovery_add_referral", MODEL_REFERRALS, "subnqn"},
	{"bdev_set_qos_limit", MODEL_LIMITS, "name"},
	{"nvmf_create_subsystem", MODEL_SUBSYSTEMS, "nqn"},
	{"nvmf_subsystem_allow_any_host", MODEL_SUBSYSTEMS, "nqn"}, /* discovery */
};

json_object *model_child(json_object *object, const char *name)
{
	return json_get(object, name) ?: json_set(object, name, json_object_new_object());
}

json_object *model_section(json_object *model, enum model_section section)
{
	return model_child(model, model_section_names[section]);
}

json_object *model_find(const json_object *model, enum model_section section, const char *name)
{
	return json_get(json_get(model, model_section_names[section]), name);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the parameters that a call accepts. */
json_object *model_copy(json_object *value)
{
	json_object *copy = NULL;

	if (json_object_is_type(value, json_type_object)) {
		copy = json_object_new_object();
		model_for_each(name, member, value)
			if (member) /* a null counts as left out */
				json_set(copy, name, model_copy(member));
		return copy;
	}
	return json_object_get(value); /* nothing changes the others in place */
}

static void name_address(char name[NAME_SIZE], json_object *address, const char *suffix)
{
	snprintf(name, NAME_SIZE, "%s %s port %s%s%s", json_get_text(address, "trtype"),
		 json_get_text(address, "traddr"), json_get_text(address, "trsvcid"),
		 *suffix ? " " : "", suffix);
}

static json_object *without_nqn(json_object *params)
{
	json_object_object_del(params, "nqn");
	return json_object_get(params);
}

/* The calls for a namespace's hosts follow its own, so they belong to the last one added. */
static json_object *last_namespace(json_object *subsystem)
{
	if (json_has_failed())
		return NULL;
	return lh_entry_v(json_object_get_object(json_get(subsystem, "namespaces"))->tail);
}

static void add_to_subsystem(json_object *subsystem, const char *method, json_object *params)
{
	json_object *namespace = json_get(params, "namespace");
	const char *host = json_get_text(params, "host");
	char address[NAME_SIZE] = "";

	if (json_get(params, "listen_address"))
		name_address(address, json_get(params, "listen_address"), "");
	if (strcmp(method, "nvmf_subsystem_add_host") == 0)
		json_set(model_child(subsystem, "hosts"), host, without_nqn(params));
	else if (strcmp(method, "nvmf_subsystem_add_ns") == 0)
		model_child(json_set(model_child(subsystem, "namespaces"),
				     json_get_text(namespace, "bdev_name"),
				     json_object_get(namespace)),
			    "viewers");
	else if (strcmp(method, "nvmf_ns_add_host") == 0)
		json_set_flag(model_child(last_namespace(subsystem), "viewers"), host, true);
	else if (strcmp(method, "nvmf_subsystem_add_listener") == 0)
		json_set(model_child(subsystem, "listeners"), address, without_nqn(params));
	else if (strcmp(method, "nvmf_subsystem_listener_set_ana_state") == 0)
		json_set_text(
			model_child(json_get(json_get(subsystem, "listeners"), address), "groups"),
			json_get_text(params, "anagrpid"), json_get_text(params, "ana_state"));
}

static void add_object(json_object *model, const struct maker *maker, json_object *params)
{
	enum model_section section = maker->section;
	const char *name = maker->name ? json_get_text(params, maker->name) : maker->method;
	const struct model_name device = model_name_of(params);
	char referral[NAME_SIZE];

	if (section == MODEL_BDEVS) {
		name = device.text;
	} else if (section == MODEL_REFERRALS) {
		name_address(referral, json_get(params, "address"), name);
		name = referral;
	} else if (section == MODEL_TRANSPORTS) {
		name = strcasecmp(name, "RDMA") == 0 ? "RDMA" : "TCP";
	} else if (json_get(params, "discovery_filter")) {
		name = "discovery_filter"; /* so that it is merged apart from the algorithms */
	}

	json_object *object =
		json_set(model_section(model, section), name, json_object_new_object());

	json_set_text(object, "method", maker->method);
	json_set(object, "params", json_object_get(params));
	/* These exist even if empty, so that a merge compares their members one by one. */
	if (section == MODEL_SUBSYSTEMS) {
		model_child(object, "hosts");
		model_child(object, "namespaces");
		model_child(object, "listeners");
	}
}

enum model_section model_section_of_kind(const struct bdev_kind *kind)
{
	return kind->controller ? MODEL_CONTROLLERS : MODEL_BDEVS;
}

void model_add_call(json_object *model, const char *method, json_object *params)
{
	const struct bdev_kind *kind = bdev_kind_created_by(method, params);

	if (kind) {
		add_object(model, &(struct maker){method, model_section_of_kind(kind), "name"},
			   params);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++) {
		if (strcmp(makers[i].method, method) == 0) {
			add_object(model, &makers[i], params);
			return;
		}
	}

	json_object *subsystem = model_find(model, MODEL_SUBSYSTEMS, json_get_text(params, "nqn"));

	if (subsystem)
		add_to_subsystem(subsystem, method, params);
}

void model_add_calls(json_object *model, json_object *calls)
{
	for (size_t i = 0; i < json_count(calls); i++)
		model_add_call(model, json_get_text(json_at(calls, i), "method"),
			       json_get(json_at(calls, i), "params"));
}

void model_add_settings(json_object *model, struct rpc_service *service)
{
	json_object *calls = json_object_new_array();

	save_describe_settings(service, calls);
	model_add_calls(model, calls);
	json_object_put(calls);
}

void model_add_subsystem(json_object *model, const struct target_subsystem *subsystem)
{
	if (subsystem->is_leaving)
		return;

	json_object *calls = json_object_new_array();

	save_describe_subsystem(subsystem, SAVE_FOR_STORE, calls);
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		save_describe_listener(subsystem, listener, calls);
	model_add_calls(model, calls);
	json_object_put(calls);
}

json_object *model_call_params(const char *nqn, json_object *member)
{
	json_object *params = model_copy(member);

	json_object_object_del(params, "groups");
	json_set_text(params, "nqn", nqn);
	return params;
}

json_object *model_namespace_params(const char *nqn, json_object *namespace)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", nqn);
	json_object_object_del(json_set(params, "namespace", model_copy(namespace)), "viewers");
	return params;
}

json_object *model_viewer_params(const char *nqn, uint32_t nsid, const char *host)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", nqn);
	json_set_number(params, "nsid", nsid);
	json_set_text(params, "host", host);
	return params;
}

const char *model_ana_state(json_object *listener, uint32_t group)
{
	char name[sizeof("4294967295")];

	snprintf(name, sizeof(name), "%u", group);
	return json_object_get_string(json_get(json_get(listener, "groups"), name)
					      ?: json_get(listener, "ana_state"))
		       ?: "optimized";
}

bool model_ana_is_open(const char *ana_state)
{
	enum nvme_ana_state state;
	struct error ignored;

	return ana_state_parse(ana_state, &state, &ignored) < 0 ||
	       state < NVME_ANA_STATE_INACCESSIBLE;
}

json_object *model_ana_params(const char *nqn, json_object *listener, uint32_t group)
{
	json_object *params = model_call_params(nqn, listener);

	listener_params_set_tls(params, LISTENER_TLS_PER_HOST); /* which that call does not take */
	json_set_text(params, "ana_state", model_ana_state(listener, group));
	json_set_number(params, "anagrpid", group);
	return params;
}

struct model_source model_source_of(json_object *params)
{
	const struct bdev_kind *kind = bdev_kind_of_source(params);
	struct model_source source;
	struct bdev_options options;
	struct error ignored;
	int result = -1;

	if (kind && kind->source_is_path)
		result = backing_absolute_path(json_get_text(params, kind->source_param),
					       source.text, &ignored);
	else if (kind && bdev_options_check(&options, kind, params, &ignored) == 0)
		result = snprintf(source.text, sizeof(source.text), "%s",
				  *options.location ? options.location : options.source);
	if (result < 0)
		source.text[0] = '\0';
	return source;
}

struct model_name model_name_of(const json_object *params)
{
	const struct bdev_kind *kind = bdev_kind_of_source(params);
	struct model_name name;

	if (kind && kind->open_parts)
		bdev_part_name(name.text, bdev_part_prefix(params), 0);
	else
		snprintf(name.text, sizeof(name.text), "%s", json_get_text(params, "name"));
	return name;
}

json_object *model_find_maker_of(const json_object *model, const char *bdev_name)
{
	json_object *maker = model_find(model, MODEL_BDEVS, bdev_name);
	const char *mark = strrchr(bdev_name, 'p');
	char first[BDEV_NAME_SIZE];

	if (maker || !mark || !mark[1] || mark[1 + strspn(mark + 1, "0123456789")])
		return maker;
	snprintf(first, sizeof(first), "%.*sp0", (int)(mark - bdev_name), bdev_name);
	maker = model_find(model, MODEL_BDEVS, first);
	return json_get(json_get(maker, "params"), "name") ? NULL : maker;
}

bool model_lacks_base(struct rpc_service *service, const char *method, const json_object *params)
{
	const struct bdev_kind *kind = bdev_kind_created_by(method, params);
	json_object *names =
		kind && kind->lies_on_bdevs ? json_get(params, kind->source_param) : NULL;
	struct error ignored;

	for (size_t i = 0; i < bdev_base_name_count(names); i++)
		if (!rpc_find_bdev(service, bdev_base_name_at(names, i), &ignored))
			return true;
	return false;
}

json_object *model_find_controller_of(const json_object *model, const char *bdev_name)
{
	const char *mark = strrchr(bdev_name, 'n');
	char name[BDEV_NAME_SIZE];

	if (!mark || !mark[1] || mark[1 + strspn(mark + 1, "0123456789")])
		return NULL;
	snprintf(name, sizeof(name), "%.*s", (int)(mark - bdev_name), bdev_name);
	return model_find(model, MODEL_CONTROLLERS, name);
}

void model_drop_identifiers(json_object *namespace)
{
	json_object_object_del(namespace, "uuid");
	json_object_object_del(namespace, "nguid");
	json_object_object_del(namespace, "eui64");
}
