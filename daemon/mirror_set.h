/* SPDX-License-Identifier: BSD-3-Clause */
/* What a server keeps about its mirrors, which it finds through the set. For the control thread. */
#pragma once

#include "daemon/server.h"
#include "nvme/bdev/mirror/kind.h"

struct mirror_set {
	struct server *server;
	uint32_t max_rate_mib; /* a second, for each rebuild or scrub; 0 for no limit */

	/* See daemon/mirrors/supervisor.h. */
	struct loop_timer review;
	bool is_supervised;
	json_object *unstored; /* as keys, the new mirrors that may not copy yet */
	json_object *attempts; /* by a member's name: when it may next be tried */
};

struct mirror_set *server_mirrors(struct server *server);

void mirror_set_init(struct mirror_set *mirrors, struct server *server);

/* Takes a zeroed one too. */
void mirror_set_destroy(struct mirror_set *mirrors);

/* The mirror after `previous`, or with NULL the first. It leaves out those being deleted. */
struct mirror *mirror_set_next(const struct mirror_set *mirrors, struct mirror *previous);

#define mirror_set_for_each(each, mirrors)                                                         \
	for (struct mirror * (each) = mirror_set_next(mirrors, NULL); (each);                      \
	     (each) = mirror_set_next(mirrors, each))

/* NULL unless a mirror of that name is running. */
struct mirror *mirror_set_find(const struct mirror_set *mirrors, const char *name);

/* Before the workers stop, once the stores have synced. It runs the loop, and logs what fails. */
void mirror_set_stop(struct mirror_set *mirrors);
