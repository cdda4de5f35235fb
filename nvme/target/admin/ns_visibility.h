/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps what each controller sees in step with masks, ANA states and stale NSIDs. */
#pragma once

#include "nvmfx/util.h"

struct target_controller;
struct target_listener;
struct target_namespace;
struct target_subsystem;

/* Before the controller is in any list. Fails only for lack of memory. */
bool ns_visibility_create(struct target_controller *controller);
void ns_visibility_destroy(struct target_controller *controller);

/* Shows or hides the namespace, by its mask and by what the host knew at its NSID. */
void ns_visibility_update_one(struct target_controller *controller,
			      const struct target_namespace *namespace, bool tells_host);

/* Each follows a change of the configuration, and raises the events that hosts are due. */
void ns_visibility_update(const struct target_namespace *namespace);
void ns_visibility_update_group(const struct target_namespace *namespace, uint32_t old_group);
void ns_visibility_update_paths(struct target_subsystem *subsystem,
				const struct target_listener *changed);
void ns_visibility_withdraw(const struct target_namespace *namespace);

/* Raises the ANA event that the host has missed, if any. */
void ana_raise_missed_event(struct target_controller *controller);
