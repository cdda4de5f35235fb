/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * fio does not call an engine while a job thinks, waits for its rate or runs a command, so Keep
 * Alive comes from a thread of the session's own. That thread polls the admin queues, and the job's
 * thread the I/O queues, so I/O takes no lock.
 */
#include "tools/fio/session.h"

#include "nvme/host/controller/extras.h"
#include "nvme/support/clock.h"
#include "tools/fio/drives.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define ADMIN_POLL_INTERVAL (50 * MILLISECOND)

static void poll_controllers(struct engine_session *session)
{
	list_for_each(struct connection, connection, &session->connections, link) {
		if (connection->queue && !connection->admin_failed &&
		    nvmfx_controller_poll(connection->controller, &connection->admin_failure))
			__atomic_store_n(&connection->admin_failed, true, __ATOMIC_RELEASE);
	}
}

static void *keep_alive(void *argument)
{
	struct engine_session *session = argument;

	pthread_mutex_lock(&session->lock);
	while (!session->stopping) {
		poll_controllers(session);

		uint64_t due = clock_now() + ADMIN_POLL_INTERVAL;
		struct timespec until = {.tv_sec = due / SECOND, .tv_nsec = due % SECOND};

		pthread_cond_clockwait(&session->stop, &session->lock, CLOCK_MONOTONIC, &until);
	}
	pthread_mutex_unlock(&session->lock);
	return NULL;
}

int session_start(struct engine_session *session, uint32_t depth, struct error *error)
{
	sigset_t all, before;

	*session = (struct engine_session){
		.depth = depth,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.stop = PTHREAD_COND_INITIALIZER,
	};
	list_init(&session->connections);

	/* Signals are for fio's threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int failed = pthread_create(&session->keep_alive_thread, NULL, keep_alive, session);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (failed)
		return error_set(error, -failed, "cannot start the keep-alive thread: %s",
				 strerror(failed));
	return 0;
}

static void close_connection(struct connection *connection)
{
	struct error ignored; /* fio has been told of every failed I/O by now */

	if (connection->queue)
		nvmfx_queue_close(connection->queue);
	if (connection->controller && connection->name.path.address.trtype == NVMF_TRTYPE_PCI)
		drive_release(connection->controller);
	else if (connection->controller)
		nvmfx_controller_close(connection->controller, &ignored);
	nvmfx_keys_free(connection->keys);
	free(connection);
}

void session_stop(struct engine_session *session)
{
	pthread_mutex_lock(&session->lock);
	session->stopping = true;
	pthread_cond_signal(&session->stop);
	pthread_mutex_unlock(&session->lock);
	pthread_join(session->keep_alive_thread, NULL);
	list_for_each_safe(struct connection, connection, &session->connections, link)
		close_connection(connection);
}

static bool is_same_port(const struct nvmfx_address *one, const struct nvmfx_address *other)
{
	return one->trtype == other->trtype && strcmp(one->traddr, other->traddr) == 0 &&
	       strcmp(one->trsvcid, other->trsvcid) == 0;
}

/* A job may overwrite its disk, so several subsystems are an error rather than a guess. */
static int choose_subsystem(struct nvmfx_address *address, const struct nvmfx_address *found,
			    size_t count, struct error *error)
{
	const struct nvmfx_address *chosen = found;

	if (!count)
		return error_set(error, -ENOENT,
				 "discovery lists no subsystem for this host; check hostnqn=");
	for (size_t i = 1; i < count; i++) {
		if (strcmp(found[i].subnqn, chosen->subnqn) != 0)
			return error_set(error, -EINVAL,
					 "discovery lists several subsystems, such as %s and %s; "
					 "choose one with subnqn=",
					 chosen->subnqn, found[i].subnqn);
		if (is_same_port(&found[i], address))
			chosen = &found[i];
	}
	*address = *chosen;
	return 0;
}

static int discover(const struct disk_name *name, const struct host_extras *extras,
		    struct nvmfx_address *address, struct error *error)
{
	struct nvmfx_address *found;
	size_t count;

	if (host_discover_from(extras, address, &name->options, &found, &count, error))
		return error->code;

	int failed = choose_subsystem(address, found, count, error);

	free(found);
	return failed;
}

static struct nvmfx_controller *connect_to_target(struct connection *connection,
						  struct error *error)
{
	const struct disk_name *name = &connection->name;
	struct nvmfx_address subsystem = name->path.address;

	connection->keys = nvmfx_keys_read(&name->key_files, error);
	if (!connection->keys)
		return NULL;

	const struct host_extras extras = {.source_address = name->path.source,
					   .keys = connection->keys};

	if ((!subsystem.subnqn[0] || strcmp(subsystem.subnqn, NVME_DISC_SUBSYS_NAME) == 0) &&
	    discover(name, &extras, &subsystem, error))
		return NULL;
	return host_controller_open_from(&extras, &subsystem, &name->options, error);
}

static struct connection *open_connection(struct engine_session *session,
					  const struct disk_name *name, struct error *error)
{
	bool is_drive = name->path.address.trtype == NVMF_TRTYPE_PCI;
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection) {
		error_set(error, -ENOMEM, "no memory for a connection");
		return NULL;
	}
	connection->name = *name;
	connection->controller = is_drive
					 ? drive_acquire(&name->path.address, &name->options, error)
					 : connect_to_target(connection, error);
	session->has_drive |= is_drive;
	if (connection->controller)
		connection->queue = nvmfx_queue_open(connection->controller, session->depth, error);
	if (!connection->queue) {
		close_connection(connection);
		return NULL;
	}
	pthread_mutex_lock(&session->lock);
	list_append(&session->connections, &connection->link);
	pthread_mutex_unlock(&session->lock);
	return connection;
}

static bool is_same_controller(const struct disk_name *one, const struct disk_name *other)
{
	return is_same_port(&one->path.address, &other->path.address) &&
	       strcmp(one->path.address.subnqn, other->path.address.subnqn) == 0 &&
	       strcmp(one->path.address.hostnqn, other->path.address.hostnqn) == 0 &&
	       strcmp(one->path.source, other->path.source) == 0 &&
	       strcmp(one->controller, other->controller) == 0;
}

struct connection *session_connect(struct engine_session *session, const struct disk_name *name,
				   struct error *error)
{
	list_for_each(struct connection, connection, &session->connections, link) {
		if (is_same_controller(&connection->name, name))
			return connection;
	}
	return open_connection(session, name, error);
}

int session_next_namespace(struct engine_session *session, const struct connection *connection,
			   uint32_t *nsid, struct error *error)
{
	pthread_mutex_lock(&session->lock);

	int failed = nvmfx_namespace_next(connection->controller, nsid, error);

	pthread_mutex_unlock(&session->lock);
	return failed;
}

static int find_only_namespace(struct nvmfx_controller *controller, uint32_t *nsid,
			       struct error *error)
{
	if (nvmfx_namespace_next(controller, nsid, error))
		return error->code;
	if (!*nsid)
		return error_set(error, -ENOENT, "the subsystem has no namespace; add one");

	uint32_t second = *nsid;

	if (nvmfx_namespace_next(controller, &second, error))
		return error->code;
	if (second)
		return error_set(error, -EINVAL,
				 "there are several namespaces, such as %u and %u; choose one "
				 "with ns=",
				 *nsid, second);
	return 0;
}

int session_open_disk(struct engine_session *session, const struct disk_name *name,
		      struct engine_disk *disk, struct error *error)
{
	uint32_t nsid = name->path.address.nsid;

	disk->connection = session_connect(session, name, error);
	if (!disk->connection)
		return error->code;

	struct nvmfx_controller *controller = disk->connection->controller;

	pthread_mutex_lock(&session->lock);

	int failed = nsid ? 0 : find_only_namespace(controller, &nsid, error);

	if (!failed)
		failed = nvmfx_namespace_identify(controller, nsid, &disk->ns, error);
	pthread_mutex_unlock(&session->lock);
	return failed;
}

int connection_poll(struct connection *connection, struct error *error)
{
	if (likely(!__atomic_load_n(&connection->admin_failed, __ATOMIC_ACQUIRE)))
		return nvmfx_queue_poll(connection->queue, error);
	*error = connection->admin_failure;
	return error->code;
}

void session_drop(struct engine_session *session, struct connection *connection)
{
	pthread_mutex_lock(&session->lock);
	nvmfx_queue_close(connection->queue);
	connection->queue = NULL;
	pthread_mutex_unlock(&session->lock);
}
