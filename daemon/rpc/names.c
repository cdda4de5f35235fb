/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/names.h"

#include "daemon/server.h"

const char *const xdp_mode_names[] = {
	[XDP_MODE_AUTO] = "auto",
	[XDP_MODE_NATIVE] = "native",
	[XDP_MODE_GENERIC] = "generic",
	NULL,
};

const char *const xdp_zero_copy_names[] = {
	[XDP_ZERO_COPY_AUTO] = "auto",
	[XDP_ZERO_COPY_ON] = "on",
	[XDP_ZERO_COPY_OFF] = "off",
	NULL,
};

const char *const xdp_transmit_names[] = {
	[XDP_TRANSMIT_AUTO] = "auto",
	[XDP_TRANSMIT_RING] = "ring",
	[XDP_TRANSMIT_SUPER_FRAMES] = "super-frames",
	NULL,
};

const char *const path_wish_names[] = {
	[PATH_WISH_AUTO] = "auto",
	[PATH_WISH_SOCKET] = "socket",
	[PATH_WISH_XDP] = "xdp",
	NULL,
};

const char *const flow_path_names[] = {
	[FLOW_PATH_SOCKET] = "socket",
	[FLOW_PATH_XDP] = "xdp",
	NULL,
};
