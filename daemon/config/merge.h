/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A three-way merge at each start. Since they were last applied, the flags or the file may have
 * been edited, and RPC may have changed the running target. Where both changed the same setting,
 * the narrower access wins, or else the edit. The log says which.
 */
#pragma once

#include "daemon/config/model.h"

/* Each member is a model. */
struct merge {
	json_object *base;   /* what the flags or file said when they were last applied or saved */
	json_object *edited; /* what they say now */
	json_object *stored; /* what was running */
	json_object *result; /* filled by the calls below; it shares parts with `stored` */
};

/* Every section up to MODEL_CONTROLLERS. Fails if a name means two devices. */
int merge_settings_and_devices(struct merge *merge, struct error *error);

/*
 * The remaining sections. Fails if the edit would widen access to a namespace that it does not
 * name.
 */
int merge_exports(struct merge *merge, struct error *error);
