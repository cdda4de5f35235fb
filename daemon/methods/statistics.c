/* SPDX-License-Identifier: BSD-3-Clause */
/* bdev_get_iostat and nvmf_get_stats. A tick is a nanosecond. */
#include "nvme/target/core/statistics.h"
#include "daemon/methods/methods.h"
#include "daemon/rpc/bdev.h"
#include "daemon/steer/steering.h"
#include "daemon/transport/rdma/device.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* A name may be repeated, and the control thread answers no Keep Alive while it builds a reply. */
#define MAX_NAMES 4096

static json_object *describe_device(struct target *target, const struct bdev *bdev)
{
	json_object *object = json_object_new_object();
	struct io_totals totals;
	const struct {
		const char *name, *bytes_key;
		const struct io_kind_totals *totals;
	} kinds[] = {
		{"read", "bytes_read", &totals.kinds[IO_READ]},
		{"write", "bytes_written", &totals.kinds[IO_WRITE]},
		{"unmap", "bytes_unmapped", &totals.kinds[IO_DEALLOCATE]},
		{"copy", "bytes_copied", &totals.kinds[IO_COPY]},
	};
	char key[32];

	target_bdev_totals(target, bdev, &totals);
	json_set_text(object, "name", bdev->name);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		json_set_number(object, kinds[i].bytes_key, kinds[i].totals->bytes);
		snprintf(key, sizeof(key), "num_%s_ops", kinds[i].name);
		json_set_number(object, key, kinds[i].totals->commands);
	}
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		snprintf(key, sizeof(key), "%s_latency_ticks", kinds[i].name);
		json_set_number(object, key, kinds[i].totals->total_time);
		snprintf(key, sizeof(key), "max_%s_latency_ticks", kinds[i].name);
		json_set_number(object, key, kinds[i].totals->longest_time);
		snprintf(key, sizeof(key), "min_%s_latency_ticks", kinds[i].name);
		json_set_number(object, key, kinds[i].totals->shortest_time);
	}
	json_set(object, "io_error", json_object_new_object());
	return object;
}

struct iostat_query {
	const char *name;
	json_object *names;
	bool per_channel;
	const char *reset_mode;
};

static int decode_names(const struct rpc_param *param, json_object *value, void *field,
			struct error *error)
{
	bool is_valid = json_object_is_type(value, json_type_array);

	(void)param;
	for (size_t i = 0; i < json_count(value); i++)
		is_valid = is_valid && rpc_plain_string(json_at(value, i));
	if (!is_valid)
		return error_set(error, -EINVAL, "not an array of names");
	*(json_object **)field = value;
	return 0;
}

static const struct rpc_param iostat_params[] = {
	{"name", RPC_TEXT(struct iostat_query, name)},
	{"names", .decode = decode_names, .offset = offsetof(struct iostat_query, names)},
	{"per_channel", RPC_FLAG(struct iostat_query, per_channel)},
	{"reset_mode", RPC_TEXT(struct iostat_query, reset_mode)},
	{0},
};

static int describe_devices(struct rpc_service *service, const struct iostat_query *query,
			    json_object *list, struct error *error)
{
	size_t named = query->name ? 1 : json_count(query->names);
	struct target *target = server_target(service->server);

	for (size_t i = 0; i < named; i++) {
		const char *name = query->name ?: rpc_plain_string(json_at(query->names, i));
		const struct bdev *bdev = rpc_find_bdev(service, name, error);

		if (!bdev)
			return error->code;
		json_append(list, describe_device(target, bdev));
	}
	if (!named) {
		list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(service->server)),
			      in_set)
			json_append(list, describe_device(target, bdev));
	}
	return 0;
}

static int check_iostat_query(const struct iostat_query *query, struct error *error)
{
	if (query->name && query->names)
		return error_set(error, -EINVAL, "give name or names, not both");
	if (json_count(query->names) > MAX_NAMES)
		return error_set(error, -E2BIG, "names: give at most %d, or none for all devices",
				 MAX_NAMES);
	if (query->per_channel)
		return error_set(error, -ENOTSUP,
				 "per_channel is not supported; nvmf_get_stats counts by worker");
	if (query->reset_mode && strcmp(query->reset_mode, "none") != 0)
		return error_set(
			error, -ENOTSUP,
			"reset_mode: the counters also serve SMART and the metrics, so they "
			"never reset; subtract an earlier reading");
	return 0;
}

static void get_iostat(struct rpc_call *call, void *state)
{
	json_object *result = json_object_new_object();
	struct error error;

	json_set_number(result, "tick_rate", SECOND);
	json_set_number(result, "ticks", clock_now());
	if (check_iostat_query(state, &error) < 0 ||
	    describe_devices(call->service, state,
			     json_set(result, "bdevs", json_object_new_array()), &error) < 0) {
		json_object_put(result);
		rpc_fail(call, error.code, "%s", error.text);
		return;
	}
	rpc_succeed(call, result);
}

static json_object *describe_tcp(const struct worker *worker)
{
	json_object *object = json_object_new_object();

	json_set_text(object, "trtype", "TCP");
	json_set_number(object, "buffer_bytes_in_use", buffer_pool_bytes_in_use(&worker->pool));
	return object;
}

static json_object *describe_rdma(const struct rdma_transport *transport, unsigned index)
{
	json_object *object = json_object_new_object(), *devices = json_object_new_array();
	uint64_t buffer_waits = 0;

	list_for_each(struct rdma_device, device, &transport->devices, in_transport) {
		const struct rdma_counters *counters = &device->counters[index];
		json_object *entry = json_append(devices, json_object_new_object());

		json_set_text(entry, "name", rdma_device_name(device));
#define SET(name) json_set_number(entry, #name, counter_read(&counters->name));
		RDMA_COUNTERS(SET)
#undef SET
		buffer_waits += counter_read(&counters->pending_data_buffer);
	}
	json_set_text(object, "trtype", "RDMA");
	json_set_number(object, "pending_data_buffer", buffer_waits);
	json_set_number(object, "buffer_bytes_in_use",
			buffer_pool_bytes_in_use(&transport->workers[index].pool));
	json_set(object, "devices", devices);
	return object;
}

/* SPDK has no poll group just for admin queues, so the control thread's count as worker 0's. */
static json_object *describe_poll_group(struct server *server, unsigned index)
{
	struct flows *flows = &server_steering(server)->flows;
	const struct worker *worker = &flows->workers[index];
	json_object *group = json_object_new_object();
	unsigned admin = 0, io = 0, unassociated = 0;
	char name[32];

	list_for_each(struct flow, flow, &flows->all, in_flows) {
		io += flow_is_live_io(flow) && flow->destination == worker;
		admin += index == 0 && flow_is_live(flow) && !flow->queue->qid;
		unassociated += index == 0 && !flow->is_connected && !flow->has_ended;
	}
	snprintf(name, sizeof(name), RPC_POLL_GROUP_FORMAT, index);
	json_set_text(group, "name", name);
	json_set_number(group, "admin_qpairs", index == 0 ? flows->admin_queues_so_far : 0);
	json_set_number(group, "io_qpairs", flows->io_queues_so_far[index]);
	json_set_number(group, "current_admin_qpairs", admin);
	json_set_number(group, "current_io_qpairs", io);
	json_set_number(group, "current_unassociated_qpairs", unassociated);
	/* SPDK counts commands that wait for a bdev_io. Here each request has its own. */
	json_set_number(group, "pending_bdev_io", 0);
	json_set_number(group, "completed_nvme_io", worker_commands(worker));

	json_object *transports = json_set(group, "transports", json_object_new_array());

	if (server_tcp_options(server))
		json_append(transports, describe_tcp(worker));
	if (server_rdma_transport(server))
		json_append(transports, describe_rdma(server_rdma_transport(server), index));
	return group;
}

static void get_stats(struct rpc_call *call, void *state)
{
	json_object *result = json_object_new_object();

	(void)state;
	json_set_number(result, "tick_rate", SECOND);

	json_object *groups = json_set(result, "poll_groups", json_object_new_array());

	for (unsigned i = 0; i < call->service->options->core_count; i++)
		json_append(groups, describe_poll_group(call->service->server, i));
	rpc_succeed(call, result);
}

static const struct rpc_param stats_params[] = {{"tgt_name", RPC_IGNORED}, {0}};

const struct rpc_method rpc_statistics_methods[] = {
	{"bdev_get_iostat", get_iostat, iostat_params, sizeof(struct iostat_query),
	 .bad_params_code = RPC_INTERNAL_ERROR},
	{"nvmf_get_stats", get_stats, stats_params, .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
