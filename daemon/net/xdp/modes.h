/* SPDX-License-Identifier: BSD-3-Clause */
/* The choices that the fast path offers. */
#pragma once

enum xdp_mode {
	XDP_MODE_AUTO,
	XDP_MODE_NATIVE,
	XDP_MODE_GENERIC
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
