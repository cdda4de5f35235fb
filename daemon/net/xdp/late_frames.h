/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Frames that reach a worker just after their flow has left it. Dropping one could cost the host
 * a 200 ms timeout, so the flow leaves a signpost for a while, and they are sent after it. So are
 * frames for a worker that has no socket on their queue yet.
 */
#pragma once

#include "daemon/net/xdp/xdp_worker.h"

void late_frames_init(struct xdp_worker *xdp);
void late_frames_destroy(struct xdp_worker *xdp);

/* The flow has gone to `successor`, or to the kernel if that is NULL. Replaces an older sign. */
void late_frames_redirect(struct xdp_worker *xdp, const struct flow_key *key,
			  struct worker *successor);

/* For a segment of no flow here. Returns whether the map names another worker, which gets it. */
bool late_frames_forward_by_map(struct xdp_worker *xdp, const struct segment *segment);

/* Takes the signpost down, if there is one. */
void late_frames_forget(struct xdp_worker *xdp, const struct flow_key *key);

/* Gives the kernel an IP packet of that flow, as if it had come from the peer. */
void late_frames_inject(const struct xdp_worker *xdp, const struct flow_key *key,
			const void *packet, size_t size);
