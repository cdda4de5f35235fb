/* SPDX-License-Identifier: BSD-3-Clause */
/* Polls the legacy tables, ipset and br_netfilter's settings, whose changes are not announced. */
#pragma once

#include <stdint.h>

/* A hash of the rules and sets. It costs almost nothing on a machine that has none. */
uint32_t xtables_fingerprint(void);
