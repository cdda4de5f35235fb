/* SPDX-License-Identifier: BSD-3-Clause */
/* The namespaces of a controller across a fabric, as devices of the kind BDEV_NVME. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/host/host.h"

#define REMOTE_RETRY_FOR_EVER (-1)

/* The times are in seconds, and count from when the loss of a connection is noticed. */
struct remote_options {
	struct nvmfx_address address;
	char source_address[NVMF_TRADDR_SIZE + 1]; /* empty: the kernel chooses */
	bool header_digest, data_digest;
	bool is_isolated;	  /* RDMA: the target gets no key to the workers' buffers */
	int32_t loss_timeout;	  /* 0: never give up, but let I/O wait for one attempt only */
	uint32_t reconnect_delay; /* 0: one second */
	uint32_t io_fail_timeout; /* 0: the same as `loss_timeout` */
};

enum remote_state {
	REMOTE_CONNECTED,
	REMOTE_CONNECTING,
	REMOTE_BETWEEN_ATTEMPTS,
	REMOTE_FAILED, /* for good */
};

struct remote_status {
	const struct remote_options *options; /* with the host's NQN filled in */
	enum remote_state state;
	uint16_t controller_id; /* the latest */
};

/* As bdev_open_nvme(). */
int bdev_open_remote(struct bdev_set *set, const char *name, const struct remote_options *options,
		     struct bdev **bdevs, unsigned capacity, struct error *error);

bool bdev_is_remote(const struct bdev *bdev);
struct remote_status bdev_remote_status(const struct bdev *bdev);

/*
 * Bounds the wait for the I/O of a device whose controller is about to be closed: nothing is
 * reconnected any more, and a silent target gets a few seconds. Other devices are left alone.
 */
void bdev_remote_leave(struct bdev *bdev);
void bdev_remote_leave_all(struct bdev_set *set);
