/* SPDX-License-Identifier: BSD-3-Clause */
/* What the methods for volumes share. A store's functions block, so each call has a thread. */
#pragma once

#include "daemon/rpc/background.h"
#include "daemon/state/volumes.h"

/* The first member of such a call's state. */
struct volume_call {
	struct volume_job job;
	struct rpc_call *call;
	struct rpc_background background;
	struct error error;

	struct bdev_stack hold; /* claims `device` while no store has */
	struct bdev *device;

	struct target_removal removal;
	unsigned awaited_removals;
	void (*unexported)(struct volume_call *call);
};

static inline struct volume_stores *volume_call_stores(const struct volume_call *self)
{
	return server_volume_stores(self->call->service->server);
}

/* Fills in `call` and lists the job. If that clashes with another, it fails the call. */
bool volume_call_begin(struct volume_call *self, struct rpc_call *call);

/* These end the job, and the call. */
void volume_call_succeed(struct volume_call *self, json_object *result);
/* With `code` 0, the errno is the code. Otherwise its words start the message, as in SPDK. */
void volume_call_fail(struct volume_call *self, int code);

/* Keeps others from an unclaimed device, until volume_call_release() or the call's end. */
void volume_call_hold(struct volume_call *self, struct bdev *device);
void volume_call_release(struct volume_call *self);

/*
 * Marks a volume as leaving, and removes its namespace if it has one. volume_call_await() then has
 * `unexported` called, perhaps at once, when all such volumes are free of I/O.
 */
void volume_call_unexport(struct volume_call *self, struct bdev *volume);
void volume_call_await(struct volume_call *self, void (*unexported)(struct volume_call *call));

/* By exactly one of the two. Returns NULL, with SPDK's code in `error`, if none is open. */
struct volume_store *rpc_find_store(struct rpc_service *service, const char *uuid, const char *name,
				    struct error *error);

/* For SPDK's `clear_method`, which may be NULL. */
int volume_check_clear_method(const char *method, struct error *error);

/* These two are for a bdev that is to hold a store. */
int volume_check_device(const struct rpc_service *service, const struct bdev *bdev,
			struct error *error);
int volume_check_not_shared(const struct bdev *bdev, struct error *error);

/* A namespace can go with its volume. A bdev or a store that lies on the volume cannot. */
int volume_check_can_delete(struct rpc_service *service, const struct bdev *volume,
			    struct error *error);
