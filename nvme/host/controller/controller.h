/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inside the initiator's controller. This folder joins the transports (tcp/, rdma/ and pcie/) to
 * the queue logic that they share, which is in the folder above.
 */
#pragma once

#include "nvme/host/controller/extras.h"
#include "nvme/host/queue.h"
#include "nvme/support/ns_hints.h"

#include <errno.h>
#include <pthread.h>
#include <uuid/uuid.h>

/* `ns` and `identifiers` must last across a reconnection. What is not reported is zero. */
struct host_known_namespace {
	struct nvmfx_namespace ns;
	struct {
		uint8_t uuid[NVME_NIDT_UUID_LEN];
		uint8_t nguid[NVME_NIDT_NGUID_LEN];
		uint8_t eui64[NVME_NIDT_EUI64_LEN];
	} identifiers;
	uint8_t deallocation_features; /* DLFEAT */
	uint8_t command_set;
	uint32_t physical_blocks;
	struct ns_hints hints;
};

struct nvmfx_controller {
	struct nvmfx_address address; /* with both NQNs filled in */
	struct nvmfx_options options;
	struct host_extras extras;
	struct host_drive *drive; /* NULL over Fabrics */

	/* Guards all that follows, since a queue's thread may reconnect. Recursive. */
	pthread_mutex_t lock;
	uint32_t min_page_order; /* CAP.MPSMIN */
	uint32_t max_depth;
	uint32_t max_transfer_length;
	uint32_t in_capsule_size;
	uint32_t io_queues_granted;
	uint32_t io_queues_opened;
	bool reports_namespace_changes;
	uint32_t quiesce_ms; /* CQT: how long commands may go on after it finds the host gone */

	/* Fabrics only. */
	uuid_t host_id;
	uint16_t id;
	uint32_t granted_keep_alive_ms; /* the controller may raise what we ask for */
	uint32_t configuration;
	unsigned tls_variant;
	struct nvmfx_queue *admin; /* NULL between associations */
	struct nvmfx_io keep_alive;
	uint64_t keep_alive_due; /* NEVER while one is in flight, and if there are none */

	/* Reconnecting. */
	uint32_t association; /* counts the reconnections */
	uint32_t failed_attempts;
	uint64_t attempt_due;
	uint16_t old_id;
	uint64_t old_lost_at; /* 0 once the last association's controller is known to be dead */
	struct error failure; /* why there will be no further attempt */
	struct host_known_namespace *known;
	size_t known_count;
};

/* controller.c. */
struct nvmfx_controller *host_controller_open(const struct nvmfx_address *address,
					      const struct nvmfx_options *options,
					      const struct host_extras *extras,
					      struct error *error);
/* Runs an admin command to its end. */
int host_controller_execute(struct nvmfx_controller *controller, const char *name,
			    struct nvmfx_io *io, struct error *error);
/* Learns an enabled controller's limits and asks for I/O queues. */
int host_controller_negotiate(struct nvmfx_controller *controller, struct error *error);

/* fabrics.c. Disconnect after a failure to connect, too. */
int host_fabrics_connect(struct nvmfx_controller *controller, struct error *error);
struct nvmfx_queue *host_fabrics_connect_queue(struct nvmfx_controller *controller, uint16_t id,
					       uint16_t depth, struct error *error);
/* Returns 1 if the target may still have an earlier association's controller, 0 if it has not. */
int host_fabrics_find_controller(const struct nvmfx_address *address,
				 const struct nvmfx_options *options,
				 const struct host_extras *extras, uint16_t id,
				 struct error *error);
/* Reads the Keep Alive timeout that was granted, for host_fabrics_linger_time(). */
int host_fabrics_read_keep_alive(struct nvmfx_controller *controller, struct error *error);
/* How long a controller may carry out commands after its host fell silent, or NEVER. */
uint64_t host_fabrics_linger_time(const struct nvmfx_controller *controller);
int host_fabrics_keep_alive(struct nvmfx_controller *controller, struct error *error);
int host_fabrics_shut_down(struct nvmfx_controller *controller, struct error *error);
void host_fabrics_disconnect(struct nvmfx_controller *controller);

/* namespace.c. */
int host_namespace_describe(struct nvmfx_controller *controller, uint32_t nsid,
			    struct host_known_namespace *found, struct error *error);
/* Reads the log of changed namespaces, and so empties it. */
int host_namespaces_read_changes(struct nvmfx_controller *controller, struct error *error);
/* Shows the target that this host has no stale idea of its namespaces, whatever its NQN saw. */
int host_namespaces_forget(struct nvmfx_controller *controller, struct error *error);
/* How the namespace has changed so that it may hold other data, or NULL. */
const char *host_namespace_change(const struct host_known_namespace *before,
				  const struct host_known_namespace *now);
/* Fails with -ESTALE if a namespace that the caller identified is now another. */
int host_namespaces_check(struct nvmfx_controller *controller, struct error *error);

/* reconnect.c. Restoring makes an attempt if one is due, and fails only once it has given up. */
void host_association_end(struct nvmfx_controller *controller);
int host_association_restore(struct nvmfx_controller *controller, struct error *error);
bool host_queue_recover(struct nvmfx_queue *queue);

/* A target that broke the protocol would do so again, and a bad buffer stays bad. */
static inline bool host_failure_is_transient(const struct error *failure)
{
	return failure->code != -EPROTO && failure->code != -EFAULT;
}
