/* SPDX-License-Identifier: BSD-3-Clause */
/* Where subsystems may be reached. Each distinct address is a port, with an id for discovery. */
#include "nvme/target/controller.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct port {
	struct list in_target;
	struct target_address address;
	uint16_t id;
};

bool address_equals(const struct target_address *left, const struct target_address *right)
{
	return left->port == right->port && left->transport == right->transport &&
	       left->family == right->family && strcmp(left->host, right->host) == 0;
}

/* 0 if no subsystem listens there. */
uint16_t port_find_id(const struct target *target, const struct target_address *address)
{
	list_for_each(struct port, port, &target->ports, in_target) {
		if (address_equals(&port->address, address))
			return port->id;
	}
	return 0;
}

/* 0 if there is no memory or no id left. */
static uint16_t port_add(struct target *target, const struct target_address *address)
{
	struct port *port = target->port_count < UINT16_MAX ? malloc(sizeof(*port)) : NULL;

	if (!port)
		return 0;
	port->address = *address;
	port->id = ++target->port_count;
	list_append(&target->ports, &port->in_target);
	return port->id;
}

void ports_destroy(struct target *target)
{
	list_for_each_safe(struct port, port, &target->ports, in_target)
		free(port);
}

static bool has_listener(const struct target_subsystem *subsystem,
			 const struct target_address *address)
{
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		if (address_equals(&listener->address, address))
			return true;
	}
	return false;
}

bool subsystem_listens_for(const struct target_subsystem *subsystem,
			   const struct target_queue *queue)
{
	return subsystem->is_discovery || has_listener(subsystem, &queue->listen_address) ||
	       has_listener(subsystem, &queue->local_address);
}

int target_subsystem_add_listener(struct target_subsystem *subsystem,
				  const struct target_address *address, struct error *error)
{
	struct target *target = subsystem->target;

	if (has_listener(subsystem, address))
		return error_set(
			error, -EEXIST,
			"subsystem %s listens on %s port %u already; give each address once",
			subsystem->nqn, address->host, address->port);
	if (subsystem->listener_count == TARGET_MAX_LISTENERS)
		return error_set(error, -ENOSPC,
				 "subsystem %s: the limit of %d listeners is reached; "
				 "listen on a wildcard address",
				 subsystem->nqn, TARGET_MAX_LISTENERS);

	uint16_t port_id = port_find_id(target, address) ?: port_add(target, address);
	struct target_listener *listener = port_id ? malloc(sizeof(*listener)) : NULL;

	if (!listener)
		return error_set(error, -ENOMEM, "listener %s port %u: out of memory or port ids",
				 address->host, address->port);
	listener->address = *address;
	listener->port_id = port_id;
	list_append(&subsystem->listeners, &listener->in_subsystem);
	subsystem->listener_count++;
	discovery_note_change(subsystem, NULL);
	return 0;
}
