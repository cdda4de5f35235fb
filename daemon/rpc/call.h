/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Calls to the daemon's methods, whether they come from the socket or from the command line.
 * Everything here belongs to the control thread, and no handler may block it.
 */
#pragma once

#include "daemon/server.h"
#include "nvme/support/rpc_params.h"

/* JSON-RPC's own codes. As in SPDK, a call may also fail with a negative errno. */
enum rpc_code {
	RPC_PARSE_ERROR = -32700,
	RPC_INTERNAL_ERROR = -32603,
	RPC_INVALID_PARAMS = -32602,
	RPC_METHOD_NOT_FOUND = -32601,
	RPC_INVALID_REQUEST = -32600,
};

extern const struct error rpc_no_memory_for_reply;

struct rpc_feed;
struct state;
struct upgrade;

/* A client of the control socket. */
struct rpc_caller {
	uid_t uid;
	pid_t pid;	       /* 0 if it is outside our PID namespace */
	struct rpc_feed *feed; /* may be NULL */
	bool has_lost_feed;    /* in an upgrade */
	bool has_file;
	int file; /* the last descriptor that it has sent; it stays open while a call runs */
};

/* What the methods act on. */
struct rpc_service {
	struct server *server;
	const struct server_options *options;
	struct state *state;	   /* NULL in a dry run */
	struct upgrade *upgrade;   /* the same */
	struct rpc_caller *caller; /* while a client's call starts; otherwise NULL */
	unsigned calls_in_progress;
	unsigned next_bdev_number;
	bool stop_requested;
	bool waiting_for_calls;
	bool may_block; /* nobody is served yet, so a call need not hand its work to a thread */
	bool may_wait;	/* a listener whose address is missing is pending, and does not fail */
	bool has_ssl_by_default; /* after sock_set_default_impl: new TCP listeners require TLS */
};

/* Gets either `result`, which it must put, or `failure`, which has the code for the reply. */
typedef void rpc_done_t(void *context, json_object *result, const struct error *failure);

/* Takes `params`, which may be NULL. `done` runs exactly once, perhaps before this returns. */
typedef void rpc_start_t(struct rpc_service *service, const char *method, json_object *params,
			 rpc_done_t *done, void *context);
rpc_start_t rpc_call_start;

/*
 * Starts a call, and runs the loop until no call is left. `result` may be NULL. Not for handlers.
 */
int rpc_call_and_wait(struct rpc_service *service, const char *method, json_object *params,
		      json_object **result, struct error *error);

/* Sets `stop_requested` and makes the control loop return. */
void rpc_service_request_stop(struct rpc_service *service);

/* Work between these two counts as a call in progress. */
void rpc_service_hold(struct rpc_service *service);
void rpc_service_release(struct rpc_service *service);

/* Runs the loop until every call has finished. */
void rpc_service_wait_for_calls(struct rpc_service *service);

/* The rest is for handlers. */

struct rpc_call;

struct rpc_method {
	const char *name;
	/* Ends the call, now or later. `state` starts zeroed but for its parameters. */
	void (*handle)(struct rpc_call *call, void *state);
	const struct rpc_param *params;
	size_t state_size;
	int bad_params_code; /* SPDK's differs from method to method */
	void (*set_defaults)(void *state);
	bool has_no_effect; /* it is accepted only because SPDK's scripts and files call it */
	bool is_frequent;   /* one of many steps, so the log has only its failures */
};

struct rpc_call {
	struct rpc_service *service;
	json_object *params;
	rpc_done_t *done;
	void *context;
	const struct rpc_method *method;
	max_align_t state[];
};

/* `tables` ends with NULL, and each table with {0}. They must last as long as the process. */
void rpc_register_methods(const struct rpc_method *const *tables);

/* NULL for an unknown name. */
const struct rpc_method *rpc_find_method(const char *name);

/* Checks the parameters as a call would, and calls nothing. */
int rpc_method_check(const struct rpc_method *method, json_object *params, struct error *error);

/* Each of these ends and frees the call. */
void rpc_succeed(struct rpc_call *call, json_object *result);
void rpc_fail(struct rpc_call *call, int code, const char *format, ...) PRINTF_LIKE(3);

static inline void rpc_succeed_with_true(struct rpc_call *call)
{
	rpc_succeed(call, json_object_new_boolean(true));
}

/* SPDK's name for a worker's thread, from the worker's index. */
#define RPC_POLL_GROUP_FORMAT "nvmf_tgt_poll_group_%03u"
