/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmetcli's ports, which become transports, listeners and referrals. */
#include "daemon/config/listeners.h"
#include "daemon/config/nvmetcli.h"
#include "daemon/net/address.h"
#include "nvme/support/parse.h"
#include "nvme/target/access.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LINUX_INLINE_DATA_SIZE (16 * KIB)
#define LINUX_RDMA_INLINE_DATA_SIZE (4 * KIB)
#define MAX_INLINE_DATA_SIZE (128 * KIB)
#define IN_CAPSULE_UNIT 16

struct reader {
	struct config *config;
	json_object *groups_by_nqn;
	json_object *referrals; /* by its address, where each is offered: ports may repeat one */
	json_object *ipv4_services; /* as keys, the trsvcid of each TCP port on IPv4 */
	uint64_t tcp_inline_size, rdma_inline_size; /* the smallest so far, or UINT64_MAX */
};

/* A port or a referral. */
struct endpoint {
	const char *trtype, *adrfam, *traddr, *trsvcid, *treq, *tsas;
	const char *inline_data_size; /* text, as -1 stands for the default */
	json_object *subsystems, *ana_groups, *referrals;
	enum listener_tls tls;
	bool enabled;
	bool is_ipv4_half; /* of a port on ::, whose IPv6 half has been read */
	enum nvme_ana_state ana_states[TARGET_LINUX_ANA_GROUPS + 1]; /* 0: it lacks the group */
};

static const struct rpc_param address_members[] = {
	{"trtype", RPC_TEXT(struct endpoint, trtype)},
	{"adrfam", RPC_TEXT(struct endpoint, adrfam)},
	{"traddr", RPC_TEXT(struct endpoint, traddr)},
	{"trsvcid", RPC_TEXT(struct endpoint, trsvcid)},
	{"treq", RPC_TEXT(struct endpoint, treq)},
	{"tsas", RPC_TEXT(struct endpoint, tsas)},
	{"portid", RPC_IGNORED},
	{0},
};

static const struct rpc_param parameter_members[] = {
	{"inline_data_size", RPC_TEXT(struct endpoint, inline_data_size)},
	{"pi_enable", RPC_REFUSED(NVMETCLI_PROTECTION)},
	{"max_queue_size", RPC_IGNORED},
	{"mdts", RPC_IGNORED},
	{0},
};

static const struct rpc_param port_members[] = {
	{"addr", RPC_OBJECT(address_members)},
	{"param", RPC_OBJECT(parameter_members)},
	{"subsystems", CONFIG_NAMES(struct endpoint, subsystems)},
	{"ana_groups", CONFIG_OBJECTS(struct endpoint, ana_groups)},
	{"referrals", CONFIG_OBJECTS(struct endpoint, referrals)},
	{"portid", RPC_IGNORED},
	{0},
};

static const struct rpc_param referral_members[] = {
	{"addr", RPC_OBJECT(address_members)},
	{"enable", RPC_FLAG(struct endpoint, enabled)},
	{"name", RPC_UNCHECKED},
	{0},
};

static bool is_rdma(const struct endpoint *endpoint)
{
	return endpoint->trtype && strcasecmp(endpoint->trtype, "rdma") == 0;
}

static bool says(const char *value, const char *word)
{
	return value && strcasecmp(value, word) == 0;
}

/* As in Linux, TLS is required where it is on, unless `treq` says "not required". */
static int read_security(struct endpoint *endpoint, struct error *error)
{
	const char *treq = endpoint->treq ?: "", *tsas = endpoint->tsas ?: "";
	const char *plain = is_rdma(endpoint) ? "connected" : "none";
	bool has_tls = !is_rdma(endpoint) && says(tsas, "tls1.3");

	if (*treq && !says(treq, "not specified") && !says(treq, "not required") &&
	    !says(treq, "required"))
		return error_set(error, -EINVAL,
				 "addr: treq: \"%.40s\" is not known; say \"required\", \"not "
				 "required\" or \"not specified\"",
				 treq);
	if (*tsas && !has_tls && !says(tsas, plain) && !says(tsas, "reserved"))
		return error_set(error, -EINVAL, "addr: tsas: \"%.40s\" is not known; say \"%s\"%s",
				 tsas, plain, is_rdma(endpoint) ? "" : " or \"tls1.3\"");
	if (!has_tls && says(treq, "required"))
		return error_set(
			error, -EINVAL,
			"addr: treq: \"required\" asks for TLS, which needs tcp and the tsas "
			"\"tls1.3\"; say those, or \"not specified\" to do without");
	if (has_tls)
		endpoint->tls =
			says(treq, "not required") ? LISTENER_TLS_OPTIONAL : LISTENER_TLS_REQUIRED;
	return 0;
}

static int check_address(const struct config *config, json_object *origin,
			 struct endpoint *endpoint, struct error *error)
{
	if (!endpoint->trtype || (strcasecmp(endpoint->trtype, "tcp") != 0 && !is_rdma(endpoint)))
		return config_fail(
			config, origin, error,
			"addr: trtype: \"%.40s\" is not supported; use tcp or rdma, or remove this",
			endpoint->trtype ?: "");
	return read_security(endpoint, error) < 0 ? config_blame(config, origin, error) : 0;
}

static json_object *describe_address(const struct endpoint *endpoint)
{
	json_object *address = json_object_new_object();

	json_set_text(address, "trtype", is_rdma(endpoint) ? "RDMA" : "TCP");
	if (endpoint->adrfam && *endpoint->adrfam)
		json_set_text(address, "adrfam", endpoint->adrfam);
	json_set_text(address, "traddr", endpoint->traddr);
	json_set_text(address, "trsvcid", endpoint->trsvcid);
	return address;
}

static int read_referral(struct reader *reader, json_object *object, const struct endpoint *port,
			 struct error *error)
{
	struct endpoint referral = {0};

	if (config_decode(reader->config, object, referral_members, &referral, error) < 0)
		return error->code;
	if (!referral.enabled) {
		if (!port->is_ipv4_half)
			config_note(reader->config, object,
				    "a referral is left out, as it lacks \"enable\": 1");
		return 0;
	}
	if (check_address(reader->config, object, &referral, error) < 0)
		return error->code;

	json_object *params = json_object_new_object();
	const char *key = json_object_to_json_string(
		json_set(params, "address", describe_address(&referral)));
	json_object *offered = json_get(reader->referrals, key);

	if (offered) {
		json_append(offered, describe_address(port));
		json_object_put(params);
		return 0;
	}
	if (referral.tls == LISTENER_TLS_REQUIRED)
		json_set_flag(params, "secure_channel", true);
	offered = json_set(params, REFERRAL_LISTEN_ADDRESSES, json_object_new_array());
	json_append(offered, describe_address(port));
	json_set(reader->referrals, key, json_object_get(offered));
	return config_add_step(reader->config, object, "nvmf_discovery_add_referral", params,
			       error);
}

struct ana_group {
	uint32_t id;
	const char *state;
};

static int read_ana_groups(const struct config *config, struct endpoint *port, struct error *error)
{
	static const struct rpc_param state_members[] = {
		{"state", RPC_TEXT(struct ana_group, state), .required = true},
		{0},
	};
	static const struct rpc_param members[] = {
		{"grpid", RPC_NUMBER(struct ana_group, id), .minimum = 1, .required = true},
		{"ana", RPC_OBJECT(state_members)},
		{0},
	};

	port->ana_states[NVMETCLI_DEFAULT_ANA_GROUP] = NVME_ANA_STATE_OPTIMIZED;
	for (size_t i = 0; i < json_count(port->ana_groups); i++) {
		json_object *object = json_at(port->ana_groups, i);
		struct ana_group group = {.state = "optimized"};

		if (config_decode(config, object, members, &group, error) < 0)
			return error->code;
		if (group.id > TARGET_LINUX_ANA_GROUPS)
			return config_fail(config, object, error,
					   "grpid: %u is above the limit of %d; choose a lower one",
					   group.id, TARGET_LINUX_ANA_GROUPS);
		if (ana_state_parse(group.state, &port->ana_states[group.id], error) < 0)
			return config_blame(config, object, error);
	}
	return 0;
}

static json_object *port_params(const struct endpoint *port, const char *nqn)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", nqn);
	json_set(params, "listen_address", describe_address(port));
	return params;
}

/* As in Linux, a namespace is inaccessible through a port that lacks its group. */
static int add_ana_states(struct reader *reader, json_object *origin, const struct endpoint *port,
			  const char *nqn, struct error *error)
{
	for (unsigned group = 1; group <= TARGET_LINUX_ANA_GROUPS; group++) {
		enum nvme_ana_state state = port->ana_states[group];
		char id[16];

		snprintf(id, sizeof(id), "%u", group);
		if (!state &&
		    json_object_object_get_ex(json_get(reader->groups_by_nqn, nqn), id, NULL))
			state = NVME_ANA_STATE_INACCESSIBLE;
		if (!state || state == NVME_ANA_STATE_OPTIMIZED)
			continue;

		json_object *params = port_params(port, nqn);

		json_set_text(params, "ana_state", ana_state_name(state));
		json_set_number(params, "anagrpid", group);
		if (config_add_step(reader->config, origin, "nvmf_subsystem_listener_set_ana_state",
				    params, error) < 0)
			return error->code;
	}
	return 0;
}

static int add_listener(struct reader *reader, json_object *origin, const struct endpoint *port,
			const char *nqn, struct error *error)
{
	if (!json_get(reader->groups_by_nqn, nqn))
		return config_fail(
			reader->config, port->subsystems, error,
			"the file has no subsystem \"%.300s\"; add it, or remove it here", nqn);
	if (add_ana_states(reader, origin, port, nqn, error) < 0)
		return error->code;

	json_object *params = port_params(port, nqn);

	listener_params_set_tls(params, port->tls);
	return config_add_step(reader->config, origin, "nvmf_subsystem_add_listener", params,
			       error);
}

static int read_inline_data_size(struct reader *reader, json_object *origin,
				 const struct endpoint *port, struct error *error)
{
	uint64_t *smallest = is_rdma(port) ? &reader->rdma_inline_size : &reader->tcp_inline_size;
	uint64_t size = is_rdma(port) ? LINUX_RDMA_INLINE_DATA_SIZE : LINUX_INLINE_DATA_SIZE;
	const char *text = port->inline_data_size;

	if (text && strcmp(text, "-1") != 0 && parse_number(text, 0, INT32_MAX, &size, error) < 0) {
		error_prefix(error, "param: inline_data_size");
		return config_blame(reader->config, origin, error);
	}
	if (*smallest != UINT64_MAX && *smallest != size)
		config_note(reader->config, origin,
			    "the ports differ in inline_data_size; all get the smallest");
	*smallest = MIN(*smallest, size);
	return 0;
}

static int add_port(struct reader *reader, json_object *origin, const struct endpoint *port,
		    struct error *error)
{
	for (size_t i = 0; i < json_count(port->subsystems); i++)
		if (add_listener(reader, origin, port,
				 json_object_get_string(json_at(port->subsystems, i)), error) < 0)
			return error->code;
	for (size_t i = 0; i < json_count(port->referrals); i++)
		if (read_referral(reader, json_at(port->referrals, i), port, error) < 0)
			return error->code;
	return 0;
}

/* False for RDMA, and for an address that a later check will refuse. */
static bool parse_tcp_address(const struct endpoint *port, struct target_address *address)
{
	struct error ignored;

	return !is_rdma(port) && port->traddr && port->trsvcid &&
	       address_parse(address, port->traddr, 0, &ignored) == 0;
}

static int note_ipv4_service(struct reader *reader, json_object *object, struct error *error)
{
	struct endpoint port = {0};
	struct target_address address;

	if (config_decode(reader->config, object, port_members, &port, error) < 0)
		return error->code;
	if (json_count(port.subsystems) && parse_tcp_address(&port, &address) &&
	    address.family == NVMF_ADDR_FAMILY_IP4)
		json_set_flag(reader->ipv4_services, port.trsvcid, true);
	return 0;
}

/*
 * Linux's TCP port on :: takes IPv4 too. It can have an IPv4 port with the same number beside it
 * only under net.ipv6.bindv6only, and then it does not.
 */
static bool takes_ipv4_too(const struct reader *reader, const struct endpoint *port)
{
	struct target_address address;

	return parse_tcp_address(port, &address) && address.family == NVMF_ADDR_FAMILY_IP6 &&
	       address_is_wildcard(&address) && !json_get(reader->ipv4_services, port->trsvcid);
}

static int read_port(struct reader *reader, json_object *object, struct error *error)
{
	struct config *config = reader->config;
	struct endpoint port = {0};

	if (config_decode(config, object, port_members, &port, error) < 0)
		return error->code;
	if (!json_count(port.subsystems)) {
		config_note(config, object, "a port with no subsystem is left out, as in Linux");
		return 0;
	}
	if (check_address(config, object, &port, error) < 0 ||
	    read_ana_groups(config, &port, error) < 0 ||
	    read_inline_data_size(reader, object, &port, error) < 0 ||
	    add_port(reader, object, &port, error) < 0)
		return error->code;
	if (!takes_ipv4_too(reader, &port))
		return 0;
	port.is_ipv4_half = true;
	port.adrfam = "ipv4";
	port.traddr = "0.0.0.0";
	return add_port(reader, object, &port, error);
}

/* In Linux, a port's discovery log lists that port alone. */
static int add_discovery_filter(struct config *config, struct error *error)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "discovery_filter", "transport,address,svcid");
	return config_add_step(config, config->root, "nvmf_set_config", params, error);
}

static int add_transport(const struct reader *reader, const char *trtype, uint64_t smallest,
			 struct error *error)
{
	uint64_t size = smallest == UINT64_MAX ? LINUX_INLINE_DATA_SIZE
					       : MIN(smallest, MAX_INLINE_DATA_SIZE);
	json_object *params = json_object_new_object();

	json_set_text(params, "trtype", trtype);
	/*
	 * Linux's target sets no limit, and a host that reconnects resends its I/O before it has
	 * read ours. So this is the largest that we allow.
	 */
	json_set_number(params, "max_io_size", BDEV_MAX_IO_SIZE);
	json_set_number(params, "in_capsule_data_size", size - size % IN_CAPSULE_UNIT);
	return config_add_step(reader->config, reader->config->root, "nvmf_create_transport",
			       params, error);
}

int nvmetcli_read_ports(struct config *config, json_object *ports, json_object *ana_groups,
			struct error *error)
{
	struct reader reader = {
		.config = config,
		.groups_by_nqn = ana_groups,
		.referrals = json_object_new_object(),
		.ipv4_services = json_object_new_object(),
		.tcp_inline_size = UINT64_MAX,
		.rdma_inline_size = UINT64_MAX,
	};
	int result = add_discovery_filter(config, error);

	for (size_t i = 0; i < json_count(ports) && result == 0; i++)
		result = note_ipv4_service(&reader, json_at(ports, i), error);
	for (size_t i = 0; i < json_count(ports) && result == 0; i++)
		result = read_port(&reader, json_at(ports, i), error);
	json_object_put(reader.referrals);
	json_object_put(reader.ipv4_services);
	if (result == 0 && reader.rdma_inline_size != UINT64_MAX)
		result = add_transport(&reader, "RDMA", reader.rdma_inline_size, error);
	return result < 0 ? result : add_transport(&reader, "TCP", reader.tcp_inline_size, error);
}
