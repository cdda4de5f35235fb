/* SPDX-License-Identifier: BSD-3-Clause */
/* --listen together with a file. */
#include "daemon/config/listeners.h"
#include "daemon/config/reader.h"
#include "daemon/net/address.h"

#include <string.h>

/* Sets, for each subsystem in the steps, the strictest rule for TLS among its listeners. */
static void collect_nqns(const struct list *steps, json_object *rules)
{
	list_for_each(struct config_step, step, steps, in_stage) {
		const char *nqn = json_get_text(step->params, "nqn");
		enum listener_tls tls = listener_params_tls(step->params);

		if (!json_get(step->params, "nqn")) /* a rate limit has none */
			continue;
		if (!json_get(rules, nqn) ||
		    listener_tls_is_stricter(tls, json_get_number(rules, nqn)))
			json_set_number(rules, nqn, tls);
	}
}

/* New listeners would be optimized, so hosts would use a path that was meant to be idle. */
static int check_no_ana_states(const struct config *config, struct error *error)
{
	for (int stage = STAGE_LISTENERS; stage <= STAGE_ANA_STATES; stage++) {
		list_for_each(struct config_step, step, &config->stages[stage], in_stage) {
			if (json_get(step->params, "ana_state") &&
			    strcasecmp(json_get_text(step->params, "ana_state"), "optimized") != 0)
				return config_fail(config, step->origin, error,
						   "--listen would lose this listener's ANA state; "
						   "change the address in the file instead");
		}
	}
	return 0;
}

void config_collect_open(const struct config *config, json_object *is_open)
{
	for (int stage = STAGE_SUBSYSTEMS; stage <= STAGE_CONTENTS; stage++) {
		list_for_each(struct config_step, step, &config->stages[stage], in_stage)
			if (json_get(step->params, "allow_any_host"))
				json_set_flag(is_open, json_get_text(step->params, "nqn"),
					      json_get_flag(step->params, "allow_any_host"));
	}
}

/* An open subsystem on loopback is protected only by its address, so it must not leave loopback. */
static int check_stays_private(const struct config *config, const struct target_address *address,
			       struct error *error)
{
	const struct list *listeners = &config->stages[STAGE_LISTENERS];
	json_object *is_exposed = json_object_new_object();
	char text[ADDRESS_TEXT_SIZE];
	int result = 0;

	config_collect_open(config, is_exposed);
	json_object_object_del(is_exposed, NVME_DISC_SUBSYS_NAME);
	list_for_each(struct config_step, step, listeners, in_stage)
		if (!listener_is_on_loopback(step->params))
			json_object_object_del(is_exposed, json_get_text(step->params, "nqn"));
	list_for_each(struct config_step, step, listeners, in_stage) {
		const char *nqn = json_get_text(step->params, "nqn");

		if (result == 0 && json_get_flag(is_exposed, nqn))
			result =
				config_fail(config, step->origin, error,
					    "%s is open to any host and listens on loopback alone, "
					    "so --listen %s would publish it; list its hosts, or "
					    "change the address in the file",
					    nqn, address_format(address, text));
	}
	json_object_put(is_exposed);
	return result;
}

int config_replace_listeners(struct config *config, const struct target_address *addresses,
			     unsigned count, struct error *error)
{
	if (check_no_ana_states(config, error) < 0)
		return error->code;
	for (unsigned i = 0; i < count; i++)
		if (!address_is_loopback(&addresses[i]) &&
		    check_stays_private(config, &addresses[i], error) < 0)
			return error->code;

	json_object *flag = config_flag(config, "--listen");
	struct list *listeners = &config->stages[STAGE_LISTENERS];
	json_object *nqns = json_object_new_object();
	int result = 0;

	collect_nqns(list_is_empty(listeners) ? &config->stages[STAGE_SUBSYSTEMS] : listeners,
		     nqns);
	list_for_each_safe(struct config_step, step, listeners, in_stage)
		config_remove_step(step);
	list_for_each_safe(struct config_step, step, &config->stages[STAGE_ANA_STATES], in_stage)
		config_remove_step(step);
	/* The ports are one now, so it offers the referrals of them all. */
	list_for_each(struct config_step, step, &config->stages[STAGE_CONTENTS], in_stage)
		if (json_get(step->params, REFERRAL_LISTEN_ADDRESSES))
			json_object_object_del(step->params, REFERRAL_LISTEN_ADDRESSES);
	json_object_object_foreach(nqns, nqn, tls) {
		for (unsigned i = 0; i < count && result == 0; i++) {
			json_object *params = listener_params(nqn, &addresses[i]);

			listener_params_set_tls(params, json_object_get_int(tls));
			result = config_add_step(config, flag, "nvmf_subsystem_add_listener",
						 params, error);
		}
	}
	json_object_put(nqns);
	return result;
}
