/* SPDX-License-Identifier: BSD-3-Clause */
/* Polls iptables-legacy and ipset, whose changes the kernel does not announce. */
#pragma once

#include <stdint.h>

/* A hash of the rules and sets. It costs almost nothing on a machine that has none. */
uint32_t xtables_fingerprint(void);
