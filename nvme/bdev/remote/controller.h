/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inside a remote controller.
 *
 * All that blocks is done by a thread of the controller's own, the supervisor. It makes an
 * association, with a queue pair for each worker, and keeps it alive. A worker borrows its pair
 * for as long as it has I/O. When anything fails, the supervisor recalls every pair, closes them
 * and shuts the old controller down, and only then makes the next association. The workers keep
 * their unfinished I/O meanwhile. So none of it is sent again, or failed, while a connection could
 * still deliver it or touch its buffer. A write that the target already has may outlast both the
 * connection and the shutdown. So an unanswered one is neither sent again nor failed, and no new
 * association is made, until the target says that the old controller is gone, or its Keep Alive
 * timeout and Command Quiesce Time show that it must be.
 */
#pragma once

#include "nvme/auth/keyring.h"
#include "nvme/bdev/controller/controller.h"
#include "nvme/bdev/controller/unflushed.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/host/controller/controller.h"

#include <limits.h>
#include <stdatomic.h>

#define REMOTE_DEPTH 128
#define REMOTE_ZEROS_SIZE (128 * KIB)
#define REMOTE_BOUNCE_SIZE (128 * KIB)
#define REMOTE_KEEP_ALIVE_MS 10000
/* Three Keep Alive timeouts, so that a silent target has dropped our controller by then. */
#define REMOTE_TIMEOUT_MS (3 * REMOTE_KEEP_ALIVE_MS)

/* In the order of the kind's `key_params`. */
enum remote_key {
	REMOTE_PSK,
	REMOTE_DHCHAP_KEY,
	REMOTE_DHCHAP_CTRLR_KEY,
	REMOTE_KEY_COUNT
};

/* The times are in seconds, and count from when the loss of a connection is noticed. */
struct remote_options {
	struct nvmfx_address address;
	char source_address[NVMF_TRADDR_SIZE + 1]; /* empty: the kernel chooses */
	char key_names[REMOTE_KEY_COUNT][KEYRING_MAX_NAME_LENGTH + 1]; /* empty: none */
	char key_files[REMOTE_KEY_COUNT][PATH_MAX];
	bool header_digest, data_digest;
	bool is_isolated;	  /* RDMA: the target gets no key to the workers' buffers */
	int32_t loss_timeout;	  /* -1: none; 0: none, but I/O waits for one attempt only */
	uint32_t reconnect_delay; /* 0: one second */
	uint32_t io_fail_timeout; /* 0: the same as `loss_timeout` */
};

enum remote_state {
	REMOTE_CONNECTED,
	REMOTE_CONNECTING,
	REMOTE_BETWEEN_ATTEMPTS,
	REMOTE_FAILED, /* for good */
};

enum remote_holder {
	HELD_BY_SUPERVISOR,
	HELD_BY_NOBODY,
	HELD_BY_WORKER,
};

/* One step of a bdev_io. */
struct remote_slot {
	struct nvmfx_io io;
	struct nvme_sqe command;
	struct bdev_io *request; /* NULL while the slot is free */
	uint64_t block_count;
};

struct remote_queue {
	_Alignas(CACHE_LINE) struct bdev_channel channel;
	struct remote *remote;
	struct bdev_thread *thread;
	struct nvmfx_queue *pair; /* only the `holder` may touch it */
	_Atomic enum remote_holder holder;
	atomic_bool is_recalled; /* by the supervisor, or by the worker when the pair fails */
	atomic_bool is_busy;

	/* The worker's. */
	struct list unanswered_writes; /* see `has_unanswered_write` */
	uint64_t last_work, next_recheck;
	bool may_sleep;
	unsigned free_count;
	uint8_t free_slots[REMOTE_DEPTH];
	struct remote_slot slots[REMOTE_DEPTH];
};

struct remote_namespace {
	struct bdev bdev;
	struct remote *remote;
	struct host_known_namespace original;
	struct unflushed_writes unflushed;
	atomic_bool is_closed;
	atomic_bool is_present;	     /* and has the identifiers that it had at first */
	atomic_bool is_inaccessible; /* by the target's ANA state */
	atomic_bool refuses_zeroing; /* as Linux's target does for a file on some file systems */
	bool is_copy;		     /* see remote.h */
};

/* What commands carry that is not a host's data. */
struct remote_payloads {
	uint8_t zeros[REMOTE_ZEROS_SIZE];
	struct nvme_dsm_range ranges[][REMOTE_DEPTH]; /* for each slot of each queue */
};

struct remote {
	struct remote_options options;
	char *label;
	struct bdev_set *set;
	struct remote_queue *queues;
	struct remote_payloads *payloads;
	size_t payloads_size;
	uint8_t *bounce_buffers; /* one for each slot, if isolated */
	size_t bounce_size;
	struct remote_namespace *namespaces;
	unsigned namespace_count, namespace_capacity; /* the count grows under `admin_lock` */
	_Atomic unsigned references;

	/* These, and each `max_command_length`, change only while no worker has a pair. */
	uint32_t max_write_zeroes; /* bytes; 0 without the command */
	uint32_t max_deallocate;   /* blocks */

	_Atomic enum remote_state state;
	_Atomic uint16_t controller_id;
	_Atomic uint64_t association_count;
	_Atomic nvme_status_t failure_status; /* 0, or what I/O fails with for lack of a pair */
	_Atomic uint64_t stop_deadline;	      /* NEVER until it is being detached */
	atomic_bool is_awaited;		      /* an attempt to reconnect has failed */
	atomic_bool is_closing;		      /* no worker uses it any more */
	atomic_bool has_unanswered_write;     /* the old controller may yet carry it out */
	int wakeup;			      /* an eventfd that wakes the supervisor */

	/*
	 * Guards what follows once the supervisor runs. The supervisor releases it only while it
	 * sleeps and the association works.
	 */
	pthread_mutex_t admin_lock;
	pthread_t supervisor;
	bool has_supervisor;
	struct nvmfx_controller *controller; /* NULL between associations */
	struct nvmfx_keys *keys;
	struct nvme_id_ctrl identity;
	struct host_wait_hook wait_hook;
	struct nvmfx_io event_request;
	bool awaits_event;
	uint64_t next_ana_check;
	uint64_t next_attempt, next_tick;
	uint64_t fail_io_at;
	struct error last_flush;	    /* why the Flush at closing failed */
	uint64_t old_controller_expires_at; /* NEVER unless an unanswered write waits for that */
};

static inline struct remote_namespace *remote_namespace_of(const struct bdev *bdev)
{
	return container_of(bdev, struct remote_namespace, bdev);
}

/* A closed namespace keeps its place for as long as it has writes to flush. */
static inline bool remote_namespace_is_vacant(const struct remote_namespace *namespace)
{
	return namespace->is_closed && !unflushed_writes_exist(&namespace->unflushed);
}

/* No I/O is longer, so the limit of a command's block count is never reached. */
static inline uint32_t remote_max_command_length(const struct remote *remote)
{
	return MIN(remote->controller->max_transfer_length, BDEV_MAX_IO_SIZE);
}

extern const struct bdev_kind bdev_remote_kind;
extern const struct bdev_upgrade_ops remote_upgrade;

/* open.c: the kind's operations. */
int remote_open(struct bdev_set *set, const char *name, const struct remote_options *options,
		struct bdev **bdevs, unsigned capacity, struct error *error);
struct bdev *remote_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
				 struct error *error);
int remote_namespace_close(struct bdev *bdev, struct error *error);

/* Makes one with room for `capacity` namespaces, and with no association or supervisor yet. */
struct remote *remote_create(struct bdev_set *set, const char *label,
			     const struct remote_options *options, unsigned capacity,
			     struct error *error);

/* queue.c */
void remote_queue_init(struct remote *remote, unsigned index);
void remote_queue_submit(struct bdev_thread *thread, struct bdev_io *io);

/* association.c. After a failure of either step, disconnect. */
int remote_connect(struct remote *remote, struct error *error);
int remote_open_pairs(struct remote *remote, struct error *error);
/* As host_fabrics_find_controller(). */
int remote_find_old_controller(struct remote *remote, struct error *error);
/* Fails if the connection does; otherwise returns how many namespaces are there. */
int remote_check_namespaces(struct remote *remote, struct error *error);
/* Sends Keep Alive, handles asynchronous events, and looks after inaccessible namespaces. */
int remote_serve_admin_queue(struct remote *remote, struct error *error);
/* For pairs that the supervisor holds. */
void remote_flush_for_closing(struct remote *remote);
void remote_close_pairs(struct remote *remote);
void remote_disconnect(struct remote *remote);

/* supervisor.c */
void remote_supervisor_init(struct remote *remote);
/* Without an association, it starts by making one. */
int remote_supervisor_start(struct remote *remote, struct error *error);
void remote_supervisor_stop(struct remote *remote);
/* Ends all reconnecting, and gives a silent target a few seconds to answer what is in flight. */
void remote_supervisor_prepare_stop(struct remote *remote);
