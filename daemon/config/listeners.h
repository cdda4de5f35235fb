/* SPDX-License-Identifier: BSD-3-Clause */
/* Where to listen: the addresses in --listen, or else those of the interfaces. */
#pragma once

#include "daemon/config/plan.h"
#include "daemon/net/address.h"

/* The parameter of nvmf_discovery_add_referral that says where the referral is offered. */
#define REFERRAL_LISTEN_ADDRESSES "nvmfx_listen_addresses"

/* Where the printed commands expect a host's TLS key, and what they need besides. */
#define HOST_TLS_KEY_PATH "/etc/nvme/tls.key"
#define HOST_TLS_NOTE                                                                              \
	"note: for TLS a host runs tlshd, and has a copy of its key in " HOST_TLS_KEY_PATH

#define LISTENER_TEXT_SIZE (sizeof("rdma://") + ADDRESS_TEXT_SIZE)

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

/* What Linux hosts run to connect to one subsystem. */
struct host_commands {
	json_object *lines; /* an array */
	const char *nqn;
	bool has_tls_hosts, has_plain_hosts; /* among those that it lets in */
	bool has_tls_line;		     /* false at first */
};

/* Appends the lines for one listener: with TLS, without it, or both. */
void host_commands_add(struct host_commands *commands, struct target_address address,
		       enum listener_tls tls);

/* The parameters of nvmf_subsystem_add_listener. */
json_object *listener_params(const char *nqn, const struct target_address *address);

/* What such parameters say of TLS, in the form that is saved. `params` may be NULL in the first. */
enum listener_tls listener_params_tls(json_object *params);
void listener_params_set_tls(json_object *params, enum listener_tls tls);

/* The default for what is not in `listener_tls_names`. */
enum listener_tls listener_tls_named(const char *name);

/* Whether `tls` forbids plain TCP to a host that `other` allows it. */
bool listener_tls_is_stricter(enum listener_tls tls, enum listener_tls other);

bool address_is_loopback(const struct target_address *address);

/* Takes the parameters of nvmf_subsystem_add_listener. */
bool listener_is_on_loopback(json_object *params);
