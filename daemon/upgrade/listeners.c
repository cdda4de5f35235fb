/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What listens to the network, across an upgrade. TCP's sockets are passed on, so a new host waits
 * in the backlog and is never refused. An RDMA port and a name in mDNS are free only when the old
 * daemon has gone. server_create() reads what `describe` writes.
 */
#include "daemon/mdns/mdns.h"
#include "daemon/metrics/metrics.h"
#include "daemon/transport/tcp/listener.h"
#include "daemon/upgrade/parts.h"

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	(void)error;
	nvme_tcp_listeners_describe(server_tcp_listeners(server), parcel);
	parcel_put_fd(parcel, "metrics", metrics_listener(server_metrics(server)));
	return 0;
}

static int pause_listeners(struct server *server, uint64_t deadline, struct error *error)
{
	(void)deadline, (void)error;
	nvme_tcp_listeners_hold(server_tcp_listeners(server), true);
	return 0;
}

static void resume(struct server *server)
{
	nvme_tcp_listeners_hold(server_tcp_listeners(server), false);
}

static void serve(struct server *server)
{
	nvme_tcp_listeners_take_over(server_tcp_listeners(server));
	metrics_hold(server_metrics(server), false);
}

static void finish(struct server *server)
{
	server_retry_addresses(server);
	mdns_release(server_mdns(server));
}

const struct upgrade_part listeners_part = {.name = "listeners",
					    .describe = describe,
					    .pause = pause_listeners,
					    .resume = resume,
					    .serve = serve,
					    .finish = finish};
