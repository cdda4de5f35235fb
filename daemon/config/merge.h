/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Brings an edit of the flags or the file into what RPC has made of them. Where both changed one
 * setting the narrower access wins, and otherwise the edit; the log says which.
 */
#pragma once

#include "daemon/config/model.h"

/* All are models. */
struct merge {
	json_object *base;   /* what the flags or file said when they were last applied or saved */
	json_object *edited; /* what they say now */
	json_object *stored; /* what was running */
	json_object *result; /* filled by the calls below; it shares parts with `stored` */
};

/* Every section up to MODEL_CONTROLLERS. Fails if a name means two devices. */
int merge_settings_and_devices(struct merge *merge, struct error *error);

/* The rest. Fails if the edit would widen access to a namespace that it does not name. */
int merge_exports(struct merge *merge, struct error *error);
