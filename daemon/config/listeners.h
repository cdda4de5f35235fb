/* SPDX-License-Identifier: BSD-3-Clause */
/* Where to listen: the addresses in --listen, or else those of the interfaces. */
#pragma once

#include "daemon/config/plan.h"
#include "daemon/net/address.h"

/* The parameter of nvmf_discovery_add_referral that says where the referral is offered. */
#define REFERRAL_LISTEN_ADDRESSES "nvmfx_listen_addresses"

#define LISTENER_TEXT_SIZE (sizeof("rdma://") + ADDRESS_TEXT_SIZE)
#define CONNECT_COMMAND_SIZE (2 * KIB)

/* An address as --listen takes it. The second returns `text`. */
int listener_parse(const char *text, struct target_address *address, struct error *error);
const char *listener_format(const struct target_address *address, char text[LISTENER_TEXT_SIZE]);

int plan_listeners(struct plan *plan, const struct plan_flags *flags, struct error *error);

/*
 * Without --listen, adds the addresses of each --iface. `known` has, by interface, an array of the
 * addresses of earlier starts. One that is missing now is added too, so that the daemon waits for
 * it. `known` is then brought up to date.
 */
int plan_interface_listeners(struct plan *plan, json_object *known, struct error *error);

/* Adds a step for each transport that --listen needs and no step makes. */
int plan_add_transports(const struct plan *plan, struct error *error);

/* Turns a wildcard into an address of this machine that a host could name. Leaves others alone. */
void listener_make_connectable(struct target_address *address);

/* What a Linux host runs to connect there. Returns `command`. */
const char *listener_connect_command(struct target_address address, const char *nqn,
				     char command[CONNECT_COMMAND_SIZE]);

/* The parameters of nvmf_subsystem_add_listener. */
json_object *listener_params(const char *nqn, const struct target_address *address);

bool address_is_loopback(const struct target_address *address);

/* Takes the parameters of nvmf_subsystem_add_listener. */
bool listener_is_on_loopback(json_object *params);
