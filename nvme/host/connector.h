/* SPDX-License-Identifier: BSD-3-Clause */
/* What the Fabrics transports share while they connect. */
#pragma once

#include "nvme/host/queue.h"

#include <netdb.h>

/* One attempt to reach a controller's address. */
struct host_connector {
	const struct nvmfx_controller *controller; /* only to tell controllers apart */
	uint16_t controller_id;
	const struct nvmfx_address *address;
	const struct nvmfx_options *options;
	const char *source_address;	  /* NULL: the kernel chooses */
	struct host_wait_hook *wait_hook; /* may be NULL */
	const struct nvmfx_keys *keys;	  /* may be NULL */
	unsigned *tls_variant;		  /* the one to try first, and then the one that worked */

	/* Set by host_connector_begin(). */
	uint64_t deadline;
	struct addrinfo *peers, *source;
};

/* Resolves the addresses. Call host_connector_end() after a failure, too. */
int host_connector_begin(struct host_connector *connector, struct error *error);
void host_connector_end(struct host_connector *connector);

/* Returns 0 once `descriptor` is ready, or a positive errno. */
int host_connector_wait(const struct host_connector *connector, int descriptor, short events);

/* Sets `error` from a positive errno, with advice. */
int host_connector_fail(const struct host_connector *connector, int cause, struct error *error);
