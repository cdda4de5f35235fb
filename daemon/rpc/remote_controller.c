/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/remote_controller.h"

#include "nvme/host/address.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The parameters that are also keys of a transport string. */
static const char *const address_keys[] = {"trtype",  "adrfam", "traddr",
					   "trsvcid", "subnqn", "hostnqn"};

int rpc_decode_timeout(const struct rpc_param *param, json_object *value, void *field,
		       struct error *error)
{
	int64_t seconds = json_object_get_int64(value);

	(void)param;
	if (!json_object_is_type(value, json_type_int) || seconds < REMOTE_RETRY_FOR_EVER ||
	    seconds > INT32_MAX)
		return error_set(error, -EINVAL, "must be a whole number from -1 to %d", INT32_MAX);
	*(int32_t *)field = seconds;
	return 0;
}

bool rpc_names_remote(const json_object *params)
{
	const char *trtype = json_get_text(params, "trtype");

	return strcasecmp(trtype, "TCP") == 0 || strcasecmp(trtype, "RDMA") == 0;
}

static int read_address(const json_object *params, struct remote_options *options,
			struct error *error)
{
	const char *source = json_get_text(params, "hostaddr");
	const char *source_port = json_get_text(params, "hostsvcid");

	options->address = (struct nvmfx_address){.trsvcid = HOST_DEFAULT_PORT};
	for (size_t i = 0; i < ARRAY_SIZE(address_keys); i++) {
		const char *value = json_get_text(params, address_keys[i]);

		if (*value && host_address_set(&options->address, address_keys[i], value, error))
			return error->code;
	}
	if (!options->address.subnqn[0] ||
	    strcmp(options->address.subnqn, NVME_DISC_SUBSYS_NAME) == 0)
		return error_set(
			error, -EINVAL,
			"subnqn: name the subsystem to attach; `nvmfxperf discover` lists them");
	if (strlen(source) >= sizeof(options->source_address))
		return error_set(error, -EINVAL, "hostaddr is too long; give an IP address");
	if (*source_port && strcmp(source_port, "0") != 0)
		return error_set(error, -EINVAL,
				 "hostsvcid: each queue needs a port of its own; leave it out");
	snprintf(options->source_address, sizeof(options->source_address), "%s", source);
	return 0;
}

/* SPDK's rules. */
static int check_times(const struct remote_options *options, struct error *error)
{
	uint32_t longest = options->loss_timeout > 0 ? (uint32_t)options->loss_timeout : UINT32_MAX;

	if (!options->loss_timeout && (options->reconnect_delay || options->io_fail_timeout))
		return error_set(error, -EINVAL,
				 "reconnect_delay_sec and fast_io_fail_timeout_sec need "
				 "ctrlr_loss_timeout_sec; give that too, as -1 for no limit");
	if (options->loss_timeout &&
	    (!options->reconnect_delay || options->reconnect_delay > longest))
		return error_set(
			error, -EINVAL,
			"reconnect_delay_sec: give at least 1, and at most ctrlr_loss_timeout_sec");
	if (options->io_fail_timeout && (options->io_fail_timeout < options->reconnect_delay ||
					 options->io_fail_timeout > longest))
		return error_set(error, -EINVAL,
				 "fast_io_fail_timeout_sec: give 0, or a time from "
				 "reconnect_delay_sec to ctrlr_loss_timeout_sec");
	return 0;
}

int rpc_read_remote(const json_object *params, struct remote_options *options, struct error *error)
{
	*options = (struct remote_options){
		.header_digest = json_get_flag(params, "hdgst"),
		.data_digest = json_get_flag(params, "ddgst"),
		.is_isolated = json_get_flag(params, "nvmfx_isolate"),
		.loss_timeout = json_object_get_int(json_get(params, "ctrlr_loss_timeout_sec")),
		.reconnect_delay = json_get_number(params, "reconnect_delay_sec"),
		.io_fail_timeout = json_get_number(params, "fast_io_fail_timeout_sec"),
	};
	if (read_address(params, options, error))
		return error->code;
	if (options->is_isolated && options->address.trtype != NVMF_TRTYPE_RDMA)
		return error_set(error, -EINVAL,
				 "nvmfx_isolate: a TCP target reaches no memory; leave it out");
	if (!json_get(params, "nvmfx_isolate"))
		options->is_isolated = options->address.trtype == NVMF_TRTYPE_RDMA;
	return check_times(options, error);
}

void rpc_describe_remote_address(const struct bdev *bdev, json_object *object)
{
	const struct nvmfx_address *address = &bdev_remote_status(bdev).options->address;

	json_set_text(object, "trtype", address->trtype == NVMF_TRTYPE_TCP ? "TCP" : "RDMA");
	if (address->adrfam)
		json_set_text(object, "adrfam",
			      address->adrfam == NVMF_ADDR_FAMILY_IP4 ? "IPv4" : "IPv6");
	json_set_text(object, "traddr", address->traddr);
	json_set_text(object, "trsvcid", address->trsvcid);
	json_set_text(object, "subnqn", address->subnqn);
}

void rpc_describe_remote_path(const struct bdev *bdev, json_object *object)
{
	static const char *const states[] = {
		[REMOTE_CONNECTED] = "enabled",
		[REMOTE_CONNECTING] = "resetting",
		[REMOTE_BETWEEN_ATTEMPTS] = "reconnect_is_delayed",
		[REMOTE_FAILED] = "failed",
	};
	const struct remote_status status = bdev_remote_status(bdev);

	if (!bdev->is_leaving)
		json_set_text(object, "state", states[status.state]);
	json_set_number(object, "cntlid", status.controller_id);

	json_object *host = json_set(object, "host", json_object_new_object());

	json_set_text(host, "nqn", status.options->address.hostnqn);
	json_set_text(host, "addr", status.options->source_address);
	json_set_text(host, "svcid", "");
	json_set_flag(host, "no_shn_notification", false);
}

void rpc_describe_remote_params(const struct bdev *bdev, json_object *object)
{
	const struct remote_options *options = bdev_remote_status(bdev).options;

	rpc_describe_remote_address(bdev, object);
	json_set_text(object, "hostnqn", options->address.hostnqn);
	if (options->source_address[0])
		json_set_text(object, "hostaddr", options->source_address);
	json_set_flag(object, "hdgst", options->header_digest);
	json_set_flag(object, "ddgst", options->data_digest);
	if (options->address.trtype == NVMF_TRTYPE_RDMA)
		json_set_flag(object, "nvmfx_isolate", options->is_isolated);
	json_set(object, "ctrlr_loss_timeout_sec", json_object_new_int(options->loss_timeout));
	json_set_number(object, "reconnect_delay_sec", options->reconnect_delay);
	json_set_number(object, "fast_io_fail_timeout_sec", options->io_fail_timeout);
}

bool rpc_remote_matches(const struct bdev *bdev, const json_object *params)
{
	static const char *const keys[] = {"trtype", "traddr", "trsvcid", "subnqn", "hostaddr"};
	json_object *own = json_object_new_object();
	bool matches = true;

	rpc_describe_remote_params(bdev, own);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *given = json_get_text(params, keys[i]);

		matches &= !*given || strcasecmp(given, json_get_text(own, keys[i])) == 0;
	}
	json_object_put(own);
	return matches;
}
