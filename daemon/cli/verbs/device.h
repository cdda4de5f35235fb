/* SPDX-License-Identifier: BSD-3-Clause */
/* For a verb that takes one device as a SPEC, and does not export it. */
#pragma once

#include "daemon/cli/verbs/ns.h"

struct verb_device {
	struct ns_settings opening; /* with the SPEC as its argument */
	char name[BDEV_NAME_SIZE];
	bool is_opened_here;
};

/* Sets `name`, and opens the device unless it is open. `block_size` may be 0. */
int verb_get_device(struct verb *verb, const char *spec, uint64_t block_size,
		    struct verb_device *device, struct error *error);

/* After a failure: closes the device if it was opened for this verb. Returns the error's code. */
int verb_give_up_device(struct verb *verb, const struct verb_device *device,
			const struct error *error);

/* Closes the bdev, as `exports` has it, if it can be closed by itself. */
int verb_close_device(struct verb *verb, const char *name, struct error *error);

/* Puts --force in the place of the parameter that the daemon's refusal names. */
void verb_name_force_option(struct error *error);

/* The same, and also for a parameter such as allow_ram. */
void verb_name_option(struct error *error);
