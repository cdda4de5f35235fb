/* SPDX-License-Identifier: BSD-3-Clause */
/* Each of these takes all parts through a step of part.h, and stops at the first that fails. */
#pragma once

#include "daemon/upgrade/part.h"

extern const struct upgrade_part control_part, listeners_part, moves_part, objects_part, store_part;

int parts_describe(struct server *server, struct parcel *parcel, struct error *error);

/* Call parts_resume() with `*paused` after a failure too. */
int parts_pause(struct server *server, uint64_t deadline, size_t *paused, struct error *error);
int parts_save(struct server *server, struct parcel *parcel, struct error *error);
void parts_resume(struct server *server, size_t paused);
void parts_abandon(struct server *server);

int parts_load(struct server *server, struct parcel *saved, struct error *error);
void parts_serve(struct server *server);
void parts_finish(struct server *server);
