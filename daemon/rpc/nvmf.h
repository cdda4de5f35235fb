/* SPDX-License-Identifier: BSD-3-Clause */
/* What the nvmf_* methods share. */
#pragma once

#include "daemon/rpc/call.h"

/* SPDK can run several targets. Here there is only the one that it makes by default. */
rpc_decode_t rpc_decode_target_name;
#define RPC_TARGET_NAME .decode = rpc_decode_target_name

/* Fails with RPC_INVALID_PARAMS unless `trtype` is TCP, in any case. */
int rpc_check_transport_type(const char *trtype, struct error *error);
