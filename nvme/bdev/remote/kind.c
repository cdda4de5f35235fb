/* SPDX-License-Identifier: BSD-3-Clause */
/* The kind's table: a remote controller's parameters, and what reports say of it. */
#include "nvme/bdev/remote/controller.h"
#include "nvme/host/address.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The parameters that are also keys of a transport string. */
static const char *const address_keys[] = {"trtype",  "adrfam", "traddr",
					   "trsvcid", "subnqn", "hostnqn"};

static bool names_fabric(const json_object *params)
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

/* These are SPDK's rules, so that its files load or fail alike. */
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

static int check_keys(const json_object *params, const struct nvmfx_address *address,
		      struct error *error)
{
	if (json_get(params, "psk") && address->trtype != NVMF_TRTYPE_TCP)
		return error_set(error, -EINVAL, "psk: TLS is only for TCP; leave it out");
	if (json_get(params, "dhchap_ctrlr_key") && !json_get(params, "dhchap_key"))
		return error_set(error, -EINVAL,
				 "dhchap_ctrlr_key needs dhchap_key; give that too");
	if ((json_get(params, "psk") || json_get(params, "dhchap_key")) && !address->hostnqn[0])
		return error_set(error, -EINVAL,
				 "a key belongs to one host; name that with hostnqn");
	return 0;
}

static int read_options(const json_object *params, struct remote_options *options,
			struct error *error)
{
	*options = (struct remote_options){
		.header_digest = json_get_flag(params, "hdgst"),
		.data_digest = json_get_flag(params, "ddgst"),
		.is_isolated = json_get_flag(params, "nvmfx_isolate"),
		.loss_timeout = json_object_get_int(json_get(params, "ctrlr_loss_timeout_sec")),
		.reconnect_delay = json_get_number(params, "reconnect_delay_sec"),
		.io_fail_timeout = json_get_number(params, "fast_io_fail_timeout_sec"),
	};
	if (read_address(params, options, error) || check_keys(params, &options->address, error))
		return error->code;
	if (options->is_isolated && options->address.trtype != NVMF_TRTYPE_RDMA)
		return error_set(error, -EINVAL,
				 "nvmfx_isolate: a TCP target reaches no memory; leave it out");
	if (json_get_flag(params, "nvmfx_keep_identifiers"))
		return error_set(error, -EINVAL,
				 "nvmfx_keep_identifiers: is only for a PCIe drive; leave it out");
	if (!json_get(params, "nvmfx_isolate"))
		options->is_isolated = options->address.trtype == NVMF_TRTYPE_RDMA;
	return check_times(options, error);
}

static int check(struct bdev_options *options, struct error *error)
{
	struct remote_options remote;

	if (read_options(options->params, &remote, error) < 0)
		return error->code;
	snprintf(options->location, sizeof(options->location), "%s at %s port %s",
		 remote.address.subnqn, remote.address.traddr, remote.address.trsvcid);
	return 0;
}

static int attach(struct bdev_set *set, const struct bdev_options *options, struct bdev **bdevs,
		  unsigned capacity, struct error *error)
{
	struct remote_options remote;

	if (read_options(options->params, &remote, error) < 0)
		return error->code;
	for (enum remote_key key = 0; key < REMOTE_KEY_COUNT; key++) {
		snprintf(remote.key_names[key], sizeof(remote.key_names[key]), "%s",
			 json_get_text(options->params, bdev_remote_kind.key_params[key]));
		snprintf(remote.key_files[key], sizeof(remote.key_files[key]), "%s",
			 options->key_files[key] ?: "");
	}
	return remote_open(set, options->name, &remote, bdevs, capacity, error);
}

static void log_ignored(json_object *params)
{
	if (strcasecmp(json_get_text(params, "trtype"), "TCP") != 0)
		bdev_log_ignored_digests(params);
}

static struct remote *remote_of(const struct bdev *bdev)
{
	return remote_namespace_of(bdev)->remote;
}

static json_object *add_address(json_object *object, const struct bdev *bdev)
{
	const struct nvmfx_address *address = &remote_of(bdev)->options.address;

	json_set_text(object, "trtype", address->trtype == NVMF_TRTYPE_TCP ? "TCP" : "RDMA");
	if (address->adrfam)
		json_set_text(object, "adrfam",
			      address->adrfam == NVMF_ADDR_FAMILY_IP4 ? "IPv4" : "IPv6");
	json_set_text(object, "traddr", address->traddr);
	json_set_text(object, "trsvcid", address->trsvcid);
	json_set_text(object, "subnqn", address->subnqn);
	return object;
}

static void describe(const struct bdev *bdev, json_object *params)
{
	const struct remote_options *options = &remote_of(bdev)->options;

	add_address(params, bdev);
	json_set_text(params, "hostnqn", options->address.hostnqn);
	if (options->source_address[0])
		json_set_text(params, "hostaddr", options->source_address);
	for (enum remote_key key = 0; key < REMOTE_KEY_COUNT; key++)
		if (options->key_names[key][0])
			json_set_text(params, bdev_remote_kind.key_params[key],
				      options->key_names[key]);
	json_set_flag(params, "hdgst", options->header_digest);
	json_set_flag(params, "ddgst", options->data_digest);
	if (options->address.trtype == NVMF_TRTYPE_RDMA)
		json_set_flag(params, "nvmfx_isolate", options->is_isolated);
	json_set(params, "ctrlr_loss_timeout_sec", json_object_new_int(options->loss_timeout));
	json_set_number(params, "reconnect_delay_sec", options->reconnect_delay);
	json_set_number(params, "fast_io_fail_timeout_sec", options->io_fail_timeout);
}

static void report_namespace(const struct bdev *bdev, json_object *entry,
			     json_object *driver_specific)
{
	(void)entry;
	bdev_report_namespace(bdev, driver_specific, add_address(json_object_new_object(), bdev),
			      NULL);
}

static void report_controller(const struct bdev *bdev, json_object *path)
{
	static const char *const states[] = {
		[REMOTE_CONNECTED] = "enabled",
		[REMOTE_CONNECTING] = "resetting",
		[REMOTE_BETWEEN_ATTEMPTS] = "reconnect_is_delayed",
		[REMOTE_FAILED] = "failed",
	};
	const struct remote *remote = remote_of(bdev);

	/* gcc 12 reads an atomic that is used as an index with a plain load. */
	json_set_text(path, "state", states[atomic_load(&remote->state)]);
	json_set(path, "trid", add_address(json_object_new_object(), bdev));
	json_set_number(path, "cntlid", remote->controller_id);

	json_object *host = json_set(path, "host", json_object_new_object());

	json_set_text(host, "nqn", remote->options.address.hostnqn);
	json_set_text(host, "addr", remote->options.source_address);
	json_set_text(host, "svcid", "");
	json_set_flag(host, "no_shn_notification", false);
}

static bool is_at(const struct bdev *bdev, const json_object *params)
{
	static const char *const keys[] = {"trtype", "traddr", "trsvcid", "subnqn", "hostaddr"};
	json_object *own = json_object_new_object();
	bool matches = true;

	describe(bdev, own);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *given = json_get_text(params, keys[i]);

		matches &= !*given || strcasecmp(given, json_get_text(own, keys[i])) == 0;
	}
	json_object_put(own);
	return matches;
}

static enum bdev_reach get_reach(const struct bdev *bdev)
{
	const struct remote_namespace *namespace = remote_namespace_of(bdev);

	if (namespace->remote->failure_status || !namespace->is_present ||
	    namespace->is_inaccessible)
		return BDEV_LOST;
	return namespace->remote->is_awaited ? BDEV_AWAITED : BDEV_REACHABLE;
}

/* The target may have lost power between two associations. */
static uint64_t count_resets(const struct bdev *bdev)
{
	return remote_namespace_of(bdev)->remote->association_count;
}

static void prepare_close(struct bdev *bdev)
{
	remote_supervisor_prepare_stop(remote_of(bdev));
}

static const struct bdev_controller_ops controller_ops = {
	.open = attach,
	.open_sibling = remote_open_sibling,
	.log_ignored = log_ignored,
	.may_attach_twice = true,
	.detach_params = bdev_detach_params,
	.is_at = is_at,
	.report = report_controller,
};

const struct bdev_kind bdev_remote_kind = {
	BDEV_CONTROLLER_KIND,
	.controller = &controller_ops,
	.accepts = names_fabric,
	.check = check,
	.describe = describe,
	.submit = remote_queue_submit,
	.prepare_close = prepare_close,
	.close = remote_namespace_close,
	.report = report_namespace,
	.get_reach = get_reach,
	.count_resets = count_resets,
	.upgrade = &remote_upgrade,
	.is_remote = true,
	.key_params = {"psk", "dhchap_key", "dhchap_ctrlr_key"},
};
