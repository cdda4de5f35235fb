/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Replaces the running daemon with a successor, under load. docs/internals/upgrade.md has the
 * steps. All is for the control thread, outside its loop.
 *
 *   parent, link, permit   the process that starts a successor, and who may have it do so
 *   upgrade                what both daemons need
 *   hand_over, take_over   the old daemon's side, and the successor's
 *   part, parts            what each part of the daemon does; the other files are those parts
 */
#pragma once

#include "daemon/rpc/listener.h"
#include "daemon/rpc/socket_file.h"
#include "nvme/parcel/parcel.h"

#include <limits.h>

#define UPGRADE_METHOD "nvmfx_upgrade"
#define UPGRADE_DEFAULT_MAX_PAUSE_MS 4000
#define UPGRADE_LONGEST_PAUSE_MS 60000

struct upgrade {
	struct rpc_service *service;
	struct rpc_listener *listener;
	struct socket_file *socket;
	struct loop_watch link; /* to the parent */
	struct loop_timer tick;
	int channel; /* to the other daemon, or -1 */

	/* What the parent has said. */
	bool is_committed, has_successor, has_predecessor;
	pid_t predecessor;
	int successor_status;
	char program[PATH_MAX];
	struct error refusal;

	/* In the old daemon. */
	struct rpc_call *call; /* of UPGRADE_METHOD, until it is answered */
	bool must_abandon;     /* once the successor has gone */

	/* In the successor, until the predecessor has gone. */
	struct parcel *setup, *saved;
	struct parcel_node inherited;
};

extern const struct rpc_method rpc_upgrade_methods[];

void upgrade_init(struct upgrade *upgrade, int link, struct rpc_service *service,
		  struct rpc_listener *listener, struct socket_file *socket);

/* The parent is heard between these two. They need the server. */
int upgrade_start(struct upgrade *upgrade, struct error *error);
void upgrade_stop(struct upgrade *upgrade);

/* At a stop: fails a call for an upgrade that has not begun. */
void upgrade_cancel(struct upgrade *upgrade);

/* Has the parent pass `state` to sd_notify(). */
void upgrade_notify(const struct upgrade *upgrade, const char *state);

/*
 * Does what is due, and returns false if nothing was. The control loop stops when something becomes
 * due. After a commit it does not return.
 */
bool upgrade_work(struct upgrade *upgrade);

/*
 * take_over.c. A successor that fails in these tells the old daemon why, and exits at once: what it
 * holds is still the other's.
 */

/* Before the server exists. Fills the socket file, the state and the options from the parcel. */
void upgrade_inherit(struct upgrade *upgrade, struct state *state, struct server_options *options,
		     struct privilege_needs *privileges);
_Noreturn void upgrade_give_up(const struct upgrade *upgrade, const struct error *error);

/* Returns when it serves in the old daemon's place. Nothing may request a stop meanwhile. */
void upgrade_take_over(struct upgrade *upgrade, struct state *state);

/* The rest is for this folder. */

void upgrade_hand_over(struct upgrade *upgrade);
void upgrade_abandon_if_due(struct upgrade *upgrade);
void upgrade_finish(struct upgrade *upgrade);

typedef bool upgrade_condition(struct upgrade *upgrade);

/* Each returns whether the condition holds. The first runs the loop, and ends early at a stop. */
bool upgrade_serve_until(struct upgrade *upgrade, upgrade_condition *holds, uint64_t deadline);
bool upgrade_block_until(struct upgrade *upgrade, upgrade_condition *holds, uint64_t deadline);

/* Whether a signal waits that would stop this process. */
bool upgrade_has_stop_signal(void);

/* A condition: the other daemon has sent something, or has closed the channel. */
bool upgrade_channel_is_readable(struct upgrade *upgrade);

/*
 * Growing the table of descriptors takes an RCU grace period once there are threads, which is tens
 * of milliseconds. This does it ahead of the pause.
 */
void upgrade_make_room_for_descriptors(const struct upgrade *upgrade, uint64_t count);
