/* SPDX-License-Identifier: BSD-3-Clause */
/* The interfaces of --iface, across an upgrade. daemon/net/xdp/upgrade.h has the design. */
#include "daemon/net/xdp/upgrade.h"
#include "daemon/server.h"
#include "daemon/steer/steering.h"
#include "daemon/upgrade/devices.h"

/* NULL without --iface. */
static struct fast_path *fast_path_of(struct server *server)
{
	return server_steering(server)->flows.fast_path;
}

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)error;
	if (fast_path_of(server))
		fast_path_describe(fast_path_of(server), parcel);
	return 0;
}

static int freeze(struct server *server, uint64_t deadline, struct error *error)
{
	(void)deadline;
	return fast_path_of(server) ? fast_path_freeze(fast_path_of(server), error) : 0;
}

static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)error;
	if (fast_path_of(server))
		fast_path_save(fast_path_of(server), parcel);
	return 0;
}

static void thaw(struct server *server)
{
	if (fast_path_of(server))
		fast_path_thaw(fast_path_of(server));
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	(void)error;
	if (fast_path_of(server))
		fast_path_load(fast_path_of(server), saved);
	return 0;
}

static void take_over(struct server *server)
{
	if (fast_path_of(server))
		fast_path_take_over(fast_path_of(server));
}

const struct upgrade_part nics_part = {
	.name = XDP_UPGRADE_GROUP,
	.describe = describe,
	.pause = freeze,
	.save = save,
	.resume = thaw,
	.load = load,
	.finish = take_over,
};
