/* SPDX-License-Identifier: BSD-3-Clause */
/* One association with a remote controller, and the watch on its namespaces. All of it blocks. */
#include "nvme/bdev/remote/controller.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <nvme/ioctl.h>
#include <stdlib.h>

#define MAX_SIZE_SHIFT 30
#define ANA_CHECK_INTERVAL (500 * MILLISECOND)
#define ANA_STATE_MASK 0xf
#define VERSION_WITH_COMMAND_LIMITS 0x10400

static int read_limits(struct remote *remote, struct error *error)
{
	struct nvmfx_controller *controller = remote->controller;
	const struct nvme_id_ctrl *identity = &remote->identity;
	struct nvme_id_ctrl_nvm limits = {0};

	if (nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_CTRL, 0, &remote->identity,
				      error))
		return error->code;
	if (identity->ver >= VERSION_WITH_COMMAND_LIMITS &&
	    nvmfx_controller_identify(controller, NVME_IDENTIFY_CNS_CSI_CTRL, 0, &limits, error)) {
		if (error->code != -EREMOTEIO)
			return error->code;
		limits = (struct nvme_id_ctrl_nvm){0};
	}

	unsigned shift = MIN(12 + controller->min_page_order + limits.wzsl, MAX_SIZE_SHIFT);

	/* If Write Zeroes has no limit of its own, MDTS is the safe choice. */
	remote->max_write_zeroes = limits.wzsl ? 1U << shift : controller->max_transfer_length;
	if (!(identity->oncs & NVME_CTRL_ONCS_WRITE_ZEROES))
		remote->max_write_zeroes = 0;
	remote->max_deallocate = MIN(limits.dmrsl ?: UINT32_MAX, limits.dmsl ?: UINT32_MAX);
	return 0;
}

static void request_event(struct remote *remote)
{
	static const struct nvme_sqe command = {.opcode = nvme_admin_async_event};

	remote->event_request = (struct nvmfx_io){.command = &command};
	remote->awaits_event = true;
	nvmfx_queue_submit(remote->controller->admin, &remote->event_request);
	nvmfx_queue_flush(remote->controller->admin);
}

static int ask_for_notices(struct remote *remote, struct error *error)
{
	const struct nvme_sqe command = {
		.opcode = nvme_admin_set_features,
		.cdw10 = NVME_FEAT_FID_ASYNC_EVENT,
		.cdw11 = NVME_CTRL_OAES_NA,
	};
	struct nvmfx_io io = {.command = &command};

	remote->awaits_event = false;
	if (!(remote->identity.oaes & NVME_CTRL_OAES_NA))
		return 0;
	if (host_controller_execute(remote->controller, "Set Features (Events)", &io, error))
		return error->code;
	request_event(remote);
	return 0;
}

static struct nvmfx_options host_options(const struct remote *remote)
{
	return (struct nvmfx_options){
		.header_digest = remote->options.header_digest,
		.data_digest = remote->options.data_digest,
		.io_queues = remote->set->thread_count,
		.keep_alive_ms = REMOTE_KEEP_ALIVE_MS,
		.timeout_ms = REMOTE_TIMEOUT_MS,
	};
}

static struct host_extras host_extras(struct remote *remote)
{
	return (struct host_extras){remote->options.source_address, &remote->wait_hook,
				    remote->keys};
}

static const char *key_file(const struct remote *remote, enum remote_key key)
{
	return remote->options.key_files[key][0] ? remote->options.key_files[key] : NULL;
}

/* Between associations, so that a key is replaced in its file. Without the file, the old one
 * serves. */
static int read_keys(struct remote *remote, struct error *error)
{
	const struct nvmfx_key_files files = {
		.psk = key_file(remote, REMOTE_PSK),
		.dhchap_key = key_file(remote, REMOTE_DHCHAP_KEY),
		.dhchap_ctrlr_key = key_file(remote, REMOTE_DHCHAP_CTRLR_KEY),
	};
	struct nvmfx_keys *keys = nvmfx_keys_read(&files, error);

	if (keys) {
		nvmfx_keys_free(remote->keys);
		remote->keys = keys;
	}
	return remote->keys ? 0 : error->code;
}

int remote_find_old_controller(struct remote *remote, struct error *error)
{
	if (read_keys(remote, error))
		return error->code;

	const struct nvmfx_options options = host_options(remote);
	const struct host_extras extras = host_extras(remote);

	return host_fabrics_find_controller(&remote->options.address, &options, &extras,
					    remote->controller_id, error);
}

int remote_connect(struct remote *remote, struct error *error)
{
	if (read_keys(remote, error))
		return error->code;

	const struct nvmfx_options options = host_options(remote);
	const struct host_extras extras = host_extras(remote);

	remote->controller =
		host_controller_open(&remote->options.address, &options, &extras, error);
	if (!remote->controller)
		return error->code;
	remote->controller_id = remote->controller->id;
	if (host_fabrics_read_keep_alive(remote->controller, error))
		return error->code;
	return read_limits(remote, error) ?: ask_for_notices(remote, error);
}

/* The supervisor registers all RDMA memory now, so that no worker ever waits for that. */
static int expose_memory(const struct remote *remote, struct nvmfx_queue *pair, struct error *error)
{
	const struct host_transport *transport = pair->transport;
	void *data = remote->bounce_buffers ?: remote->set->dma_base;
	size_t size = remote->bounce_buffers ? remote->bounce_size : remote->set->dma_size;

	if (!transport->expose)
		return 0;
	if (transport->expose(pair, data, size, NVME_DIRECTION_TO_HOST, error) ||
	    transport->expose(pair, data, size, NVME_DIRECTION_TO_CONTROLLER, error))
		return error->code;
	return transport->expose(pair, remote->payloads, remote->payloads_size,
				 NVME_DIRECTION_TO_CONTROLLER, error);
}

int remote_open_pairs(struct remote *remote, struct error *error)
{
	if (remote->controller->io_queues_granted < remote->set->thread_count)
		return error_set(error, -ENOSPC,
				 "the controller allows %u I/O queues, and each of the %u workers "
				 "needs one; allow more there, or use fewer --cores",
				 remote->controller->io_queues_granted, remote->set->thread_count);
	for (unsigned i = 0; i < remote->set->thread_count; i++) {
		struct nvmfx_queue *pair =
			nvmfx_queue_open(remote->controller, REMOTE_DEPTH, error);

		remote->queues[i].pair = pair;
		if (!pair || expose_memory(remote, pair, error) ||
		    nvmfx_controller_poll(remote->controller, error))
			return error->code;
	}
	return 0;
}

static int check_namespace(struct remote *remote, struct remote_namespace *namespace,
			   struct error *error)
{
	struct host_known_namespace *original = &namespace->original, now;
	const char *change;

	if (!host_namespace_describe(remote->controller, original->ns.id, &now, error))
		change = host_namespace_change(original, &now);
	else if (remote->controller->admin->failure.code)
		return error->code;
	else
		change = "is gone";
	if (change && namespace->is_present)
		log_error("%s: namespace %u %s; bdev %s is of no use until the original is back",
			  remote->label, original->ns.id, change, namespace->bdev.name);
	if (!change && !namespace->is_present)
		log_info("%s: namespace %u is back", remote->label, original->ns.id);
	namespace->is_present = !change;
	bdev_report_reach(&namespace->bdev);
	return nvmfx_controller_poll(remote->controller, error);
}

int remote_check_namespaces(struct remote *remote, struct error *error)
{
	int count = 0;

	for (unsigned i = 0; i < remote->namespace_count; i++) {
		if (remote_namespace_is_vacant(&remote->namespaces[i]))
			continue;
		if (check_namespace(remote, &remote->namespaces[i], error))
			return error->code;
		count += remote->namespaces[i].is_present;
	}
	return count;
}

/* Reading the log is what lets the controller send the next notice. */
static int handle_notice(struct remote *remote, struct error *error)
{
	if (host_namespaces_read_changes(remote->controller, error))
		return error->code;
	request_event(remote);

	int count = remote_check_namespaces(remote, error);

	return MIN(count, 0);
}

/* Groups only, of which a subsystem may have as many as NANAGRPID. The caller frees it. */
static struct nvme_ana_log *read_ana_groups(struct remote *remote, uint32_t *count,
					    struct error *error)
{
	uint32_t room = (remote_max_command_length(remote) - sizeof(struct nvme_ana_log)) /
			sizeof(struct nvme_ana_group_desc);
	uint32_t most = MIN(remote->identity.nanagrpid, room);
	uint32_t size = sizeof(struct nvme_ana_log) + most * sizeof(struct nvme_ana_group_desc);
	uint32_t last_dword = size / sizeof(uint32_t) - 1;
	const struct nvme_sqe command = {
		.opcode = nvme_admin_get_log_page,
		.cdw10 =
			last_dword << 16 | NVME_LOG_ANA_LSP_RGO_GROUPS_ONLY << 8 | NVME_LOG_LID_ANA,
		.cdw11 = last_dword >> 16,
	};
	struct nvme_ana_log *log = calloc(1, size);
	struct nvmfx_io io = {.command = &command, .buffer = log, .length = size};

	if (log && !host_controller_execute(remote->controller, "Get Log Page (ANA)", &io, error)) {
		*count = MIN(log->ngrps, most);
		return log;
	}
	free(log);
	return NULL;
}

/* In doubt it is false, so that I/O tries the namespace again. */
static bool is_still_inaccessible(struct remote *remote, uint32_t nsid, struct error *error)
{
	struct nvme_id_ns identity;
	uint32_t count = 0;
	uint8_t state = 0;

	if (nvmfx_controller_identify(remote->controller, NVME_IDENTIFY_CNS_NS, nsid, &identity,
				      error))
		return false;

	struct nvme_ana_log *log = read_ana_groups(remote, &count, error);

	for (uint32_t i = 0; i < count; i++) {
		if (log->descs[i].grpid == identity.anagrpid)
			state = log->descs[i].state & ANA_STATE_MASK;
	}
	free(log);
	return state == NVME_ANA_STATE_INACCESSIBLE || state == NVME_ANA_STATE_PERSISTENT_LOSS;
}

/* Our hosts may have failed over, and then no I/O would show that such a namespace is back. */
static int check_ana_states(struct remote *remote, struct error *error)
{
	if (clock_now() < remote->next_ana_check)
		return 0;
	for (unsigned i = 0; i < remote->namespace_count; i++) {
		struct remote_namespace *namespace = &remote->namespaces[i];

		if (!namespace->is_inaccessible || namespace->is_closed)
			continue;
		namespace->is_inaccessible =
			is_still_inaccessible(remote, namespace->original.ns.id, error);
		bdev_report_reach(&namespace->bdev);
		if (nvmfx_controller_poll(remote->controller, error))
			return error->code;
	}
	remote->next_ana_check = clock_now() + ANA_CHECK_INTERVAL;
	return 0;
}

int remote_serve_admin_queue(struct remote *remote, struct error *error)
{
	if (nvmfx_controller_poll(remote->controller, error) || check_ana_states(remote, error))
		return error->code;
	while (remote->awaits_event && host_io_is_finished(&remote->event_request)) {
		list_remove(&remote->event_request.link);
		remote->awaits_event = false;
		if (remote->event_request.status == NVME_SC_SUCCESS && handle_notice(remote, error))
			return error->code;
	}
	return 0;
}

/* A shutdown should do this too, but Linux's target flushes nothing for one. */
void remote_flush_for_closing(struct remote *remote)
{
	for (unsigned i = 0; i < remote->namespace_count; i++) {
		struct remote_namespace *namespace = &remote->namespaces[i];
		const struct nvme_sqe command = {.opcode = nvme_cmd_flush,
						 .nsid = namespace->original.ns.id};
		struct nvmfx_io io = {.command = &command};

		if (namespace->is_present && unflushed_writes_exist(&namespace->unflushed) &&
		    !host_queue_execute(remote->queues[0].pair, "Flush", &io, &remote->last_flush))
		namespace->unflushed.flushed = namespace->unflushed.epoch;
	}
}

void remote_close_pairs(struct remote *remote)
{
	for (unsigned i = 0; i < remote->set->thread_count; i++) {
		if (remote->queues[i].pair)
			nvmfx_queue_close(remote->queues[i].pair);
		remote->queues[i].pair = NULL;
	}
}

/* The shutdown, if it still gets through, has the controller write out its cache. */
void remote_disconnect(struct remote *remote)
{
	struct error error;

	remote_close_pairs(remote);
	if (remote->controller && nvmfx_controller_close(remote->controller, &error) &&
	    remote->state == REMOTE_CONNECTED)
		log_warning("%s: %s", remote->label, error.text);
	remote->controller = NULL;
}
