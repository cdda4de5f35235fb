/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for subsystems and their namespaces, listeners and hosts. */
#include "daemon/net/address.h"
#include "daemon/rpc/bdev_methods.h"
#include "daemon/rpc/nvmf.h"
#include "nvme/support/parse.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define ANA "asymmetric namespace access (ANA)"
#define MAX_CNTLID 0xffef

static struct target_subsystem *find_subsystem(struct rpc_call *call, const char *nqn,
					       int failure_code)
{
	struct target_subsystem *subsystem =
		target_find_subsystem(server_target(call->service->server), nqn);

	if (!subsystem)
		rpc_fail(call, failure_code,
			 "nqn: there is no subsystem \"%.300s\"; nvmf_get_subsystems lists them",
			 nqn);
	return subsystem;
}

static const struct rpc_param create_params[] = {
	{"nqn", RPC_TEXT(struct target_subsystem_options, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"serial_number", RPC_TEXT(struct target_subsystem_options, serial_number)},
	{"model_number", RPC_TEXT(struct target_subsystem_options, model_number)},
	{"allow_any_host", RPC_FLAG(struct target_subsystem_options, allow_any_host)},
	{"max_namespaces", RPC_NUMBER(struct target_subsystem_options, max_namespaces)},
	{"min_cntlid", RPC_NUMBER(struct target_subsystem_options, min_cntlid), .minimum = 1},
	{"max_cntlid", RPC_NUMBER(struct target_subsystem_options, max_cntlid), .minimum = 1},
	{"ana_reporting", RPC_REFUSED(ANA)},
	{"passthrough", RPC_REFUSED("passing commands through to a drive")},
	{"admin_label", RPC_IGNORED},
	{"dmrsl", RPC_IGNORED},
	{"enable_nssr", RPC_IGNORED},
	{"max_discard_size_kib", RPC_IGNORED},
	{"max_write_zeroes_size_kib", RPC_IGNORED},
	{"wzsl", RPC_IGNORED},
	{0},
};

static void create_subsystem(struct rpc_call *call, void *state)
{
	const struct target_subsystem_options *options = state;
	unsigned max_cntlid = options->max_cntlid ?: MAX_CNTLID;
	struct error error;

	if (options->min_cntlid > max_cntlid || max_cntlid > MAX_CNTLID)
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "min_cntlid and max_cntlid must be in that order, from 1 to %u",
			 MAX_CNTLID);
	else if (!target_add_subsystem(server_target(call->service->server), options, &error))
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

struct new_namespace {
	const char *nqn, *bdev_name;
	uint32_t nsid;
	struct rpc_identifier uuid, nguid, eui64;
};

static const struct rpc_param namespace_members[] = {
	{"bdev_name", RPC_TEXT(struct new_namespace, bdev_name), .required = true},
	{"nsid", RPC_NUMBER(struct new_namespace, nsid)},
	{"uuid", RPC_UUID(struct new_namespace, uuid)},
	{"nguid", RPC_HEX(struct new_namespace, nguid, 16)},
	{"eui64", RPC_HEX(struct new_namespace, eui64, 8)},
	{"no_auto_visible", RPC_REFUSED("hiding a namespace from some hosts")},
	{"ptpl_file", RPC_REFUSED("persistent reservations")},
	{"anagrpid", RPC_IGNORED},
	{"hide_metadata", RPC_IGNORED},
	{0},
};

static const struct rpc_param add_namespace_params[] = {
	{"nqn", RPC_TEXT(struct new_namespace, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"namespace", RPC_OBJECT(namespace_members), .required = true},
	{0},
};

static const uint8_t *bytes_if_given(const struct rpc_identifier *identifier)
{
	return identifier->given ? identifier->bytes : NULL;
}

static void add_namespace(struct rpc_call *call, void *state)
{
	const struct new_namespace *wanted = state;
	struct target_subsystem *subsystem = find_subsystem(call, wanted->nqn, RPC_INVALID_PARAMS);
	struct error error;

	if (!subsystem)
		return;

	const struct target_namespace_options options = {
		.bdev = rpc_find_bdev(call->service, wanted->bdev_name, &error),
		.nsid = wanted->nsid,
		.uuid = bytes_if_given(&wanted->uuid),
		.nguid = bytes_if_given(&wanted->nguid),
		.eui64 = bytes_if_given(&wanted->eui64),
	};
	int nsid = options.bdev ? target_subsystem_add_namespace(subsystem, &options, &error)
				: error.code;

	if (nsid < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else
		rpc_succeed(call, json_object_new_int(nsid));
}

struct new_listener {
	const char *nqn, *trtype, *adrfam, *traddr, *trsvcid, *sock_impl;
};

static const struct rpc_param address_members[] = {
	{"trtype", RPC_TEXT(struct new_listener, trtype), .required = true},
	{"adrfam", RPC_TEXT(struct new_listener, adrfam)},
	{"traddr", RPC_TEXT(struct new_listener, traddr), .required = true},
	{"trsvcid", RPC_TEXT(struct new_listener, trsvcid), .required = true},
	{0},
};

static const struct rpc_param add_listener_params[] = {
	{"nqn", RPC_TEXT(struct new_listener, nqn), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"listen_address", RPC_OBJECT(address_members), .required = true},
	{"sock_impl", RPC_TEXT(struct new_listener, sock_impl)},
	{"secure_channel", RPC_REFUSED("TLS")},
	{"ana_state", RPC_REFUSED(ANA)},
	{"numa_id", RPC_IGNORED},
	{0},
};

static const char *family_name(const struct target_address *address)
{
	return address->family == NVMF_ADDR_FAMILY_IP6 ? "IPv6" : "IPv4";
}

static int check_listener(const struct new_listener *wanted, struct target_address *address,
			  struct error *error)
{
	uint64_t port;

	if (wanted->sock_impl && strcasecmp(wanted->sock_impl, "ssl") == 0)
		return error_set(
			error, -EINVAL,
			"sock_impl: nvmfxd does not support TLS; leave this parameter out");
	if (rpc_check_transport_type(wanted->trtype, error) < 0)
		return error->code;
	if (parse_number(wanted->trsvcid, 1, UINT16_MAX, &port, error) < 0)
		return error_prefix(error, "trsvcid");
	if (address_parse(address, wanted->traddr, port, error) < 0)
		return error_prefix(error, "traddr");
	if (wanted->adrfam && strcasecmp(wanted->adrfam, family_name(address)) != 0)
		return error_set(error, -EINVAL,
				 "adrfam: %s is an %s address; say so or leave it out",
				 address->host, family_name(address));
	return 0;
}

static void add_listener(struct rpc_call *call, void *state)
{
	const struct new_listener *wanted = state;
	struct target_subsystem *subsystem = find_subsystem(call, wanted->nqn, RPC_INVALID_PARAMS);
	struct target_address address;
	struct error error;

	if (!subsystem)
		return;
	if (check_listener(wanted, &address, &error) < 0 ||
	    server_add_listener(call->service->server, subsystem, &address, &error) < 0)
		rpc_fail(call, RPC_INVALID_PARAMS, "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

struct new_host {
	const char *nqn, *host;
};

static const struct rpc_param add_host_params[] = {
	{"nqn", RPC_TEXT(struct new_host, nqn), .required = true},
	{"host", RPC_TEXT(struct new_host, host), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"psk", RPC_REFUSED("TLS")},
	{"dhchap_key", RPC_REFUSED("DH-HMAC-CHAP")},
	{"dhchap_ctrlr_key", RPC_REFUSED("DH-HMAC-CHAP")},
	{0},
};

static void add_host(struct rpc_call *call, void *state)
{
	const struct new_host *wanted = state;
	struct target_subsystem *subsystem = find_subsystem(call, wanted->nqn, RPC_INVALID_PARAMS);
	struct error error;

	if (!subsystem)
		return;
	if (target_subsystem_allow_host(subsystem, wanted->host, &error) < 0)
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
	else
		rpc_succeed_with_true(call);
}

static json_object *describe_address(const struct target_address *address)
{
	json_object *object = json_object_new_object();
	char port[sizeof("65535")];

	snprintf(port, sizeof(port), "%u", address->port);
	json_set_text(object, "trtype", "TCP");
	json_set_text(object, "adrfam", family_name(address));
	json_set_text(object, "traddr", address->host);
	json_set_text(object, "trsvcid", port);
	return object;
}

/* SPDK leaves out an identifier that is zero. */
static void set_hex_unless_zero(json_object *object, const char *key, const uint8_t *bytes,
				size_t count)
{
	char text[2 * sizeof(((struct rpc_identifier *)0)->bytes) + 1] = "";

	for (size_t i = 0; i < count; i++)
		snprintf(text + 2 * i, sizeof("FF"), "%02X", bytes[i]);
	if (text[strspn(text, "0")])
		json_set_text(object, key, text);
}

static json_object *describe_namespaces(const struct target_subsystem *subsystem)
{
	const struct target_namespace *namespace = target_subsystem_next_namespace(subsystem, 0);
	json_object *list = json_object_new_array();

	for (; namespace; namespace = target_subsystem_next_namespace(subsystem, namespace->nsid)) {
		json_object *object = json_append(list, json_object_new_object());

		json_set_number(object, "nsid", namespace->nsid);
		json_set_text(object, "bdev_name", namespace->bdev->name);
		json_set_text(object, "name", namespace->bdev->name);
		set_hex_unless_zero(object, "nguid", namespace->nguid, sizeof(namespace->nguid));
		set_hex_unless_zero(object, "eui64", namespace->eui64, sizeof(namespace->eui64));
		json_set(object, "uuid", rpc_new_uuid(namespace->uuid));
	}
	return list;
}

static json_object *describe_subsystem(const struct target_subsystem *subsystem)
{
	json_object *object = json_object_new_object();
	json_object *addresses = json_object_new_array(), *hosts = json_object_new_array();

	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		json_append(addresses, describe_address(&listener->address));
	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem)
		json_set_text(json_append(hosts, json_object_new_object()), "nqn", host->nqn);
	json_set_text(object, "nqn", subsystem->nqn);
	json_set_text(object, "subtype", subsystem->is_discovery ? "Discovery" : "NVMe");
	json_set(object, "listen_addresses", addresses);
	json_set_flag(object, "allow_any_host", subsystem->allow_any_host);
	json_set(object, "hosts", hosts);
	if (subsystem->is_discovery)
		return object;
	json_set_text(object, "serial_number", subsystem->serial_number);
	json_set_text(object, "model_number", subsystem->model_number);
	json_set_number(object, "max_namespaces", subsystem->max_namespaces);
	json_set_flag(object, "passthrough", false);
	json_set_number(object, "min_cntlid", subsystem->min_cntlid);
	json_set_number(object, "max_cntlid", subsystem->max_cntlid);
	json_set(object, "namespaces", describe_namespaces(subsystem));
	return object;
}

struct query {
	const char *nqn;
};

static const struct rpc_param get_params[] = {
	{"nqn", RPC_TEXT(struct query, nqn)},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static void get_subsystems(struct rpc_call *call, void *state)
{
	struct list *subsystems = target_subsystems(server_target(call->service->server));
	const char *nqn = ((struct query *)state)->nqn;
	const struct target_subsystem *only = nqn ? find_subsystem(call, nqn, -ENODEV) : NULL;

	if (nqn && !only)
		return;

	json_object *list = json_object_new_array();

	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (!only || subsystem == only)
			json_append(list, describe_subsystem(subsystem));
	rpc_succeed(call, list);
}

#define STATE(type) .state_size = sizeof(type), .bad_params_code = RPC_INVALID_PARAMS

const struct rpc_method rpc_subsystem_methods[] = {
	{"nvmf_create_subsystem", create_subsystem, create_params,
	 STATE(struct target_subsystem_options)},
	{"nvmf_subsystem_add_ns", add_namespace, add_namespace_params, STATE(struct new_namespace)},
	{"nvmf_subsystem_add_listener", add_listener, add_listener_params,
	 STATE(struct new_listener)},
	{"nvmf_subsystem_add_host", add_host, add_host_params, STATE(struct new_host)},
	{"nvmf_get_subsystems", get_subsystems, get_params, STATE(struct query)},
	{0},
};
