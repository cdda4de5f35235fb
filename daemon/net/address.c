/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/address.h"

#include "nvme/support/parse.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

static int resolve(const char *host, uint16_t port, union socket_address *to, struct error *error)
{
	const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
	struct addrinfo *found;

	*to = (union socket_address){.v6 = {0}};
	/* getaddrinfo() would also take "10.1" and "010.0.0.1", which are typing mistakes. */
	if (inet_pton(AF_INET, host, &to->v4.sin_addr) == 1) {
		to->v4.sin_family = AF_INET;
		to->v4.sin_port = htons(port);
		return 0;
	}
	if (!strchr(host, ':') || getaddrinfo(host, NULL, &hints, &found) != 0)
		return error_set(error, -EINVAL, "\"%s\" is not an IPv4 or IPv6 address", host);
	memcpy(to, found->ai_addr, MIN(found->ai_addrlen, sizeof(*to)));
	freeaddrinfo(found);
	to->v6.sin6_port = htons(port);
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
	if (resolve(host, port, &parsed, error) < 0)
		return error->code;
	address_from_socket(address, &parsed);
	return 0;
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

int address_to_socket(const struct target_address *address, union socket_address *to,
		      struct error *error)
{
	return resolve(address->host, address->port, to, error);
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
	if (address_parse(address, host, port, error) < 0)
		return error_set(error, -EINVAL, "\"%s\" is not a numeric IP address; " EXAMPLES,
				 host, default_port, default_port);
	return 0;
}
