/* SPDX-License-Identifier: BSD-3-Clause */
/* What a driver says that it can do with XDP. Asking needs no privilege and attaches nothing. */
#pragma once

#include "nvmfx/util.h"

struct xdp_features {
	bool native; /* with XDP_REDIRECT, which AF_XDP needs */
	bool zero_copy, multi_buffer;
	bool makes_checksums;	   /* of the packets that it sends in zero-copy mode, on request */
	unsigned zero_copy_frames; /* the most that one packet may span */
};

/* Returns a negative errno before Linux 6.3, which cannot say. */
int xdp_features_query(unsigned ifindex, struct xdp_features *features);

/*
 * False if the driver does not tie its queues to their NAPI instances, by which an AF_XDP socket
 * finds what to poll. True also where the kernel cannot say: before Linux 6.8, or with the link
 * down.
 */
bool xdp_may_busy_poll(unsigned ifindex);
