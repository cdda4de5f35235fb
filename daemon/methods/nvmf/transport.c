/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for transports. */
#include "daemon/transport/rdma/transport.h"
#include "daemon/methods/methods.h"
#include "daemon/methods/nvmf/nvmf.h"
#include "nvme/support/rpc_ignored.h"

#include <errno.h>
#include <string.h>

struct transport {
	const char *trtype;
	struct nvme_tcp_options options; /* whose limits serve for RDMA too */
	struct rdma_options rdma;
	uint32_t max_queues; /* with the admin queue, as SPDK counted before 20.07 */
};

static const struct rpc_param create_params[] = {
	{"trtype", RPC_TEXT(struct transport, trtype), .required = true},
	{"tgt_name", RPC_TARGET_NAME},
	{"max_queue_depth", RPC_NUMBER(struct transport, options.limits.max_queue_depth)},
	{"max_aq_depth", RPC_NUMBER(struct transport, options.limits.max_admin_queue_depth)},
	{"max_io_qpairs_per_ctrlr", RPC_NUMBER(struct transport, options.limits.max_io_queues)},
	{"max_qpairs_per_ctrlr", RPC_NUMBER(struct transport, max_queues), .minimum = 2},
	{"in_capsule_data_size", RPC_NUMBER(struct transport, options.limits.in_capsule_data_size)},
	{"max_io_size", RPC_NUMBER(struct transport, options.limits.max_io_size)},
	{"c2h_success", RPC_FLAG(struct transport, options.c2h_success)},
	{"sock_priority", RPC_NUMBER(struct transport, options.socket_priority)},
	{"nvmfx_dscp", RPC_NUMBER(struct transport, options.dscp)},
	{"abort_timeout_sec", RPC_NUMBER(struct transport, options.limits.abort_timeout_sec)},
	{"min_kato", RPC_NUMBER(struct transport, options.limits.min_keep_alive_ms)},
	{"max_srq_depth", RPC_NUMBER(struct transport, rdma.max_srq_depth)},
	{"no_srq", RPC_FLAG(struct transport, rdma.no_srq)},
	{"nvmfx_trust_iwarp_hosts", RPC_FLAG(struct transport, rdma.trusts_iwarp_hosts)},
	{"dif_insert_or_strip", RPC_REFUSED("protection information (DIF)")},
	{"masked_oncs", RPC_REFUSED("hiding commands from hosts")},
	{"masked_fuses", RPC_REFUSED("hiding commands from hosts")},
	{"acceptor_backlog", RPC_FIXED(RDMA_LISTEN_BACKLOG)},
	{"acceptor_poll_rate", RPC_IGNORED},
	{"ack_timeout", RPC_FIXED(0)},
	{"buf_cache_size", RPC_IGNORED},
	{"control_msg_num", RPC_IGNORED},
	{"data_wr_pool_size", RPC_FIXED(0)},
	{"disable_adaptive_irq", RPC_IGNORED},
	{"disable_command_passthru", RPC_FIXED(true)},
	{"disable_mappable_bar0", RPC_IGNORED},
	{"disable_shadow_doorbells", RPC_IGNORED},
	{"io_unit_size", RPC_IGNORED},
	{"iobuf_large_cache_size", RPC_FIXED(0)},
	{"iobuf_small_cache_size", RPC_FIXED(0)},
	{"kas", RPC_FIXED(KEEP_ALIVE_GRANULARITY_MS / 100)},
	{"no_wr_batching", RPC_FIXED(false)},
	{"num_cqe", RPC_IGNORED},
	{"num_shared_buffers", RPC_IGNORED},
	{"zcopy", RPC_FIXED(false)},
	{0},
};

static void set_transport_defaults(void *state)
{
	((struct transport *)state)->options = nvme_tcp_default_options;
	((struct transport *)state)->rdma = rdma_default_options;
}

/* The method takes the options of both transports. Those of the other one have no effect. */
static void log_foreign_options(const struct rpc_call *call, int type)
{
	static const struct rpc_param of_tcp[] = {{"c2h_success", RPC_IGNORED},
						  {"sock_priority", RPC_IGNORED},
						  {"nvmfx_dscp", RPC_IGNORED},
						  {0}};
	static const struct rpc_param of_rdma[] = {{"max_srq_depth", RPC_IGNORED},
						   {"no_srq", RPC_IGNORED},
						   {"nvmfx_trust_iwarp_hosts", RPC_IGNORED},
						   {0}};

	if (type == NVMF_TRTYPE_TCP)
		rpc_params_log_ignored("the TCP transport", of_rdma, call->params);
	else
		rpc_params_log_ignored("the RDMA transport", of_tcp, call->params);
}

static int create(struct rpc_call *call, const struct transport *transport, int type,
		  struct error *error)
{
	struct rdma_options rdma = transport->rdma;

	if (!call->service->options->is_dry_run)
		log_foreign_options(call, type);
	if (type == NVMF_TRTYPE_TCP)
		return server_create_tcp_transport(call->service->server, &transport->options,
						   error);
	rdma.limits = transport->options.limits;
	rdma.limits.max_keyed_descriptors = rdma_default_options.limits.max_keyed_descriptors;
	if (!json_get(call->params, "in_capsule_data_size"))
		rdma.limits.in_capsule_data_size = rdma_default_options.limits.in_capsule_data_size;
	return server_create_rdma_transport(call->service->server, &rdma, error);
}

static void create_transport(struct rpc_call *call, void *state)
{
	struct transport *transport = state;
	struct error error;
	int type = rpc_parse_transport_type(transport->trtype, &error);

	if (transport->max_queues)
		transport->options.limits.max_io_queues = transport->max_queues - 1;
	if (type < 0)
		rpc_fail(call, error.code, "%s", error.text);
	else if (transport->max_queues && json_get(call->params, "max_io_qpairs_per_ctrlr"))
		rpc_fail(call, RPC_INVALID_PARAMS,
			 "max_qpairs_per_ctrlr is the older form of max_io_qpairs_per_ctrlr; leave "
			 "one of them out");
	else if (create(call, transport, type, &error) == 0)
		rpc_succeed_with_true(call);
	else if (error.code == -EEXIST)
		rpc_fail(call, RPC_INTERNAL_ERROR,
			 "Transport type '%s' already exists; use it, or start with --empty to "
			 "choose its options",
			 transport->trtype);
	else
		rpc_fail(call, RPC_INTERNAL_ERROR, "%s", error.text);
}

static const struct rpc_param get_params[] = {
	{"trtype", RPC_TEXT(struct transport, trtype)},
	{"tgt_name", RPC_TARGET_NAME},
	{0},
};

static json_object *describe(const char *trtype, const struct target_limits *limits)
{
	json_object *object = json_object_new_object();

	json_set_text(object, "trtype", trtype);
	json_set_number(object, "max_queue_depth", limits->max_queue_depth);
	json_set_number(object, "max_io_qpairs_per_ctrlr", limits->max_io_queues);
	json_set_number(object, "in_capsule_data_size", limits->in_capsule_data_size);
	json_set_number(object, "max_io_size", limits->max_io_size);
	json_set_number(object, "max_aq_depth", limits->max_admin_queue_depth);
	json_set_flag(object, "dif_insert_or_strip", false);
	json_set_flag(object, "zcopy", false);
	json_set_number(object, "abort_timeout_sec", limits->abort_timeout_sec);
	json_set_number(object, "min_kato",
			MAX(limits->min_keep_alive_ms, KEEP_ALIVE_GRANULARITY_MS));
	/* SPDK's options that cannot be set here, with the values that describe what we do. */
	json_set_number(object, "iobuf_small_cache_size", 0);
	json_set_number(object, "iobuf_large_cache_size", 0);
	json_set_number(object, "ack_timeout", 0);
	json_set_number(object, "data_wr_pool_size", 0);
	json_set_flag(object, "disable_command_passthru", true);
	json_set_number(object, "kas", KEEP_ALIVE_GRANULARITY_MS / 100);
	return object;
}

static void get_transports(struct rpc_call *call, void *state)
{
	const struct nvme_tcp_options *tcp = server_tcp_options(call->service->server);
	const struct rdma_transport *rdma = server_rdma_transport(call->service->server);
	const char *trtype = ((struct transport *)state)->trtype;
	json_object *transports = json_object_new_array();

	if (tcp && (!trtype || strcasecmp(trtype, "TCP") == 0)) {
		json_object *object = json_append(transports, describe("TCP", &tcp->limits));

		json_set_flag(object, "c2h_success", tcp->c2h_success);
		json_set_number(object, "sock_priority", tcp->socket_priority);
		if (tcp->dscp != DSCP_OF_HOST)
			json_set_number(object, "nvmfx_dscp", tcp->dscp);
	}
	if (rdma && (!trtype || strcasecmp(trtype, "RDMA") == 0)) {
		json_object *object =
			json_append(transports, describe("RDMA", &rdma->options.limits));

		json_set_number(object, "max_srq_depth", rdma->options.max_srq_depth);
		json_set_flag(object, "no_srq", rdma->options.no_srq);
		json_set_number(object, "acceptor_backlog", RDMA_LISTEN_BACKLOG);
		json_set_flag(object, "no_wr_batching", false);
		if (rdma->options.trusts_iwarp_hosts)
			json_set_flag(object, "nvmfx_trust_iwarp_hosts", true);
	}
	if (trtype && !json_count(transports)) {
		json_object_put(transports);
		rpc_fail(call, -ENODEV, "there is no %.40s transport; leave trtype out to list all",
			 trtype);
		return;
	}
	rpc_succeed(call, transports);
}

const struct rpc_method rpc_transport_methods[] = {
	{"nvmf_create_transport", create_transport, create_params, sizeof(struct transport),
	 .bad_params_code = RPC_INVALID_PARAMS, .set_defaults = set_transport_defaults},
	{"nvmf_get_transports", get_transports, get_params, sizeof(struct transport),
	 .bad_params_code = RPC_INVALID_PARAMS},
	{0},
};
