/* SPDX-License-Identifier: BSD-3-Clause */
/* The methods that change a mirror. It is made and deleted by those of every bdev kind. */
#pragma once

#include "daemon/rpc/call.h"

extern const struct rpc_method rpc_mirror_methods[];
