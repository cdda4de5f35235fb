/* SPDX-License-Identifier: BSD-3-Clause */
/* Changes which hosts see a namespace, and by which paths they reach it. For the control thread. */
#pragma once

#include "nvme/target/core/listener.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/thread.h"

struct target_subsystem;

/* The writes that a change may forbid. A field that is zero stands for any. */
struct access_scope {
	const struct target_subsystem *subsystem;
	const char *host_nqn;
	uint32_t nsid, ana_group;
	uint16_t port_id;
};

/*
 * A change takes effect at once, and then waits for the writes that it forbids and that are in a
 * backend. The caller keeps this until `done`.
 */
struct access_change {
	/* Runs once unless the call fails: within it, if there can be nothing to wait for. */
	void (*done)(struct access_change *change);

	/* The target's. */
	struct write_drain drain;
	struct access_scope scope;
};

/* Only for a masked namespace. `host_nqn` must last until `done`. */
int target_namespace_show_to_host(struct target_subsystem *subsystem, uint32_t nsid,
				  const char *host_nqn, bool visible, struct access_change *change,
				  struct error *error);

/*
 * For a device that has begun to refuse writes for good. Its namespace, or those of the devices on
 * it, become write-protected, and their hosts are told.
 */
void target_protect_bdev(struct target *target, struct bdev *bdev);

/* With `group` 0, for all groups. */
int target_listener_set_ana_state(struct target_subsystem *subsystem,
				  const struct target_address *address, uint32_t group,
				  enum nvme_ana_state state, struct access_change *change,
				  struct error *error);
int target_namespace_set_ana_group(struct target_subsystem *subsystem, uint32_t nsid,
				   uint32_t group, struct access_change *change,
				   struct error *error);

/*
 * While the target is drained, every path to a subsystem with ANA is inaccessible. The listeners
 * keep their own states, which apply again afterwards. `change` may be NULL, for no wait.
 */
void target_set_drained(struct target *target, bool is_drained, struct access_change *change);
bool target_is_drained(const struct target *target);

/* Fails unless the subsystem reports ANA and has that group, or `group` is 0. */
int ana_check_group(const struct target_subsystem *subsystem, uint32_t group, struct error *error);

/* SPDK's word for a state. */
const char *ana_state_name(enum nvme_ana_state state);

/* Takes SPDK's words and Linux's. */
int ana_state_parse(const char *name, enum nvme_ana_state *state, struct error *error);
