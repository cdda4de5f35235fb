/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps a host away from new data under an NSID that it knows as something else. */
#pragma once

#include "nvmfx/util.h"

struct target_controller;
struct target_namespace;

/* If the controller may see the namespace, this notes that it has. */
bool stale_nsids_admit(struct target_controller *controller,
		       const struct target_namespace *namespace);

/* When a controller is enabled. Fails only for lack of memory. */
bool stale_nsids_join(struct target_controller *controller);

/* Whether the NSID is listed, though it stays inactive until the host identifies it. */
bool stale_nsid_is_offered(const struct target_controller *controller, uint32_t nsid);

/* What the host does. A list covers the NSIDs above `after`, up to `last`. */
void stale_nsids_before_list(struct target_controller *controller, uint32_t after);
void stale_nsids_after_list(struct target_controller *controller, uint32_t after, uint32_t last);
void stale_nsids_note_log_read(struct target_controller *controller);
void stale_nsids_note_identify(struct target_controller *controller, uint32_t nsid);

void stale_nsids_tick(struct target_controller *controller);
