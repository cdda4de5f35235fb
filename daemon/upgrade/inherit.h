/* SPDX-License-Identifier: BSD-3-Clause */
/* How a successor sets itself up. `inherited` is the root of what the parts have described. */
#pragma once

#include "daemon/rpc/socket_file.h"
#include "daemon/state/state.h"
#include "nvme/parcel/parcel.h"

/* Before the server exists. */
int control_inherit(struct parcel_node *inherited, struct socket_file *socket, struct error *error);
int store_inherit(struct parcel_node *inherited, struct state *state, struct error *error);
int objects_inherit_cores(struct parcel_node *inherited, struct server_options *options,
			  struct error *error);

/* Makes the keys, settings, devices, subsystems and listeners. */
int objects_inherit(struct parcel_node *inherited, struct rpc_service *service,
		    struct error *error);
