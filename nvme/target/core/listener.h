/* SPDX-License-Identifier: BSD-3-Clause */
/* Where subsystems may be reached. Each distinct address is a port, with an id for discovery. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/target/core/limits.h"
#include "nvmfx/list.h"

struct target;
struct target_queue;
struct target_subsystem;

/*
 * Where hosts connect, in canonical text: equal addresses compare equal. `host` may end in %device,
 * a VRF or an interface, which makes it another address.
 */
struct target_address {
	enum nvmf_trtype transport;
	enum nvmf_addr_family family;
	char host[TARGET_IP_SIZE];
	uint16_t port;
};

bool address_equals(const struct target_address *left, const struct target_address *right);
bool address_is_wildcard(const struct target_address *address);

/* Empty if it has none. */
const char *address_device(const struct target_address *address);

/* Whether the IP addresses are the same, whatever their devices. */
bool address_has_ip(const struct target_address *address, const char *ip);

/* Whether a wildcard includes the address that a queue reached, whatever their ports. */
bool wildcard_covers(const struct target_address *wildcard, const struct target_queue *queue);

/* Which hosts must use TLS at a TCP listener. */
enum listener_tls {
	LISTENER_TLS_PER_HOST, /* those that have a TLS key */
	LISTENER_TLS_REQUIRED, /* all */
	LISTENER_TLS_OPTIONAL, /* none */
};

/* Ends with NULL. */
extern const char *const listener_tls_names[];

struct target_listener {
	struct list in_subsystem;
	struct target_address address;
	enum listener_tls tls;
	uint16_t port_id;     /* the same wherever the address is */
	uint8_t ana_states[]; /* by ANA group - 1 */
};

/* An entry of the discovery log that points to another target. */
struct target_referral {
	struct list in_target;
	struct target_address address;
	char nqn[TARGET_NQN_SIZE];
	bool secure_channel; /* the other target requires it */
	/* It is offered only to hosts that reach one of these. With none, it is offered to all. */
	size_t listen_address_count;
	struct target_address listen_addresses[];
};

/* Whether a listener on that address would have accepted the queue. */
bool address_serves(const struct target_address *address, const struct target_queue *queue);

/* Lets discovery answer at TCP port 8009 too, wherever a transport listens there. */
void target_serve_discovery_port(struct target *target);

/* 0 if no subsystem listens there. */
uint16_t port_find_id(const struct target *target, const struct target_address *address);

/* Lets hosts reach the subsystem at an address on which a transport listens. */
int target_subsystem_add_listener(struct target_subsystem *subsystem,
				  const struct target_address *address, struct error *error);

/* Afterwards call target_enforce_access(). */
void target_listener_set_tls(struct target_subsystem *subsystem, struct target_listener *listener,
			     enum listener_tls tls);

/* Whether every subsystem that listens where the queue arrived requires TLS there. */
bool port_requires_tls(const struct target_queue *queue);

struct target_listener *subsystem_find_listener(const struct target_subsystem *subsystem,
						const struct target_address *address,
						struct error *error);

/* The listener by which the queue reaches the subsystem, or NULL. */
const struct target_listener *subsystem_listener_for(const struct target_subsystem *subsystem,
						     const struct target_queue *queue);

/* The same as a question. Discovery answers wherever any subsystem listens. */
bool subsystem_listens_for(const struct target_subsystem *subsystem,
			   const struct target_queue *queue);

/* After an upgrade: gives a listener's port the id that hosts know. */
void listener_set_port_id(struct target_subsystem *subsystem, struct target_listener *listener,
			  uint16_t id);

void listener_destroy(struct target_subsystem *subsystem, struct target_listener *listener);
void listeners_destroy(struct target_subsystem *subsystem);
