/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods that take a transport address: listeners, their ANA states, and referrals. */
#include "daemon/net/address.h"
#include "daemon/config/listeners.h"
#include "daemon/config/save.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "daemon/rpc/describe.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct address_params {
	const char *nqn, *trtype, *adrfam, *traddr, *trsvcid, *sock_impl;
	bool secure_channel;
	enum listener_tls tls;
	enum nvme_ana_state ana_state; /* 0 if not given */
	uint32_t ana_group;

	struct target_address address;
	struct rpc_removal waiting;
	struct rpc_access_change changing;
};

static const struct rpc_param address_members[] = {
	{"trtype", RPC_TEXT(struct address_params, trtype), .required = true},
	{"adrfam", RPC_TEXT(struct address_params, adrfam)},
	{"traddr", RPC_TEXT(struct address_params, traddr), .required = true},
	{"trsvcid", RPC_TEXT(struct address_params, trsvcid), .required = true},
	{0},
};

static int parse_address(struct address_params *wanted, struct error *error)
{
	struct target_address *address = &wanted->address;
	int transport = rpc_parse_transport_type(wanted->trtype, error);
	uint64_t port;

	if (transport < 0)
		return error->code;
	if (parse_number(wanted->trsvcid, 1, UINT16_MAX, &port, error) < 0)
		return error_prefix(error, "trsvcid");
	if (address_parse(address, wanted->traddr, port, error) < 0)
		return error_prefix(error, "traddr");
	address->transport = transport;
	if (wanted->adrfam && strcasecmp(wanted->adrfam, rpc_family_name(address)) != 0)
		return error_set(error, -EINVAL,
				 "adrfam: %s is an %s address; say so or leave it out",
				 address->host, rpc_family_name(address));
	return 0;
}

static int decode_tls(const struct rpc_param *param, json_object *value, void *field,
		      struct error *error)
{
	const char *name;
	int tls = rpc_decode_text(param, value, &name, error)
			  ?: parse_choice(name, listener_tls_names, error);

	if (tls < 0)
		return tls;
	*(enum listener_tls *)field = tls;
	return 0;
}

static int check_can_have_tls(const struct address_params *wanted, struct error *error)
{
	if (wanted->tls == LISTENER_TLS_PER_HOST || wanted->address.transport == NVMF_TRTYPE_TCP)
		return 0;
	return error_set(error, -EINVAL, "RDMA has no TLS; use TCP, or do not ask for TLS here");
}

/* In SPDK, a listener on its ssl sockets takes only TLS, whatever `secure_channel` says. */
static int choose_tls(const struct rpc_call *call, struct address_params *wanted,
		      struct error *error)
{
	bool is_chosen = json_get(call->params, "nvmfx_tls");
	bool has_ssl_socket = wanted->sock_impl
				      ? strcasecmp(wanted->sock_impl, "ssl") == 0
				      : call->service->has_ssl_by_default && !is_chosen &&
						wanted->address.transport == NVMF_TRTYPE_TCP;

	if (wanted->secure_channel && wanted->sock_impl && !has_ssl_socket)
		return error_set(error, -EINVAL,
				 "sock_impl: secure_channel needs \"ssl\"; say so or leave it out");
	if (wanted->secure_channel || has_ssl_socket) {
		if (is_chosen && wanted->tls != LISTENER_TLS_REQUIRED)
			return error_set(error, -EINVAL,
					 "nvmfx_tls: secure_channel and sock_impl \"ssl\" mean "
					 "\"required\"; leave them out");
		wanted->tls = LISTENER_TLS_REQUIRED;
	}
	return check_can_have_tls(wanted, error);
}

static int decode_ana_state(const struct rpc_param *param, json_object *value, void *field,
			    struct error *error)
{
	const char *name;

	if (rpc_decode_text(param, value, &name, error) < 0)
		return error->code;
	return ana_state_parse(name, field, error);
}

static const struct rpc_param add_listener_params[] = {
	{"nqn", RPC_TEXT(struct address_params, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"listen_address", RPC_OBJECT(address_members), .required = true},
	{"sock_impl", RPC_TEXT(struct address_params, sock_impl)},
	{"secure_channel", RPC_FLAG(struct address_params, secure_channel)},
	{"nvmfx_tls", RPC_FIELD(decode_tls, struct address_params, tls)},
	{"ana_state", RPC_FIELD(decode_ana_state, struct address_params, ana_state)},
	{"numa_id", RPC_IGNORED},
	{0},
};

static void apply_ana_state(struct rpc_call *call, struct address_params *wanted,
			    struct target_subsystem *subsystem, struct access_change *change)
{
	struct error error;

	if (target_listener_set_ana_state(subsystem, &wanted->address, wanted->ana_group,
					  wanted->ana_state ?: NVME_ANA_STATE_OPTIMIZED, change,
					  &error) < 0)
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
}

/* Without ANA every path is optimized, so a host would write through one meant to be idle. */
static int check_ana_state(const struct address_params *wanted,
			   const struct target_subsystem *subsystem, struct error *error)
{
	if (wanted->ana_state > NVME_ANA_STATE_OPTIMIZED &&
	    ana_check_group(subsystem, 0, error) < 0)
		return error_prefix(error, "ana_state");
	return 0;
}

/* Ends the call, once the plain queues that a listener now forbids are cut off. */
static void enforce_tls(struct rpc_call *call, struct address_params *wanted)
{
	struct target_subsystem *subsystem =
		target_find_subsystem(server_target(call->service->server), wanted->nqn);

	if (!subsystem || subsystem->is_leaving ||
	    !target_enforce_access(subsystem, rpc_await_removal(call, &wanted->waiting)))
		rpc_succeed_with_true(call);
}

static void enforce_tls_after_ana(struct access_change *change)
{
	struct address_params *wanted =
		container_of(change, struct address_params, changing.change);

	enforce_tls(wanted->changing.call, wanted);
}

static void add_listener(struct rpc_call *call, void *state)
{
	struct address_params *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;
	if (parse_address(wanted, &error) < 0 || choose_tls(call, wanted, &error) < 0 ||
	    check_ana_state(wanted, subsystem, &error) < 0 ||
	    server_add_listener(call->service->server, subsystem, &wanted->address,
				call->service->may_wait, &error) < 0) {
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
		return;
	}
	target_listener_set_tls(subsystem,
				subsystem_find_listener(subsystem, &wanted->address, &error),
				wanted->tls);
	/* Even with the defaults: the listener may take over a wildcard's controllers. */
	wanted->changing =
		(struct rpc_access_change){.change.done = enforce_tls_after_ana, .call = call};
	if (subsystem->reports_ana)
		apply_ana_state(call, wanted, subsystem, &wanted->changing.change);
	else
		enforce_tls(call, wanted);
}

static const struct rpc_param set_tls_params[] = {
	{"nqn", RPC_TEXT(struct address_params, nqn), .required = true},
	{"listen_address", RPC_OBJECT(address_members), .required = true},
	{"tls", RPC_FIELD(decode_tls, struct address_params, tls), .required = true},
	{0},
};

static void set_tls(struct rpc_call *call, void *state)
{
	struct address_params *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct target_listener *listener = NULL;
	struct error error;

	if (!subsystem)
		return;
	if (parse_address(wanted, &error) == 0 && check_can_have_tls(wanted, &error) == 0)
		listener = subsystem_find_listener(subsystem, &wanted->address, &error);
	if (!listener) {
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
		return;
	}
	target_listener_set_tls(subsystem, listener, wanted->tls);
	enforce_tls(call, wanted);
}

static const struct rpc_param set_ana_state_params[] = {
	{"nqn", RPC_TEXT(struct address_params, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"listen_address", RPC_OBJECT(address_members), .required = true},
	{"ana_state", RPC_FIELD(decode_ana_state, struct address_params, ana_state),
	 .required = true},
	{"anagrpid", RPC_NUMBER(struct address_params, ana_group)},
	{0},
};

static void set_ana_state(struct rpc_call *call, void *state)
{
	struct address_params *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;
	if (parse_address(wanted, &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else
		apply_ana_state(call, wanted, subsystem,
				rpc_await_access_change(call, &wanted->changing));
}

static const struct rpc_param remove_listener_params[] = {
	{"nqn", RPC_TEXT(struct address_params, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"listen_address", RPC_OBJECT(address_members), .required = true},
	{0},
};

static void remove_listener(struct rpc_call *call, void *state)
{
	struct address_params *wanted = state;
	struct target_subsystem *subsystem = rpc_find_subsystem_to_change(call, wanted->nqn);
	struct error error;

	if (!subsystem)
		return;
	if (parse_address(wanted, &error) < 0 ||
	    server_remove_listener(call->service->server, subsystem, &wanted->address,
				   rpc_await_removal(call, &wanted->waiting), &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
}

static int parse_referral(struct address_params *wanted, struct error *error)
{
	if (parse_address(wanted, error) < 0)
		return error->code;
	if (wanted->nqn && !*wanted->nqn)
		wanted->nqn = NULL;
	return 0;
}

static const struct rpc_param add_referral_params[] = {
	{"address", RPC_OBJECT(address_members), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"subnqn", RPC_TEXT(struct address_params, nqn)},
	{"secure_channel", RPC_FLAG(struct address_params, secure_channel)},
	{REFERRAL_LISTEN_ADDRESSES, RPC_UNCHECKED}, /* see parse_listen_addresses() */
	{0},
};

/* `list` may be NULL. An empty one is refused, as it would mean everywhere and not nowhere. */
static int parse_listen_addresses(json_object *list, struct target_address *addresses,
				  struct error *error)
{
	if (list && !json_count(list))
		return error_set(error, -EINVAL, "must be an array of one or more addresses");
	for (size_t i = 0; i < json_count(list); i++) {
		struct address_params listener = {0};

		if (!json_object_is_type(json_at(list, i), json_type_object))
			return error_set(error, -EINVAL, "element %zu must be an object", i);
		if (rpc_params_decode(address_members, json_at(list, i), &listener, error) < 0 ||
		    parse_address(&listener, error) < 0)
			return error->code;
		addresses[i] = listener.address;
	}
	return 0;
}

static void offer_referral(struct rpc_call *call, const struct address_params *wanted,
			   json_object *list)
{
	struct target_address *addresses = calloc(json_count(list) + 1, sizeof(*addresses));
	const struct target_referral_options options = {
		.nqn = wanted->nqn,
		.secure_channel = wanted->secure_channel,
		.listen_addresses = addresses,
		.listen_address_count = json_count(list),
	};
	struct error error;

	if (!addresses)
		rpc_fail(call, RPC_INTERNAL_ERROR, "out of memory");
	else if (parse_listen_addresses(list, addresses, &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, REFERRAL_LISTEN_ADDRESSES ": %s", error.text);
	else if (target_add_referral(server_target(call->service->server), &wanted->address,
				     &options, &error) < 0)
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
	else
		rpc_succeed_with_true(call);
	free(addresses);
}

static void add_referral(struct rpc_call *call, void *state)
{
	struct address_params *wanted = state;
	struct error error;

	if (parse_referral(wanted, &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else
		offer_referral(call, wanted, json_get(call->params, REFERRAL_LISTEN_ADDRESSES));
}

static const struct rpc_param remove_referral_params[] = {
	{"address", RPC_OBJECT(address_members), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"subnqn", RPC_TEXT(struct address_params, nqn)},
	{0},
};

static void remove_referral(struct rpc_call *call, void *state)
{
	struct address_params *wanted = state;
	struct error error;

	if (parse_referral(wanted, &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else if (target_remove_referral(server_target(call->service->server), &wanted->address,
					wanted->nqn, &error) < 0)
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

static const struct rpc_param get_referrals_params[] = {
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void get_referrals(struct rpc_call *call, void *state)
{
	struct list *referrals = target_referrals(server_target(call->service->server));
	json_object *list = json_object_new_array();

	(void)state;
	list_for_each(struct target_referral, referral, referrals, in_target)
		json_append(list, save_referral_params(referral));
	rpc_succeed(call, list);
}

#define STATE RPC_NVMF_STATE(struct address_params)

const struct rpc_method rpc_address_methods[] = {
	{"nvmf_subsystem_add_listener", add_listener, add_listener_params, STATE},
	{"nvmf_subsystem_remove_listener", remove_listener, remove_listener_params, STATE},
	{"nvmf_subsystem_listener_set_ana_state", set_ana_state, set_ana_state_params, STATE},
	{"nvmfx_set_listener_tls", set_tls, set_tls_params, STATE},
	{"nvmf_discovery_add_referral", add_referral, add_referral_params, STATE},
	{"nvmf_discovery_remove_referral", remove_referral, remove_referral_params, STATE},
	{"nvmf_discovery_get_referrals", get_referrals, get_referrals_params, STATE},
	{0},
};
