/* SPDX-License-Identifier: BSD-3-Clause */
/* A device's asynchronous events, which hardware raises and soft RoCE does not. */
#include "daemon/transport/rdma/connection.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct ibv_device identity = {.name = "fake0"};
static struct ibv_context verbs = {.device = &identity};
static struct ibv_pd own_domain, initiators_domain;
static struct rdma_device device = {.verbs = &verbs, .domain = &own_domain};
static struct rdma_poller poller;
static struct rdma_connection connection;
static unsigned disconnections;

static void count_disconnection(struct rdma_connection *broken)
{
	assert_ptr_equal(broken, &connection);
	disconnections++;
}

static void connect_host(void)
{
	static const struct rdma_connection_events events = {.disconnect = count_disconnection};

	connection = (struct rdma_connection){.events = &events, .poller = &poller};
	list_init(&device.connections);
	list_append(&device.connections, &connection.in_device);
	disconnections = 0;
}

static void raise_on_pair(enum ibv_event_type type, struct ibv_qp pair)
{
	rdma_device_handle_event(&device, &(struct ibv_async_event){{.qp = &pair}, type});
}

static void raise_overrun(struct ibv_cq queue)
{
	rdma_device_handle_event(&device,
				 &(struct ibv_async_event){{.cq = &queue}, IBV_EVENT_CQ_ERR});
}

static void errors_end_the_connection_concerned(void **state)
{
	(void)state;
	connect_host();
	raise_on_pair(IBV_EVENT_QP_FATAL,
		      (struct ibv_qp){.pd = &own_domain, .qp_context = &connection});
	assert_int_equal(disconnections, 1);

	connect_host();
	raise_overrun((struct ibv_cq){.cq_context = &poller});
	assert_int_equal(disconnections, 1);
	assert_true(poller.is_broken);
}

static void a_remote_controllers_errors_are_left_alone(void **state)
{
	static const enum ibv_event_type types[] = {
		IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
		IBV_EVENT_QP_LAST_WQE_REACHED, IBV_EVENT_COMM_EST};

	(void)state;
	connect_host();
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		raise_on_pair(types[i], (struct ibv_qp){.pd = &initiators_domain});
	raise_overrun((struct ibv_cq){0});
	assert_int_equal(disconnections, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(errors_end_the_connection_concerned),
		cmocka_unit_test(a_remote_controllers_errors_are_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
