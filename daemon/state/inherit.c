/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/state.h"

int state_restore_inherited(struct state *state, json_object *model, struct error *error)
{
	(void)state, (void)model;
	return error_set(error, -ENOTSUP, "this nvmfxd cannot take the objects over");
}
