/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The steps that each part of the daemon takes in an upgrade.
 *
 *              old daemon                     successor
 *   PREPARE    describe, and serves on   -->  server_create(), then the objects by their RPC calls
 *   PAUSE      pause, save               -->  load
 *   COMMIT     exits, touching nothing   -->  serve; and once the old daemon has gone, finish
 *   or ABORT   resume, abandon                is killed, and cleans nothing up
 *
 * From `describe` on, no RPC call changes anything and nothing pending is tried. Hosts still come
 * and go until `pause`. Before `serve`, the successor must not write to a device, a file, a
 * connection or a NIC, nor read from a connection: it may be killed at any moment, and the old
 * daemon then goes on. It has the old daemon's flags, and so the same workers on the same cores.
 *
 * Every step is optional. Each runs on the control thread, outside its loop, and may call
 * loop_run() to wait for the workers. The old daemon's loop does not run between the last `save`
 * and `resume`, nor the successor's between the last `load` and the first `serve`. Workers run
 * unless a part stops them.
 *
 * `describe`, `pause` and `save` take the parts in the order of the table in parts.c, from the
 * hosts down to the storage. The other steps take them in reverse.
 */
#pragma once

#include "nvme/parcel/parcel.h"

struct server;

struct upgrade_part {
	const char *name; /* of its group in both parcels */

	/* In the old daemon. An error that a step returns aborts the upgrade, and the user sees it.
	 */

	/*
	 * Writes what the successor needs to set itself up, which finds this group in
	 * `server_options.inherited` until `finish` has returned. It changes nothing, since a dry
	 * run ends here. It must not run the loop.
	 */
	int (*describe)(struct server *server, struct parcel *parcel, struct error *error);

	/* Stops taking work, and waits until `deadline` at most for what is under way. */
	int (*pause)(struct server *server, uint64_t deadline, struct error *error);

	/* Writes what has changed since `describe`. It takes nothing away that `resume` needs. */
	int (*save)(struct server *server, struct parcel *parcel, struct error *error);

	/* Undoes `pause`, also one that has failed. */
	void (*resume)(struct server *server);

	/* A successor that may have got what `describe` wrote has gone, after any `resume`. */
	void (*abandon)(struct server *server);

	/* In the successor. */

	/* Takes what `save` wrote, which lasts until `finish` has returned. Hosts are waiting. */
	int (*load)(struct server *server, struct parcel_node *saved, struct error *error);

	/* The upgrade is committed. The old daemon does nothing more, but may not have gone yet. */
	void (*serve)(struct server *server);

	/* The old daemon has gone, and the kernel has closed its descriptors. Hosts are served. */
	void (*finish)(struct server *server);
};
