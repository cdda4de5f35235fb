/* SPDX-License-Identifier: BSD-3-Clause */
/* IP addresses and ports, as text and as the socket calls want them. */
#pragma once

#include "daemon/net/route_options.h"
#include "nvme/target/target.h"
#include "nvmfx/flow_key.h"

#include <sys/socket.h>

#define ADDRESS_TEXT_SIZE (sizeof(((struct target_address *)0)->host) + sizeof("[]:65535"))

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Makes a TCP address from a numeric host, which may have brackets and a %device. */
int address_parse(struct target_address *address, const char *host, uint16_t port,
		  struct error *error);

/* Parses ADDR, ADDR:PORT or [ADDR]:PORT. */
int address_parse_with_port(struct target_address *address, const char *text, uint16_t default_port,
			    struct error *error);

void address_from_socket(struct target_address *address, const union socket_address *from);

/* Refuses a %device, except as the scope of a link-local address. */
int address_to_socket(const struct target_address *address, union socket_address *to,
		      struct error *error);

/* Returns a non-blocking TCP socket on the address's device, if it has one, to bind to `to`. */
int address_open_socket(const struct target_address *address, union socket_address *to,
			struct error *error);

/* Does nothing if `device` is empty, or the address has one. */
void address_set_device(struct target_address *address, const char *device);

socklen_t socket_address_size(const union socket_address *address);

/* Writes ADDR:PORT, or [ADDR]:PORT for IPv6, and returns `text`. */
const char *address_format(const struct target_address *address, char text[ADDRESS_TEXT_SIZE]);

static inline const char *address_transport_name(const struct target_address *address)
{
	return address->transport == NVMF_TRTYPE_RDMA ? "rdma" : "tcp";
}

/* A connection's two ends, and what else decides its route. */
struct endpoints {
	union socket_address local, peer;
	struct route_options options;
};

void flow_key_from_endpoints(struct flow_key *key, const struct endpoints *endpoints);

/* Converts one of a flow key's addresses. */
void socket_address_from_key(union socket_address *address, const uint8_t bytes[16], uint16_t port);
