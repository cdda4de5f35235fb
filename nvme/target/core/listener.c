/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/listener.h"

#include "nvme/support/error.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct port {
	struct list in_target;
	struct target_address address;
	uint16_t id;
	unsigned listener_count, tls_only_count;
};

const char *const listener_tls_names[] = {
	[LISTENER_TLS_PER_HOST] = "per-host",
	[LISTENER_TLS_REQUIRED] = "required",
	[LISTENER_TLS_OPTIONAL] = "optional",
	NULL,
};

bool address_equals(const struct target_address *left, const struct target_address *right)
{
	return left->port == right->port && left->transport == right->transport &&
	       left->family == right->family && strcmp(left->host, right->host) == 0;
}

const char *address_device(const struct target_address *address)
{
	const char *percent = strchr(address->host, '%');

	return percent ? percent + 1 : "";
}

bool address_has_ip(const struct target_address *address, const char *ip)
{
	size_t length = strcspn(address->host, "%");

	return strcspn(ip, "%") == length && memcmp(address->host, ip, length) == 0;
}

bool address_is_wildcard(const struct target_address *address)
{
	return address_has_ip(address, "0.0.0.0") || address_has_ip(address, "::");
}

/* A link-local address always names its interface, and a plain wildcard covers it all the same. */
bool wildcard_covers(const struct target_address *wildcard, const struct target_queue *queue)
{
	const struct target_address *listener = &queue->listen_address;
	bool is_link_local = strncmp(listener->host, "fe80:", strlen("fe80:")) == 0;

	return wildcard->family == queue->local_address.family &&
	       (strcmp(address_device(wildcard), address_device(listener)) == 0 ||
		(is_link_local && !*address_device(wildcard)));
}

/* A wildcard also serves a queue that came in by a more specific socket on its port. */
bool address_serves(const struct target_address *address, const struct target_queue *queue)
{
	const struct target_address *reached = &queue->local_address;

	if (address_equals(address, &queue->listen_address) || address_equals(address, reached))
		return true;
	return address->port == reached->port && address->transport == reached->transport &&
	       address_is_wildcard(address) && wildcard_covers(address, queue);
}

static struct port *port_find(const struct target *target, const struct target_address *address)
{
	list_for_each(struct port, port, &target->ports, in_target) {
		if (address_equals(&port->address, address))
			return port;
	}
	return NULL;
}

uint16_t port_find_id(const struct target *target, const struct target_address *address)
{
	const struct port *port = port_find(target, address);

	return port ? port->id : 0;
}

static bool port_id_is_taken(const struct target *target, uint16_t id)
{
	list_for_each(struct port, port, &target->ports, in_target) {
		if (port->id == id)
			return true;
	}
	return id == 0;
}

/* NULL if there is no memory or no id left. */
static struct port *port_add(struct target *target, const struct target_address *address)
{
	struct port *port = target->port_count < UINT16_MAX ? malloc(sizeof(*port)) : NULL;

	if (!port)
		return NULL;
	do
		target->last_port_id++;
	while (port_id_is_taken(target, target->last_port_id));
	*port = (struct port){.address = *address, .id = target->last_port_id};
	list_append(&target->ports, &port->in_target);
	target->port_count++;
	return port;
}

void listener_set_port_id(struct target_subsystem *subsystem, struct target_listener *listener,
			  uint16_t id)
{
	if (listener->port_id != id)
		port_find(subsystem->target, &listener->address)->id = listener->port_id = id;
}

void listener_destroy(struct target_subsystem *subsystem, struct target_listener *listener)
{
	struct port *port = port_find(subsystem->target, &listener->address);

	port->tls_only_count -= listener->tls == LISTENER_TLS_REQUIRED;
	if (--port->listener_count == 0) {
		list_remove(&port->in_target);
		subsystem->target->port_count--;
		free(port);
	}
	list_remove(&listener->in_subsystem);
	subsystem->listener_count--;
	free(listener);
}

void listeners_destroy(struct target_subsystem *subsystem)
{
	list_for_each_safe(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		listener_destroy(subsystem, listener);
}

static struct target_listener *find_listener(const struct target_subsystem *subsystem,
					     const struct target_address *address)
{
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		if (address_equals(&listener->address, address))
			return listener;
	}
	return NULL;
}

struct target_listener *subsystem_find_listener(const struct target_subsystem *subsystem,
						const struct target_address *address,
						struct error *error)
{
	struct target_listener *listener = find_listener(subsystem, address);

	if (!listener)
		error_set(error, -ENOENT,
			  "subsystem %s does not listen on %s port %u; "
			  "nvmf_subsystem_get_listeners shows where it does",
			  subsystem->nqn, address->host, address->port);
	return listener;
}

/* A listener on the very address that the host reached comes before a wildcard. */
const struct target_listener *subsystem_listener_for(const struct target_subsystem *subsystem,
						     const struct target_queue *queue)
{
	const struct target_listener *found = NULL;

	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		if (address_serves(&listener->address, queue) &&
		    (!found || address_is_wildcard(&found->address)))
			found = listener;
	}
	return found;
}

void target_serve_discovery_port(struct target *target)
{
	target->has_discovery_port = true;
}

bool port_requires_tls(const struct target_queue *queue)
{
	bool is_served = false;

	list_for_each(struct port, port, &queue->target->ports, in_target) {
		if (!address_serves(&port->address, queue))
			continue;
		if (port->tls_only_count < port->listener_count)
			return false;
		is_served = true;
	}
	return is_served;
}

static bool any_port_serves(const struct target *target, const struct target_queue *queue)
{
	if (target->has_discovery_port && queue->local_address.port == NVME_DISC_IP_PORT &&
	    queue->local_address.transport == NVMF_TRTYPE_TCP)
		return true;
	list_for_each(struct port, port, &target->ports, in_target) {
		if (address_serves(&port->address, queue))
			return true;
	}
	return false;
}

bool subsystem_listens_for(const struct target_subsystem *subsystem,
			   const struct target_queue *queue)
{
	if (subsystem->is_discovery)
		return any_port_serves(subsystem->target, queue);
	return subsystem_listener_for(subsystem, queue) != NULL;
}

int target_subsystem_add_listener(struct target_subsystem *subsystem,
				  const struct target_address *address, struct error *error)
{
	struct target *target = subsystem->target;

	if (find_listener(subsystem, address))
		return error_set(
			error, -EEXIST,
			"subsystem %s listens on %s port %u already; give each address once",
			subsystem->nqn, address->host, address->port);
	if (subsystem->listener_count == TARGET_MAX_LISTENERS)
		return error_set(error, -ENOSPC,
				 "subsystem %s: the limit of %d listeners is reached; "
				 "listen on a wildcard address",
				 subsystem->nqn, TARGET_MAX_LISTENERS);

	struct target_listener *listener = malloc(sizeof(*listener) + subsystem->ana_group_count);
	struct port *port =
		listener ? port_find(target, address) ?: port_add(target, address) : NULL;

	if (!port) {
		free(listener);
		return error_set(error, -ENOMEM, "listener %s port %u: out of memory or port ids",
				 address->host, address->port);
	}
	port->listener_count++;
	listener->address = *address;
	listener->tls = LISTENER_TLS_PER_HOST;
	listener->port_id = port->id;
	memset(listener->ana_states, NVME_ANA_STATE_OPTIMIZED, subsystem->ana_group_count);
	list_append(&subsystem->listeners, &listener->in_subsystem);
	subsystem->listener_count++;
	discovery_note_change(subsystem, NULL);
	return 0;
}

void target_listener_set_tls(struct target_subsystem *subsystem, struct target_listener *listener,
			     enum listener_tls tls)
{
	struct port *port = port_find(subsystem->target, &listener->address);

	if (tls == listener->tls)
		return;
	port->tls_only_count +=
		(tls == LISTENER_TLS_REQUIRED) - (listener->tls == LISTENER_TLS_REQUIRED);
	listener->tls = tls;
	discovery_note_change(subsystem, NULL);
}
