/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Forwards frames that reach a worker just after their flow has left it. Dropping one could cost
 * the host a 200 ms timeout, so the flow leaves a redirect in the flow table for a while. Frames
 * for a worker that has no socket on their queue yet are forwarded in the same way.
 */
#pragma once

#include "daemon/net/xdp/xdp_worker.h"

void late_frames_init(struct xdp_worker *xdp);
void late_frames_destroy(struct xdp_worker *xdp);

/*
 * Forwards the flow's frames to `successor`, or to the kernel if that is NULL. `ifindex` is what
 * the flow's socket is bound to, or 0.
 */
void late_frames_redirect(struct xdp_worker *xdp, const struct flow_key *key, unsigned ifindex,
			  struct worker *successor);

/* Forwards a segment of an unknown flow if the BPF map names another worker. Returns whether so. */
bool late_frames_forward_by_map(struct xdp_worker *xdp, const struct segment *segment);

/* Removes the flow's redirect, if it has one. */
void late_frames_forget(struct xdp_worker *xdp, const struct flow_key *key);

/* Gives the kernel an IP packet of that flow, as if it had come from the peer. */
void late_frames_inject(const struct xdp_worker *xdp, const struct flow_key *key, unsigned ifindex,
			const void *packet, size_t size);
