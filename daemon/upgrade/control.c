/* SPDX-License-Identifier: BSD-3-Clause */
/* The control socket and its clients, across an upgrade. hand_over.c holds their calls. */
#include "daemon/upgrade/inherit.h"
#include "daemon/upgrade/parts.h"
#include "daemon/upgrade/upgrade.h"

#include <errno.h>
#include <sys/socket.h>

static const struct parcel_member socket_members[] = {
	PARCEL_TEXT("path", struct socket_file, address.sun_path),
	PARCEL_TEXT("directory", struct socket_file, directory),
	PARCEL_NUMBER("made_directory", struct socket_file, made_directory),
	PARCEL_NUMBER("device", struct socket_file, device),
	PARCEL_NUMBER("inode", struct socket_file, inode),
	{0},
};

static struct upgrade *upgrade_of(struct server *server)
{
	return server_service(server)->upgrade;
}

static int describe(struct server *server, struct parcel *parcel, struct error *error)
{
	const struct socket_file *socket = upgrade_of(server)->socket;

	(void)error;
	parcel_put_members(parcel, socket_members, socket);
	parcel_put_fd(parcel, "socket", socket->fd);
	return 0;
}

int control_inherit(struct parcel_node *inherited, struct socket_file *socket, struct error *error)
{
	struct parcel_node group = parcel_get_group(inherited, control_part.name);

	*socket = (struct socket_file){.address.sun_family = AF_UNIX};
	parcel_get_members(&group, socket_members, socket);
	socket->fd = parcel_take_fd(&group, "socket");
	return socket->fd < 0 ? error_set(error, -EBADMSG, "the state has no control socket") : 0;
}

static int save(struct server *server, struct parcel *parcel, struct error *error)
{
	return rpc_listener_save(upgrade_of(server)->listener, parcel, error);
}

static int load(struct server *server, struct parcel_node *saved, struct error *error)
{
	return rpc_listener_load(upgrade_of(server)->listener, saved, error);
}

/* A client learns the daemon's pid from the socket, which has that of the last to call this. */
static void serve(struct server *server)
{
	listen(upgrade_of(server)->socket->fd, SOMAXCONN);
}

const struct upgrade_part control_part = {
	.name = "control", .describe = describe, .save = save, .load = load, .serve = serve};
