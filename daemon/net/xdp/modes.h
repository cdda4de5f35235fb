/* SPDX-License-Identifier: BSD-3-Clause */
/* The choices that the fast path offers. */
#pragma once

#include <stdbool.h>

enum xdp_mode {
	XDP_MODE_AUTO,
	XDP_MODE_NATIVE,
	XDP_MODE_GENERIC,
	XDP_MODE_OFF /* an outcome, never asked for */
};
enum xdp_zero_copy {
	XDP_ZERO_COPY_AUTO,
	XDP_ZERO_COPY_ON,
	XDP_ZERO_COPY_OFF
};
enum xdp_transmit {
	XDP_TRANSMIT_AUTO,
	XDP_TRANSMIT_RING,
	XDP_TRANSMIT_SUPER_FRAMES
};
enum flow_path {
	FLOW_PATH_SOCKET,
	FLOW_PATH_XDP
};

/* What the command line, a pin or a move asks for a flow. */
enum path_wish {
	PATH_WISH_AUTO,
	PATH_WISH_SOCKET,
	PATH_WISH_XDP
};

/* What the command line asks of every interface. */
struct fast_path_options {
	enum xdp_mode mode;
	enum xdp_zero_copy zero_copy;
	enum xdp_transmit transmit;
	enum path_wish path;
	bool tune;
};

/* Why an interface has less than native XDP with zero-copy. Both texts may be empty. */
struct xdp_shortfall {
	char reason[200];
	char command[128]; /* that would fix it */
};

/* What an interface really got. */
struct xdp_report {
	enum xdp_mode mode;
	enum xdp_transmit transmit;
	bool zero_copy, multi_buffer, busy_poll;
	bool sends_from_buffers, checksum_offload; /* on the ring */
	unsigned rx_queues, mtu;
	unsigned dedicated_queues; /* the last ones, which RSS avoids */
	unsigned sockets;
	struct xdp_shortfall shortfall;
};
