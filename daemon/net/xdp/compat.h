/* SPDX-License-Identifier: BSD-3-Clause */
/* What Linux has added since the 6.1 headers of Debian 12. Each is probed before it is used. */
#pragma once

#include <linux/if_xdp.h>
#include <stdint.h>

#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#endif
#ifndef XDP_PKT_CONTD
#define XDP_PKT_CONTD (1 << 0)
#endif
#ifndef XDP_TX_METADATA
#define XDP_TX_METADATA (1 << 1)
#define XDP_TXMD_FLAGS_CHECKSUM (1 << 1)
#endif
#ifndef XDP_UMEM_TX_METADATA_LEN
#define XDP_UMEM_TX_METADATA_LEN (1 << 2)
#endif

/* struct xdp_umem_reg. Its last field used to be padding. */
struct xsk_umem_registration {
	uint64_t address, size;
	uint32_t frame_size, headroom, flags, metadata_size;
};

/* The start of struct xsk_tx_metadata. */
struct xsk_checksum_request {
	uint64_t flags;
	uint16_t start, offset;
	uint32_t reserved;
};
