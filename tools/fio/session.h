/* SPDX-License-Identifier: BSD-3-Clause */
/* The connections of one fio job, and the thread that keeps them alive. Knows nothing of fio. */
#pragma once

#include "nvme/host/host.h"

#include <pthread.h>

/* A controller and its one I/O queue, shared by the job's files on that subsystem. */
struct connection {
	struct list link;
	struct nvmfx_address address; /* as the file name gives it */
	struct nvmfx_controller *controller;
	struct nvmfx_queue *queue; /* NULL once the connection is lost */
	bool admin_failed;	   /* set by the keeper, after `admin_failure` */
	struct error admin_failure;
};

struct volume {
	struct connection *connection;
	struct nvmfx_namespace ns;
};

struct session {
	struct nvmfx_options options;
	uint32_t depth;
	struct list connections;
	pthread_t keeper;
	pthread_mutex_t lock; /* over the controllers, changes to the list, and `stopping` */
	pthread_cond_t stop;
	bool stopping;
};

/* Nothing in a session survives fork(2). */
int session_start(struct session *session, const struct nvmfx_options *options, uint32_t depth,
		  struct error *error);
void session_stop(struct session *session);

/* Connects if need be. An address without a subsystem or a namespace means the only one. */
int session_open_volume(struct session *session, const struct nvmfx_address *address,
			struct volume *volume, struct error *error);

/* Fails if the volume has a signature. Its queue must be idle. */
int volume_check_vacant(const struct volume *volume, struct error *error);

/* nvmfx_queue_poll, which also fails once the admin queue has. */
int connection_poll(struct connection *connection, struct error *error);

/* Gives a failed connection up, and with it the I/O in flight. */
void session_drop(struct session *session, struct connection *connection);
