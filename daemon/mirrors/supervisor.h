/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Brings members back without a command. A mirror tries a failed member again by itself, but a disk
 * that was unplugged, or a drive that has died, works again only once it is opened anew. So such a
 * member is taken from its mirror and becomes pending, and one that is open again is given back.
 */
#pragma once

#include "daemon/mirror_set.h"
#include "daemon/rpc/call.h"

/* It works between these two, as retry.h does. */
void supervisor_start(struct rpc_service *service);
void supervisor_stop(struct rpc_service *service);

/* A new mirror's copy waits for its rows, or a kill would leave an unknown half of one. */
void supervisor_copy_once_stored(struct mirror_set *mirrors, struct mirror *mirror);

/* For when there is a new mirror. */
void supervisor_wake(struct mirror_set *mirrors);
