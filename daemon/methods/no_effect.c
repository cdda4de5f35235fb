/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * SPDK's tuning of parts that nvmfxd lacks. Scripts and saved files make these calls, so they
 * succeed, with any parameters but those whose loss would change data or security.
 */
#include "daemon/methods/methods.h"
#include "nvme/support/rpc_ignored.h"

#include <string.h>

static void accept_call(struct rpc_call *call, void *state)
{
	(void)state;
	if (!call->service->options->is_dry_run)
		rpc_log_ignored_method(call->method->name);
	rpc_succeed_with_true(call);
}

/* Of the kinds of socket only "ssl" makes a difference. */
static void set_default_sockets(struct rpc_call *call, void *state)
{
	call->service->has_ssl_by_default =
		strcasecmp(json_get_text(call->params, "impl_name"), "ssl") == 0;
	if (call->service->has_ssl_by_default)
		rpc_succeed_with_true(call);
	else
		accept_call(call, state);
}

static const struct rpc_param any_params[] = {{RPC_ANY_OTHER}, {0}};

static const struct rpc_param default_socket_params[] = {
	{"impl_name", RPC_IS_TEXT, .required = true},
	{0},
};

#define SHARED_KEY "one TLS key for all sockets (nvmf_subsystem_add_host gives each host its psk)"

/* SPDK saves the options of its ssl sockets even if nothing uses them: only a key tells. */
static const struct rpc_param socket_params[] = {
	{"psk_key", RPC_REFUSED(SHARED_KEY)},
	{"psk_identity", RPC_REFUSED(SHARED_KEY)},
	{RPC_ANY_OTHER},
	{0},
};

#define NO_EFFECT(table)                                                                           \
	accept_call, (table), .bad_params_code = RPC_INVALID_PARAMS, .has_no_effect = true

const struct rpc_method rpc_no_effect_methods[] = {
	{"accel_assign_opc", NO_EFFECT(any_params)},
	{"accel_error_inject_error", NO_EFFECT(any_params)},
	{"accel_set_driver", NO_EFFECT(any_params)},
	{"accel_set_options", NO_EFFECT(any_params)},
	{"ae4dma_scan_accel_module", NO_EFFECT(any_params)},
	{"bdev_iscsi_set_options", NO_EFFECT(any_params)},
	{"bdev_nvme_cuse_register", NO_EFFECT(any_params)},
	{"bdev_nvme_set_hotplug", NO_EFFECT(any_params)},
	{"bdev_nvme_set_multipath_policy", NO_EFFECT(any_params)},
	{"bdev_nvme_set_options", NO_EFFECT(any_params)},
	{"compressdev_scan_accel_module", NO_EFFECT(any_params)},
	{"cuda_scan_accel_module", NO_EFFECT(any_params)},
	{"dpdk_cryptodev_scan_accel_module", NO_EFFECT(any_params)},
	{"dpdk_cryptodev_set_driver", NO_EFFECT(any_params)},
	{"dsa_scan_accel_module", NO_EFFECT(any_params)},
	{"fsdev_set_opts", NO_EFFECT(any_params)},
	{"iaa_scan_accel_module", NO_EFFECT(any_params)},
	{"ioat_scan_accel_module", NO_EFFECT(any_params)},
	{"iobuf_set_options", NO_EFFECT(any_params)},
	{"iscsi_set_options", NO_EFFECT(any_params)},
	{"keyring_linux_set_options", NO_EFFECT(any_params)},
	{"log_clear_flag", NO_EFFECT(any_params)},
	{"log_set_flag", NO_EFFECT(any_params)},
	{"mlx5_scan_accel_module", NO_EFFECT(any_params)},
	{"nvmf_set_crdt", NO_EFFECT(any_params)},
	{"nvmf_set_max_subsystems", NO_EFFECT(any_params)},
	{"scheduler_set_options", NO_EFFECT(any_params)},
	{"sock_impl_set_options", NO_EFFECT(socket_params)},
	{"sock_set_default_impl", set_default_sockets, default_socket_params,
	 .bad_params_code = RPC_INVALID_PARAMS, .has_no_effect = true},
	{"virtio_blk_create_transport", NO_EFFECT(any_params)},
	{0},
};
