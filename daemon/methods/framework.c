/* SPDX-License-Identifier: BSD-3-Clause */
/* SPDK's methods for the process as a whole: its version, reactors, scheduler and end. */
#include "daemon/methods/methods.h"
#include "daemon/nic/topology.h"
#include "daemon/rpc/change_log.h"
#include "daemon/steer/steering.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"
#include "nvme/support/rpc_ignored.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The release of SPDK whose interface this is. */
#define SPDK_MAJOR 26
#define SPDK_MINOR 5

struct request {
	const char *name;
};

static void get_version(struct rpc_call *call, void *state)
{
	json_object *result = json_object_new_object(), *fields = json_object_new_object();
	char text[80];

	(void)state;
	snprintf(text, sizeof(text), "SPDK v%d.%02d interface of nvmfxd " NVMFX_VERSION, SPDK_MAJOR,
		 SPDK_MINOR);
	json_set_text(result, "version", text);
	json_set(result, "fields", fields);
	json_set_number(fields, "major", SPDK_MAJOR);
	json_set_number(fields, "minor", SPDK_MINOR);
	json_set_number(fields, "patch", 0);
	json_set_text(fields, "suffix", "");
	json_set_text(fields, "commit", "");
	rpc_succeed(call, result);
}

/* By name, with or without SIG, or by number. */
static bool names_signal(const char *text, int number)
{
	char digits[16];

	snprintf(digits, sizeof(digits), "%d", number);
	if (strncasecmp(text, "SIG", strlen("SIG")) == 0)
		text += strlen("SIG");
	return strcasecmp(text, sigabbrev_np(number)) == 0 || strcmp(text, digits) == 0;
}

static void kill_instance(struct rpc_call *call, void *state)
{
	static const int stopping[] = {SIGINT, SIGTERM, SIGQUIT, SIGHUP};
	const struct request *request = state;

	if (names_signal(request->name, SIGKILL)) {
		if (call->service->caller)
			change_log_write(call->service->caller, call->method, call->params, NULL,
					 NULL);
		log_flush();
		raise(SIGKILL);
	}
	for (size_t i = 0; i < ARRAY_SIZE(stopping); i++) {
		if (names_signal(request->name, stopping[i])) {
			rpc_service_request_stop(call->service);
			rpc_succeed_with_true(call);
			return;
		}
	}
	rpc_fail(call, RPC_INVALID_PARAMS,
		 "sig_name: \"%.40s\" means nothing here; use SIGINT, SIGTERM, SIGQUIT, SIGHUP or "
		 "SIGKILL",
		 request->name);
}

/* There is nothing to wait for: the socket is served only once the daemon has started. */
static void confirm_started(struct rpc_call *call, void *state)
{
	(void)state;
	rpc_succeed_with_true(call);
}

/* SPDK's hexadecimal mask. The control thread may run on any of the cores that it started with. */
static void set_core_mask(json_object *thread, const struct worker *worker)
{
	char mask[CPU_SETSIZE / 4 + 1] = "", *end = mask;
	cpu_set_t cores = {0};

	if (worker->core == WORKER_NO_CORE)
		sched_getaffinity(0, sizeof(cores), &cores);
	else
		CPU_SET(worker->core, &cores);
	for (int first = CPU_SETSIZE - 4; first >= 0; first -= 4) {
		unsigned digit = 0;

		for (int bit = 0; bit < 4; bit++)
			digit |= CPU_ISSET(first + bit, &cores) ? 1U << bit : 0;
		if (digit || end > mask)
			*end++ = "0123456789abcdef"[digit];
	}
	json_set_text(thread, "cpumask", mask);
}

static json_object *describe_thread(const struct worker *worker)
{
	json_object *thread = json_object_new_object();
	char name[48] = "app_thread"; /* SPDK's word for the control thread */

	if (worker->core != WORKER_NO_CORE)
		snprintf(name, sizeof(name), RPC_POLL_GROUP_FORMAT, worker->index);
	json_set_text(thread, "name", name);
	json_set_number(thread, "id", worker->index + 1);
	set_core_mask(thread, worker);
	return thread;
}

static void set_times(json_object *object, const struct worker *worker, uint64_t elapsed)
{
	uint64_t busy = counter_read(&worker->loop.busy_time);

	json_set_number(object, "busy", busy);
	json_set_number(object, "idle", elapsed - MIN(busy, elapsed));
}

static json_object *describe_reactor(const struct worker *worker, uint64_t elapsed)
{
	json_object *reactor = json_object_new_object(), *thread = describe_thread(worker);
	int node = topology_core_node(worker->core);

	json_set_number(reactor, "lcore", worker->core);
	json_set(reactor, "numa_id", json_object_new_int(node == NUMA_NODE_UNKNOWN ? -1 : node));
	set_times(reactor, worker, elapsed);
	json_set_flag(reactor, "in_interrupt", worker->loop.spin_time != NEVER);
	json_set_number(thread, "elapsed", elapsed);
	json_append(json_set(reactor, "lw_threads", json_object_new_array()), thread);
	return reactor;
}

static void get_reactors(struct rpc_call *call, void *state)
{
	const struct flows *flows = &server_steering(call->service->server)->flows;
	uint64_t elapsed = server_uptime(call->service->server);
	json_object *result = json_object_new_object();

	(void)state;
	json_set_number(result, "tick_rate", SECOND);
	json_set_number(result, "pid", getpid());

	json_object *reactors = json_set(result, "reactors", json_object_new_array());

	for (unsigned i = 0; i < flows->worker_count; i++)
		json_append(reactors, describe_reactor(&flows->workers[i], elapsed));
	rpc_succeed(call, result);
}

static json_object *describe_thread_stats(const struct worker *worker, uint64_t elapsed)
{
	json_object *thread = describe_thread(worker);

	set_times(thread, worker, elapsed);
	/* There is nothing like SPDK's pollers to list, but its clients read these. */
	json_set_number(thread, "active_pollers_count", 0);
	json_set_number(thread, "timed_pollers_count", 0);
	json_set_number(thread, "paused_pollers_count", 0);
	return thread;
}

static void get_thread_stats(struct rpc_call *call, void *state)
{
	const struct flows *flows = &server_steering(call->service->server)->flows;
	uint64_t elapsed = server_uptime(call->service->server);
	json_object *result = json_object_new_object();

	(void)state;
	json_set_number(result, "tick_rate", SECOND);

	json_object *threads = json_set(result, "threads", json_object_new_array());

	json_append(threads, describe_thread_stats(flows->control, elapsed));
	for (unsigned i = 0; i < flows->worker_count; i++)
		json_append(threads, describe_thread_stats(&flows->workers[i], elapsed));
	rpc_succeed(call, result);
}

/* Every policy but `dynamic` leaves a queue where it is, which is what SPDK calls static. */
static void set_scheduler(struct rpc_call *call, void *state)
{
	struct steering *steering = server_steering(call->service->server);
	const char *name = ((struct request *)state)->name;
	struct error error;
	int policy = parse_choice(name, placement_policy_names, &error);

	if (strcasecmp(name, "static") == 0 || strcasecmp(name, "gscheduler") == 0)
		policy = steering->policy == POLICY_DYNAMIC ? POLICY_LOCALITY
							    : (int)steering->policy;
	else if (strcasecmp(name, "dynamic") == 0)
		policy = POLICY_DYNAMIC;
	if (policy < 0) {
		rpc_fail(call, RPC_INTERNAL_ERROR, "name: %s, or static", error.text);
		return;
	}
	if (!call->service->options->is_dry_run && strcasecmp(name, "gscheduler") == 0)
		rpc_log_ignored_method("gscheduler's control of CPU frequencies");
	if (policy != (int)steering->policy)
		steering_set_policy(steering, policy);
	rpc_succeed_with_true(call);
}

static void get_scheduler(struct rpc_call *call, void *state)
{
	enum placement_policy policy = server_steering(call->service->server)->policy;
	json_object *result = json_object_new_object();

	(void)state;
	json_set_text(result, "scheduler_name", policy == POLICY_DYNAMIC ? "dynamic" : "static");
	json_set_number(result, "scheduler_period",
			policy == POLICY_DYNAMIC ? LOAD_TICK / MICROSECOND : 0);
	json_set_text(result, "isolated_core_mask", "0");
	json_set_text(result, "nvmfx_policy", placement_policy_names[policy]);
	rpc_succeed(call, result);
}

static const struct rpc_param kill_params[] = {
	{"sig_name", RPC_TEXT(struct request, name), .required = true},
	{0},
};

static const struct rpc_param scheduler_params[] = {
	{"name", RPC_TEXT(struct request, name), .required = true},
	{"core_busy", RPC_IGNORED},
	{"core_limit", RPC_IGNORED},
	{"load_limit", RPC_IGNORED},
	{"mappings", RPC_IGNORED},
	{"period", RPC_IGNORED},
	{0},
};

#define REQUEST .state_size = sizeof(struct request), .bad_params_code = RPC_INVALID_PARAMS

const struct rpc_method rpc_framework_methods[] = {
	{"spdk_get_version", get_version, rpc_no_params, REQUEST},
	{"spdk_kill_instance", kill_instance, kill_params, REQUEST},
	{"framework_start_init", confirm_started, rpc_no_params, REQUEST},
	{"framework_wait_init", confirm_started, rpc_no_params, REQUEST},
	{"framework_get_reactors", get_reactors, rpc_no_params, REQUEST},
	{"thread_get_stats", get_thread_stats, rpc_no_params, REQUEST},
	{"framework_set_scheduler", set_scheduler, scheduler_params, REQUEST},
	{"framework_get_scheduler", get_scheduler, rpc_no_params, REQUEST},
	{0},
};
