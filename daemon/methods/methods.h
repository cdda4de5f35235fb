/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The daemon's JSON-RPC methods. Each file here and in nvmf/ holds a group, and ends with its
 * table. A method that changes something also needs a row in daemon/state/change_kinds.c.
 */
#pragma once

#include "daemon/rpc/call.h"

/* Makes the methods callable. It comes before any call, and before a configuration is read. */
void methods_register(void);

extern const struct rpc_method rpc_address_methods[];
extern const struct rpc_method rpc_adopt_methods[];
extern const struct rpc_method rpc_auth_methods[];
extern const struct rpc_method rpc_bdev_query_methods[];
extern const struct rpc_method rpc_capture_methods[];
extern const struct rpc_method rpc_config_methods[];
extern const struct rpc_method rpc_connection_methods[];
extern const struct rpc_method rpc_daemon_methods[];
extern const struct rpc_method rpc_drain_methods[];
extern const struct rpc_method rpc_examine_methods[];
extern const struct rpc_method rpc_exports_methods[];
extern const struct rpc_method rpc_feed_methods[];
extern const struct rpc_method rpc_framework_methods[];
extern const struct rpc_method rpc_histogram_methods[];
extern const struct rpc_method rpc_log_methods[];
extern const struct rpc_method rpc_namespace_methods[];
extern const struct rpc_method rpc_no_effect_methods[];
extern const struct rpc_method rpc_slow_log_methods[];
extern const struct rpc_method rpc_statistics_methods[];
extern const struct rpc_method rpc_steering_methods[];
extern const struct rpc_method rpc_subsystem_methods[];
extern const struct rpc_method rpc_trace_methods[];
extern const struct rpc_method rpc_transaction_methods[];
extern const struct rpc_method rpc_transport_methods[];
extern const struct rpc_method rpc_volume_methods[];
extern const struct rpc_method rpc_volume_query_methods[];
extern const struct rpc_method rpc_volume_store_methods[];
extern const struct rpc_method rpc_volume_transfer_methods[];

/* These two tables are filled from the bdev kinds, by the functions below. */
extern struct rpc_method rpc_bdev_create_methods[], rpc_bdev_change_methods[];
void rpc_bdev_create_methods_fill(void);
void rpc_bdev_change_methods_fill(void);

/* Appends `method` to a table that has room, unless its name is NULL or is there already. */
void methods_append(struct rpc_method *table, const struct rpc_method *method);
