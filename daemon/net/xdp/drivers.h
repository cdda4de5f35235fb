/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Why a device cannot have the best mode, and the command that would fix it, for both `start` and
 * `check`. Drivers give no reason for a refusal, and some accept a mode that they then get wrong,
 * so this knowledge comes from their source. The manual's page on NICs has the table.
 */
#pragma once

#include "daemon/net/xdp/device.h"
#include "daemon/net/xdp/modes.h"

#define XDP_SMALL_FRAME 2048
#define XDP_LARGE_FRAME 4096

/* The largest MTU whose packets fit one AF_XDP frame of `frame_size` bytes. */
unsigned xdp_frame_mtu(uint32_t frame_size);

void xdp_shortfall_set(struct xdp_shortfall *shortfall, const char *format, ...) PRINTF_LIKE(2);

/* Each returns whether there is an obstacle, and if so describes it. */

/* No flow can be lifted on the device, in any mode. */
bool xdp_find_device_obstacle(const struct xdp_device *device, struct xdp_shortfall *shortfall);

/* The driver is expected to refuse native XDP. Without `device->has_features`, this is a guess. */
bool xdp_find_native_obstacle(const struct xdp_device *device, struct xdp_shortfall *shortfall);

/* The driver must not be asked for this mode, because it might accept and then misbehave. */
bool xdp_find_native_hazard(const struct xdp_device *device, struct xdp_shortfall *shortfall);
bool xdp_find_zero_copy_hazard(const struct xdp_device *device, struct xdp_shortfall *shortfall);

/* `result` is the negative errno of the refusal. */
void xdp_explain_native_refusal(const struct xdp_device *device, int result,
				struct xdp_shortfall *shortfall);
void xdp_explain_zero_copy_refusal(const struct xdp_device *device, int result,
				   struct xdp_shortfall *shortfall);

/*
 * Generic XDP turns receive coalescing off for good, so only devices without it fall back to that.
 */
bool xdp_may_fall_back_to_generic(const struct xdp_device *device);

/*
 * Native XDP on a veth turns its peer's segmentation offload off, and slows all that the peer
 * sends. Generic XDP gets those large packets whole, which takes multi-buffer.
 */
bool xdp_prefers_generic(const struct xdp_device *device, bool kernel_has_multi_buffer);

/* Whether a packet may span several frames in zero-copy mode. */
bool xdp_zero_copy_needs_multi_buffer(const struct xdp_device *device);

/* Whether the program must be attached before zero-copy sockets are bound. */
bool xdp_driver_attaches_first(const struct xdp_device *device);

/* Whether the transmit ring may lose frames in zero-copy mode, though receiving works. */
bool xdp_zero_copy_ring_is_unreliable(const struct xdp_device *device);

/* How many of the first queues can send in zero-copy mode. Ask before the program is attached. */
unsigned xdp_zero_copy_queue_count(const struct xdp_device *device);
