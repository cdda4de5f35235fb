/* SPDX-License-Identifier: BSD-3-Clause */
/* Sets up the fast path: the interfaces, the XDP program, and the frames and sockets of each queue.
 */
#pragma once

#include "daemon/net/xdp/pinned_maps.h"
#include "daemon/net/xdp/program.h"

struct fast_path {
	struct xdp_interface interfaces[XDP_MAX_INTERFACES];
	unsigned interface_count, worker_count;
	bool busy_poll;
	struct xdp_program program;
	struct pinned_maps pinned;
};

/* Looks at the interfaces and changes nothing. */
int fast_path_probe(struct fast_path *fast_path, const char *const *names, unsigned count,
		    const unsigned *cores, unsigned worker_count, struct error *error);

/* How many bytes of frames fast_path_open() needs. */
size_t fast_path_memory_size(const struct fast_path *fast_path);

/* `memory` is page-aligned. After a failure too, fast_path_close() undoes what was done. */
int fast_path_open(struct fast_path *fast_path, uint8_t *memory, enum xdp_mode mode,
		   enum xdp_transmit transmit, struct error *error);
void fast_path_close(struct fast_path *fast_path);

/* NULL if that interface is not on the fast path. */
const struct xdp_interface *fast_path_find(const struct fast_path *fast_path, unsigned ifindex);
