/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Avahi's D-Bus interface, as far as publishing a discovery controller needs it. The calls block,
 * for one thread. Avahi withdraws what a connection has published when that closes.
 */
#pragma once

#include "daemon/net/address.h"
#include "nvme/support/error.h"

struct avahi {
	int cancel_fd; /* a call fails at once when this is readable */
	struct sd_bus *bus;
	/* The unique name on the bus, so that a restarted Avahi is not taken for the same one. */
	char owner[64];
};

struct avahi_service {
	struct target_address address; /* without a %interface */
	unsigned ifindex;
	char group[128]; /* the path of its entry group; empty unless it is published */
};

/* These do nothing if it is connected, or is not. Connecting does not start Avahi. */
int avahi_connect(struct avahi *avahi, struct error *error);
void avahi_disconnect(struct avahi *avahi);

/* The next three disconnect if Avahi is gone or does not answer. */

int avahi_publish(struct avahi *avahi, struct avahi_service *service, struct error *error);
void avahi_withdraw(struct avahi *avahi, struct avahi_service *service);

/* 1 if the service is announced, and 0 while Avahi probes for its name. Withdraws it on failure. */
int avahi_check(struct avahi *avahi, struct avahi_service *service, struct error *error);
