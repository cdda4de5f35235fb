/* SPDX-License-Identifier: BSD-3-Clause */
/* What Linux has added since the 6.1 headers of Debian 12. Each is probed before it is used. */
#pragma once

#include <linux/if_xdp.h>

#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#endif
#ifndef XDP_PKT_CONTD
#define XDP_PKT_CONTD (1 << 0)
#endif
