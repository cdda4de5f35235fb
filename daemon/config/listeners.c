/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/config/listeners.h"

#include "daemon/config/reader.h"
#include "daemon/net/address.h"
#include "daemon/net/nic_set.h"
#include "daemon/net/vrf.h"
#include "daemon/rpc/describe.h"
#include "daemon/transport/rdma/transport.h"
#include "nvme/support/parse.h"
#include "nvme/support/shell.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_PORT 4420
#define TCP_SCHEME "tcp://"
#define RDMA_SCHEME "rdma://"

int listener_parse(const char *text, struct target_address *address, struct error *error)
{
	bool is_rdma = strncasecmp(text, RDMA_SCHEME, strlen(RDMA_SCHEME)) == 0;

	if (is_rdma)
		text += strlen(RDMA_SCHEME);
	else if (strncasecmp(text, TCP_SCHEME, strlen(TCP_SCHEME)) == 0)
		text += strlen(TCP_SCHEME);
	else if (strstr(text, "://"))
		return error_set(error, -EINVAL,
				 "unknown transport; use " TCP_SCHEME " or " RDMA_SCHEME);
	if (address_parse_with_port(address, text, DEFAULT_PORT, error) < 0)
		return error->code;
	if (is_rdma)
		address->transport = NVMF_TRTYPE_RDMA;
	return 0;
}

const char *listener_format(const struct target_address *address, char text[LISTENER_TEXT_SIZE])
{
	char plain[ADDRESS_TEXT_SIZE];

	snprintf(text, LISTENER_TEXT_SIZE, "%s%s",
		 address->transport == NVMF_TRTYPE_RDMA ? RDMA_SCHEME : "",
		 address_format(address, plain));
	return text;
}

/* A repeated address is skipped, as two interfaces may share one. */
static int add_listener(struct plan *plan, const struct target_address *address,
			struct error *error)
{
	for (unsigned i = 0; i < plan->listener_count; i++)
		if (address_equals(&plan->listeners[i], address))
			return 0;
	if (plan->listener_count == PLAN_MAX_LISTENERS)
		return error_set(error, -E2BIG, "more than %d addresses; choose some with --listen",
				 PLAN_MAX_LISTENERS);
	plan->listeners[plan->listener_count++] = *address;
	return 0;
}

/* False unless the entry is an IP address that is not link-local. */
static bool read_routable_address(const struct ifaddrs *entry, struct target_address *address)
{
	union socket_address found = {.v6 = {0}};
	int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;

	if (family == AF_INET) {
		const uint32_t link_local_prefix = 169 << 8 | 254;

		memcpy(&found.v4, entry->ifa_addr, sizeof(found.v4));
		if (ntohl(found.v4.sin_addr.s_addr) >> 16 == link_local_prefix)
			return false;
	} else if (family == AF_INET6) {
		memcpy(&found.v6, entry->ifa_addr, sizeof(found.v6));
		if (IN6_IS_ADDR_LINKLOCAL(&found.v6.sin6_addr))
			return false;
	} else {
		return false;
	}
	address_from_socket(address, &found);
	return true;
}

static bool is_among(const struct ifaddrs *entries, const struct target_address *address)
{
	struct target_address found;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		if (read_routable_address(entry, &found) && address_has_ip(address, found.host))
			return true;
	return false;
}

static bool has_address(unsigned index, const struct ifaddrs *entries)
{
	struct target_address address;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		if (read_routable_address(entry, &address) &&
		    if_nametoindex(entry->ifa_name) == index)
			return true;
	return false;
}

/* A NIC without an address stands for its bond or bridge. A VLAN's must be asked for by name. */
static unsigned find_addressed_device(const char *interface, const struct ifaddrs *entries)
{
	unsigned index = if_nametoindex(interface);

	while (index && !has_address(index, entries))
		index = nic_find_master(index);
	return index;
}

/* The interface's addresses, and those in `known` that no interface has now. */
static json_object *list_addresses_of(const char *interface, const struct ifaddrs *entries,
				      json_object *known)
{
	json_object *hosts = json_object_new_array();
	unsigned index = find_addressed_device(interface, entries);
	char vrf[IF_NAMESIZE];
	struct target_address address;
	struct error ignored;

	/* By index, because a label such as eth0:1 or an alternative name is eth0 too. */
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		if (!read_routable_address(entry, &address) ||
		    if_nametoindex(entry->ifa_name) != index)
			continue;
		address_set_device(&address, vrf_needed_for(index, vrf));
		json_append(hosts, json_object_new_string(address.host));
	}
	for (size_t i = 0; i < json_count(known); i++)
		if (address_parse(&address, json_object_get_string(json_at(known, i)), 0,
				  &ignored) == 0 &&
		    !is_among(entries, &address))
			json_append(hosts, json_object_new_string(address.host));
	return hosts;
}

static int add_addresses_of(struct plan *plan, const char *interface, json_object *hosts,
			    struct error *error)
{
	struct target_address address;

	if (!json_count(hosts))
		return error_set(
			error, -EADDRNOTAVAIL,
			"%s has no address to listen on (link-local ones do not count); add "
			"one with `ip address add`, or give --listen",
			interface);
	for (size_t i = 0; i < json_count(hosts); i++)
		if (address_parse(&address, json_object_get_string(json_at(hosts, i)), DEFAULT_PORT,
				  error) < 0 ||
		    add_listener(plan, &address, error) < 0)
			return error_prefix(error, "%s", interface);
	return 0;
}

int plan_interface_listeners(struct plan *plan, json_object *known, struct error *error)
{
	const struct option_list *interfaces = &plan->flags->interfaces;
	struct ifaddrs *entries;
	int result = 0;

	if (plan->flags->listeners.count || !interfaces->count)
		return 0;
	if (getifaddrs(&entries) < 0)
		return error_set(error, -errno, "cannot list the addresses: %s; give --listen",
				 strerror(errno));
	for (unsigned i = 0; i < interfaces->count && result == 0; i++) {
		const char *name = interfaces->values[i];
		json_object *hosts = list_addresses_of(name, entries, json_get(known, name));

		result = add_addresses_of(plan, name, json_set(known, name, hosts), error);
	}
	freeifaddrs(entries);
	return result;
}

int plan_listeners(struct plan *plan, const struct plan_flags *flags, struct error *error)
{
	static const struct option_list loopback = {.values = {"127.0.0.1"}, .count = 1};
	const struct option_list *texts =
		flags->listeners.count || flags->interfaces.count ? &flags->listeners : &loopback;

	for (unsigned i = 0; i < texts->count; i++) {
		struct target_address address = {0};

		if (listener_parse(texts->values[i], &address, error) < 0 ||
		    add_listener(plan, &address, error) < 0)
			return error_prefix(error, "--listen %.200s", texts->values[i]);
	}
	return 0;
}

static int add_transport(const struct plan *plan, enum nvmf_trtype type, const char *trtype,
			 struct error *error)
{
	bool is_needed = false;

	for (unsigned i = 0; i < plan->listener_count; i++)
		is_needed |= plan->listeners[i].transport == type;
	list_for_each(struct config_step, step, &plan->config->stages[STAGE_SETTINGS], in_stage)
		if (strcmp(step->method, "nvmf_create_transport") == 0 &&
		    strcasecmp(json_get_text(step->params, "trtype"), trtype) == 0)
			is_needed = false;
	if (!is_needed)
		return 0;

	json_object *params = json_object_new_object();

	json_set_text(params, "trtype", trtype);
	return config_add_step(plan->config, NULL, "nvmf_create_transport", params, error);
}

int plan_add_transports(const struct plan *plan, struct error *error)
{
	return add_transport(plan, NVMF_TRTYPE_TCP, "TCP", error)
		       ?: add_transport(plan, NVMF_TRTYPE_RDMA, "RDMA", error);
}

bool address_is_loopback(const struct target_address *address)
{
	return strncmp(address->host, "127.", strlen("127.")) == 0 ||
	       strcmp(address->host, "::1") == 0;
}

bool listener_is_on_loopback(json_object *params)
{
	const char *host = json_get_text(json_get(params, "listen_address"), "traddr");
	struct target_address address;
	struct error ignored;

	return address_parse(&address, host, 0, &ignored) == 0 && address_is_loopback(&address);
}

/* `device` is the wildcard's VRF or interface, or 0. */
static bool wildcard_reaches(unsigned device, unsigned ifindex)
{
	char vrf[IF_NAMESIZE];

	return device == ifindex || device == if_nametoindex(vrf_needed_for(ifindex, vrf));
}

void listener_make_connectable(struct target_address *address)
{
	unsigned device = if_nametoindex(address_device(address));
	struct ifaddrs *entries;

	if (!address_is_wildcard(address) || getifaddrs(&entries) < 0)
		return;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		struct target_address found;

		if (!(entry->ifa_flags & IFF_UP) || !read_routable_address(entry, &found) ||
		    found.family != address->family)
			continue;
		if (!wildcard_reaches(device, if_nametoindex(entry->ifa_name)))
			continue;
		if (address->transport == NVMF_TRTYPE_RDMA && !rdma_device_has_address(&found))
			continue;
		memcpy(address->host, found.host, sizeof(found.host));
		if (!(entry->ifa_flags & IFF_LOOPBACK))
			break;
	}
	freeifaddrs(entries);
}

void host_commands_add(struct host_commands *commands, struct target_address address,
		       enum listener_tls tls)
{
	bool is_required = tls == LISTENER_TLS_REQUIRED;
	bool has_tls =
		is_required || (commands->has_tls_hosts && address.transport == NVMF_TRTYPE_TCP);
	char nqn[SHELL_WORD_SIZE(TARGET_NQN_SIZE)], connect[2 * KIB], line[3 * KIB];

	listener_make_connectable(&address);
	shell_quote(nqn, sizeof(nqn), commands->nqn);
	snprintf(connect, sizeof(connect), "nvme connect -t %s -a %.*s -s %u -n %s",
		 address_transport_name(&address), (int)strcspn(address.host, "%"), address.host,
		 address.port, nqn);
	if (!has_tls || (commands->has_plain_hosts && !is_required))
		json_append(commands->lines, json_object_new_string(connect));
	if (!has_tls)
		return;
	snprintf(line, sizeof(line),
		 "nvme check-tls-key --insert --identity 1 -c %s -d \"$(cat " HOST_TLS_KEY_PATH
		 ")\"",
		 nqn);
	if (!commands->has_tls_line)
		json_append(commands->lines, json_object_new_string(line));
	commands->has_tls_line = true;
	snprintf(line, sizeof(line), "%s --tls", connect);
	json_append(commands->lines, json_object_new_string(line));
}

json_object *listener_params(const char *nqn, const struct target_address *address)
{
	json_object *params = json_object_new_object();

	json_set_text(params, "nqn", nqn);
	json_set(params, "listen_address", rpc_describe_address(address));
	return params;
}

enum listener_tls listener_tls_named(const char *name)
{
	struct error ignored;
	int index = parse_choice(name, listener_tls_names, &ignored);

	return index < 0 ? LISTENER_TLS_PER_HOST : (enum listener_tls)index;
}

enum listener_tls listener_params_tls(json_object *params)
{
	if (json_get_flag(params, "secure_channel") ||
	    strcasecmp(json_get_text(params, "sock_impl"), "ssl") == 0)
		return LISTENER_TLS_REQUIRED;
	return listener_tls_named(json_get_text(params, "nvmfx_tls"));
}

/* Where SPDK has a word for it, that is used. */
void listener_params_set_tls(json_object *params, enum listener_tls tls)
{
	json_object_object_del(params, "secure_channel");
	json_object_object_del(params, "nvmfx_tls");
	if (tls == LISTENER_TLS_REQUIRED)
		json_set_flag(params, "secure_channel", true);
	else if (tls != LISTENER_TLS_PER_HOST)
		json_set_text(params, "nvmfx_tls", listener_tls_names[tls]);
}

bool listener_tls_is_stricter(enum listener_tls tls, enum listener_tls other)
{
	return tls != other && (tls == LISTENER_TLS_REQUIRED || other == LISTENER_TLS_OPTIONAL);
}
