/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

#include "daemon/progress/list.h"

/* Adds the exports and imports of volumes, and the unfinished volumes that no import has. */
void progress_add_transfers(struct rpc_service *service, json_object *list);
