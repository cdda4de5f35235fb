/* SPDX-License-Identifier: BSD-3-Clause */
/* The rules of iptables-legacy and the sets of ipset, whose changes the kernel does not announce.
 */
#pragma once

#include <stdint.h>

/* A number that changes when they do. It costs next to nothing on a machine that has none. */
uint32_t xtables_fingerprint(void);
