/* SPDX-License-Identifier: BSD-3-Clause */
/* Where to listen: the addresses in --listen, or else those of the interfaces. */
#pragma once

#include "daemon/config/plan.h"

int plan_listeners(struct plan *plan, const struct plan_flags *flags, struct error *error);

/* Turns a wildcard into an address of this machine that a host could name. Leaves others alone. */
void listener_make_connectable(struct target_address *address);

/* The parameters of nvmf_subsystem_add_listener. */
json_object *listener_params(const char *nqn, const struct target_address *address);
