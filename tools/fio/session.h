/* SPDX-License-Identifier: BSD-3-Clause */
/* The connections of one fio job, and the thread that keeps them alive. Knows nothing of fio. */
#pragma once

#include "nvme/host/address.h"

#include <pthread.h>

/* What a file's name stands for. */
struct disk_name {
	struct host_path path;
	struct nvmfx_options options;
	struct nvmfx_key_files key_files;
	const char *controller; /* its name in SPDK's configuration, or "" */
};

/* A controller and its one I/O queue, shared by the job's files on that subsystem. */
struct connection {
	struct list link;
	struct disk_name name; /* of the first of those */
	struct nvmfx_keys *keys;
	struct nvmfx_controller *controller;
	struct nvmfx_queue *queue; /* NULL once the connection is lost */
	bool admin_failed;	   /* set by the keep-alive thread, after `admin_failure` */
	struct error admin_failure;
};

/* What one of the job's files names. */
struct engine_disk {
	struct connection *connection;
	struct nvmfx_namespace ns;
};

struct engine_session {
	uint32_t depth;
	bool has_drive; /* which must be polled */
	struct list connections;
	pthread_t keep_alive_thread;
	pthread_mutex_t lock; /* protects the controllers, changes to the list, and `stopping` */
	pthread_cond_t stop;
	bool stopping;
};

/* Nothing in a session survives fork(2). */
int session_start(struct engine_session *session, uint32_t depth, struct error *error);
void session_stop(struct engine_session *session);

/* Returns the session's connection for that name, which it makes if need be. */
struct connection *session_connect(struct engine_session *session, const struct disk_name *name,
				   struct error *error);

/* As nvmfx_namespace_next(). */
int session_next_namespace(struct engine_session *session, const struct connection *connection,
			   uint32_t *nsid, struct error *error);

/* Connects if need be. An address without a subsystem or a namespace means the only one. */
int session_open_disk(struct engine_session *session, const struct disk_name *name,
		      struct engine_disk *disk, struct error *error);

/* nvmfx_queue_poll, which also fails once the admin queue has. */
int connection_poll(struct connection *connection, struct error *error);

/* Closes the I/O queue of a failed connection. The I/O in flight will never be reaped. */
void session_drop(struct engine_session *session, struct connection *connection);
