/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/address.h"

#include "nvme/support/parse.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Ignores any %device. */
static int parse_ip(const char *host, uint16_t port, union socket_address *to, struct error *error)
{
	size_t length = strcspn(host, "%");
	char ip[INET6_ADDRSTRLEN] = "";

	if (length < sizeof(ip))
		memcpy(ip, host, length);
	*to = (union socket_address){.v6 = {0}};
	if (inet_pton(AF_INET, ip, &to->v4.sin_addr) == 1)
		to->any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, ip, &to->v6.sin6_addr) == 1)
		to->any.sa_family = AF_INET6;
	else
		return error_set(error, -EINVAL, "\"%s\" is not an IPv4 or IPv6 address", host);
	to->v4.sin_port = htons(port); /* in the same place for IPv6 */
	return 0;
}

static bool is_device_name(const char *name)
{
	for (const char *each = name; *each; each++)
		if (!isgraph((unsigned char)*each) || strchr("/:%[]", *each))
			return false;
	return *name && strlen(name) < IF_NAMESIZE;
}

/* A device need not exist yet. If it does, it may be given by its index or another of its names. */
static int parse_device(struct target_address *address, const char *given, struct error *error)
{
	char name[IF_NAMESIZE];
	struct error ignored;
	uint64_t index = if_nametoindex(given);

	if (!index && parse_number(given, 1, INT32_MAX, &index, &ignored) < 0)
		index = 0;
	if (index && if_indextoname(index, name))
		given = name;
	else if (!is_device_name(given))
		return error_set(error, -ENXIO,
				 "\"%.40s\" cannot be the name of a VRF or an interface; "
				 "`ip link` lists them",
				 given);
	address_set_device(address, given);
	return 0;
}

int address_parse(struct target_address *address, const char *host, uint16_t port,
		  struct error *error)
{
	char bare[sizeof(address->host)];
	size_t length = strlen(host);
	union socket_address parsed;

	if (length > 2 && length < sizeof(bare) && host[0] == '[' && host[length - 1] == ']') {
		snprintf(bare, sizeof(bare), "%.*s", (int)length - 2, host + 1);
		host = bare;
	}
	if (parse_ip(host, port, &parsed, error) < 0)
		return error->code;
	address_from_socket(address, &parsed);

	const char *percent = strchr(host, '%');

	return percent ? parse_device(address, percent + 1, error) : 0;
}

void address_set_device(struct target_address *address, const char *device)
{
	size_t length = strlen(address->host);

	if (*device && !*address_device(address))
		snprintf(address->host + length, sizeof(address->host) - length, "%%%s", device);
}

socklen_t socket_address_size(const union socket_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

void address_from_socket(struct target_address *address, const union socket_address *from)
{
	bool is_ipv4 = from->any.sa_family == AF_INET;

	*address = (struct target_address){
		.transport = NVMF_TRTYPE_TCP,
		.family = is_ipv4 ? NVMF_ADDR_FAMILY_IP4 : NVMF_ADDR_FAMILY_IP6,
		.port = ntohs(is_ipv4 ? from->v4.sin_port : from->v6.sin6_port),
	};
	getnameinfo(&from->any, socket_address_size(from), address->host, sizeof(address->host),
		    NULL, 0, NI_NUMERICHOST);
}

static int find_device(const struct target_address *address, unsigned *ifindex, struct error *error)
{
	const char *device = address_device(address);

	*ifindex = *device ? if_nametoindex(device) : 0;
	if (*device && !*ifindex)
		return error_set(error, -ENODEV,
				 "there is no VRF or interface named %s; `ip link` lists them",
				 device);
	return 0;
}

int address_to_socket(const struct target_address *address, union socket_address *to,
		      struct error *error)
{
	if (parse_ip(address->host, address->port, to, error) < 0)
		return error->code;
	if (to->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&to->v6.sin6_addr))
		return find_device(address, &to->v6.sin6_scope_id, error);
	if (*address_device(address))
		return error_set(error, -EINVAL,
				 "only a TCP listener can be in a VRF or on one interface; "
				 "leave out %%%s",
				 address_device(address));
	return 0;
}

int address_open_socket(const struct target_address *address, union socket_address *to,
			struct error *error)
{
	unsigned ifindex;

	if (parse_ip(address->host, address->port, to, error) < 0 ||
	    find_device(address, &ifindex, error) < 0)
		return error->code;

	int fd = socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return error_set(error, -errno, "%m; choose another address");
	if (!ifindex || socket_bind_to_ifindex(fd, ifindex))
		return fd;
	error_set(error, -errno, "cannot bind to %s: %m; start the daemon without `ip vrf exec`",
		  address_device(address));
	close(fd);
	return error->code;
}

const char *address_format(const struct target_address *address, char text[ADDRESS_TEXT_SIZE])
{
	snprintf(text, ADDRESS_TEXT_SIZE,
		 address->family == NVMF_ADDR_FAMILY_IP6 ? "[%s]:%u" : "%s:%u", address->host,
		 address->port);
	return text;
}

static const uint8_t ipv4_mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

/* Returns the port. */
static uint16_t write_key_address(uint8_t bytes[16], const union socket_address *address)
{
	if (address->any.sa_family == AF_INET6) {
		memcpy(bytes, &address->v6.sin6_addr, sizeof(address->v6.sin6_addr));
		return ntohs(address->v6.sin6_port);
	}
	memcpy(bytes, ipv4_mapped_prefix, sizeof(ipv4_mapped_prefix));
	memcpy(bytes + sizeof(ipv4_mapped_prefix), &address->v4.sin_addr,
	       sizeof(address->v4.sin_addr));
	return ntohs(address->v4.sin_port);
}

void flow_key_from_endpoints(struct flow_key *key, const struct endpoints *endpoints)
{
	key->peer_port = write_key_address(key->peer_address, &endpoints->peer);
	key->local_port = write_key_address(key->local_address, &endpoints->local);
}

void socket_address_from_key(union socket_address *address, const uint8_t bytes[16], uint16_t port)
{
	if (memcmp(bytes, ipv4_mapped_prefix, sizeof(ipv4_mapped_prefix)) == 0) {
		address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
		memcpy(&address->v4.sin_addr, bytes + sizeof(ipv4_mapped_prefix),
		       sizeof(struct in_addr));
	} else {
		address->v6 =
			(struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
		memcpy(&address->v6.sin6_addr, bytes, sizeof(struct in6_addr));
	}
}

#define EXAMPLES "write ADDR:PORT, as in 192.0.2.1:%u or [2001:db8::1]:%u"

int address_parse_with_port(struct target_address *address, const char *text, uint16_t default_port,
			    struct error *error)
{
	const char *bracket = text[0] == '[' ? strchr(text, ']') : NULL;
	size_t host_length = bracket ? (size_t)(bracket + 1 - text) : strcspn(text, ":");
	const char *rest = text + host_length;
	char host[sizeof(address->host)];
	uint64_t port = default_port;

	if (!host_length || host_length >= sizeof(host) ||
	    (*rest && (*rest != ':' || strchr(rest + 1, ':'))))
		return error_set(error, -EINVAL, "not an address and a port; " EXAMPLES,
				 default_port, default_port);
	if (*rest && parse_number(rest + 1, 1, UINT16_MAX, &port, error) < 0)
		return error_prefix(error, "the port");
	snprintf(host, sizeof(host), "%.*s", (int)host_length, text);

	int result = address_parse(address, host, port, error);

	if (result == -EINVAL)
		return error_set(error, -EINVAL, "\"%s\" is not a numeric IP address; " EXAMPLES,
				 host, default_port, default_port);
	return result;
}
