/* SPDX-License-Identifier: BSD-3-Clause */
/* Which VRF an interface is in. */
#pragma once

#include <net/if.h>

/*
 * Returns the name of the VRF that a socket must be bound to, to use the interface's addresses. It
 * is empty if there is none, or if `ip vrf exec` binds our sockets to it already.
 */
const char *vrf_needed_for(unsigned ifindex, char name[IF_NAMESIZE]);
