/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * --tls-key. It adds to the steps of the flags or of a file, since nvmetcli's marks ports as secure
 * but holds no keys. It lets in no host that those steps keep out.
 */
#include "daemon/config/keys.h"
#include "daemon/config/listeners.h"
#include "daemon/config/model.h"
#include "daemon/config/reader.h"

#include <errno.h>
#include <string.h>

#define ADD_HOST "nvmf_subsystem_add_host"

struct giving {
	const struct plan *plan;
	const struct plan_history *history;
	json_object *secure;  /* as keys, the subsystems that have a listener for TLS */
	json_object *is_open; /* see config_collect_open() */
	json_object *listed;  /* by subsystem and then host, the parameters of ADD_HOST */
	json_object *named;   /* see plan_name_key() */
	json_object *given;   /* by host, the name of the key that it got */
	unsigned keyed_count; /* of hosts that got a key, or had one in the file */
};

static void survey(struct giving *giving)
{
	const struct config *config = giving->plan->config;

	json_set_flag(giving->is_open, NVME_DISC_SUBSYS_NAME, true);
	config_collect_open(config, giving->is_open);
	list_for_each(struct config_step, step, &config->stages[STAGE_SETTINGS], in_stage)
		if (strcmp(step->method, "keyring_file_add_key") == 0)
			json_set_text(model_child(giving->named, key_roles[TLS_KEY].flag),
				      json_get_text(step->params, "path"),
				      json_get_text(step->params, "name"));
	list_for_each(struct config_step, step, &config->stages[STAGE_CONTENTS], in_stage)
		if (strcmp(step->method, ADD_HOST) == 0)
			json_set(model_child(giving->listed, json_get_text(step->params, "nqn")),
				 json_get_text(step->params, "host"),
				 json_object_get(step->params));
	list_for_each(struct config_step, step, &config->stages[STAGE_LISTENERS], in_stage)
		if (listener_params_tls(step->params) != LISTENER_TLS_PER_HOST)
			json_set_flag(giving->secure, json_get_text(step->params, "nqn"), true);
}

/* Lists the host if the subsystem is open to it anyway. `*params` is NULL if it is kept out. */
static int find_host(struct giving *giving, const char *nqn, const char *host, json_object **params,
		     struct error *error)
{
	struct config *config = giving->plan->config;

	*params = json_get(json_get(giving->listed, nqn), host);
	if (*params || !json_get_flag(giving->is_open, nqn))
		return 0;
	*params = json_set(model_child(giving->listed, nqn), host, json_object_new_object());
	json_set_text(*params, "nqn", nqn);
	json_set_text(*params, "host", host);
	return config_add_step(config, config_flag(config, "--allow-host"), ADD_HOST,
			       json_object_get(*params), error);
}

static int give(struct giving *giving, json_object *params, unsigned index, struct error *error)
{
	giving->keyed_count++;
	if (json_get(params, "psk"))
		return 0;
	if (plan_name_key(giving->plan, giving->history, TLS_KEY, index, giving->named, params,
			  error) < 0)
		return error->code;
	json_set_text(giving->given, json_get_text(params, "host"), json_get_text(params, "psk"));
	return 0;
}

static int give_to_named_host(struct giving *giving, unsigned index, struct error *error)
{
	const char *host = giving->plan->allowed_hosts->values[index];
	unsigned count_before = giving->keyed_count;

	model_for_each(nqn, unused, giving->secure) {
		json_object *params;

		if (find_host(giving, nqn, host, &params, error) < 0 ||
		    (params && give(giving, params, index, error) < 0))
			return error->code;
	}
	if (giving->keyed_count > count_before)
		return 0;
	return error_set(error, -EINVAL,
			 "no subsystem with a listener for TLS allows host %.250s; add it to the "
			 "file, or leave it out",
			 host);
}

static int give_to_listed_hosts(struct giving *giving, struct error *error)
{
	model_for_each(nqn, unused, giving->secure)
		model_for_each(host, params, json_get(giving->listed, nqn))
			if (give(giving, params, 0, error) < 0)
				return error->code;
	if (giving->keyed_count)
		return 0;
	return error_set(error, -EINVAL,
			 "no subsystem with a listener for TLS lists a host; name the key's host "
			 "with --allow-host");
}

/* Otherwise discovery could not be used at a port that takes only TLS. */
static int give_for_discovery(struct giving *giving, struct error *error)
{
	model_for_each(host, name, giving->given) {
		json_object *params;

		if (find_host(giving, NVME_DISC_SUBSYS_NAME, host, &params, error) < 0)
			return error->code;
		if (params && !json_get(params, "psk"))
			json_set(params, "psk", json_object_get(name));
	}
	return 0;
}

static int give_all(struct giving *giving, struct error *error)
{
	const struct plan *plan = giving->plan;

	survey(giving);
	if (!model_first_entry(giving->secure))
		return error_set(error, -EINVAL,
				 "no listener is for TLS; listen on TCP, and in a file mark the "
				 "listener with secure_channel or tsas");
	if (!plan->allowed_hosts->count && give_to_listed_hosts(giving, error) < 0)
		return error->code;
	for (unsigned i = 0; i < plan->allowed_hosts->count; i++)
		if (give_to_named_host(giving, i, error) < 0)
			return error->code;
	if (!model_first_entry(giving->given))
		config_note(plan->config, plan->config->root,
			    "--tls-key has no effect, as the file gives its hosts their keys");
	return give_for_discovery(giving, error);
}

int plan_give_tls_keys(const struct plan *plan, const struct plan_history *history,
		       struct error *error)
{
	if (!plan->flags->tls_keys.count)
		return 0;

	json_object *all = json_object_new_object();
	struct giving giving = {
		.plan = plan,
		.history = history,
		.secure = model_child(all, "secure"),
		.is_open = model_child(all, "is_open"),
		.listed = model_child(all, "listed"),
		.named = model_child(all, "named"),
		.given = model_child(all, "given"),
	};
	int result = give_all(&giving, error);

	json_object_put(all);
	return result < 0 ? error_prefix(error, "%s", key_roles[TLS_KEY].flag) : 0;
}
