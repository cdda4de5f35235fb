/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * libmicrohttpd runs on one thread of its own, so no client can hold up the control thread. For a
 * scrape that thread asks the control thread for a sample, waits for it, and formats it itself.
 * The loop is ours, because the library's spins when accept() fails for lack of descriptors.
 */
#include "daemon/metrics/metrics.h"

#include "daemon/metrics/sample.h"
#include "daemon/net/address.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <microhttpd.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_CONNECTIONS 32U
#define MAX_CONNECTIONS_PER_CLIENT 8U
#define IDLE_SECONDS 10U
#define ACCEPT_PAUSE_MS 100
#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct metrics {
	struct server *server;
	struct MHD_Daemon *http;
	int listener;
	pthread_t thread;
	bool has_thread;
	struct loop_watch asked; /* an eventfd */
	sem_t answered;
	_Atomic(struct metrics_sample *) answer;
	atomic_bool is_stopping, is_held, is_busy;
};

static void answer_with_sample(struct loop_watch *watch, uint32_t events)
{
	struct metrics *metrics = container_of(watch, struct metrics, asked);
	eventfd_t requests;

	(void)events;
	if (eventfd_read(watch->fd, &requests) < 0)
		return;
	metrics->answer = metrics_sample_take(metrics->server);
	sem_post(&metrics->answered);
}

static struct metrics_sample *ask_for_sample(struct metrics *metrics)
{
	if (metrics->is_stopping || eventfd_write(metrics->asked.fd, 1) < 0)
		return NULL;
	while (sem_wait(&metrics->answered) < 0)
		continue; /* interrupted */
	return atomic_exchange(&metrics->answer, NULL);
}

/* NULL without memory, or when the daemon is stopping. */
static struct MHD_Response *scrape(struct metrics *metrics)
{
	struct metrics_sample *sample = ask_for_sample(metrics);
	struct MHD_Response *response = NULL;
	char *text = NULL;
	size_t length = 0;

	if (!sample)
		return NULL;

	FILE *out = open_memstream(&text, &length);

	if (out) {
		metrics_sample_print(sample, out);

		bool is_whole = !ferror(out);

		if (fclose(out) == 0 && is_whole)
			response = MHD_create_response_from_buffer(length, text,
								   MHD_RESPMEM_MUST_FREE);
	}
	if (!response)
		free(text);
	metrics_sample_free(sample);
	return response;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status,
			       struct MHD_Response *response, const char *type)
{
	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
		MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");

	enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *text)
{
	return respond(
		connection, status,
		MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT),
		"text/plain");
}

/* Answering at the first call, before any body, makes the library close the connection after. */
static enum MHD_Result
handle_request(void *metrics, struct MHD_Connection *connection, const char *path,
	       const char *method, const char *version, const char *body,
	       // NOLINTNEXTLINE(readability-non-const-parameter): the library's type
	       size_t *body_size, void **state)
{
	(void)version, (void)body, (void)body_size, (void)state;
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
	if (strcmp(path, "/metrics") != 0)
		return refuse(connection, MHD_HTTP_NOT_FOUND, "The metrics are at /metrics.\n");

	struct MHD_Response *response = scrape(metrics);

	if (!response)
		return refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE,
			      "nvmfxd is stopping, or out of memory.\n");
	return respond(connection, MHD_HTTP_OK, response, METRICS_TYPE);
}

/* The library would open the socket too, but would not say why it could not. */
static int open_listener(const struct target_address *address, struct error *error)
{
	const int on = 1;
	union socket_address where;
	int fd = address_open_socket(address, &where, error);

	if (fd < 0)
		return error_prefix(error, "cannot listen");
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
	    bind(fd, &where.any, socket_address_size(&where)) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	error_set(error, -errno, "cannot listen: %s; choose another address or port",
		  strerror(errno));
	close(fd);
	return error->code;
}

static unsigned count_clients(struct metrics *metrics)
{
	return MHD_get_daemon_info(metrics->http, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)
		->num_connections;
}

/* False if it lacks descriptors or memory. The listener then stays readable. */
static bool accept_client(struct metrics *metrics)
{
	union socket_address peer;
	socklen_t size = sizeof(peer);
	int fd = accept4(metrics->listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		MHD_add_connection(metrics->http, fd, &peer.any, size);
	} else if (errno != EAGAIN && errno != ECONNABORTED && !metrics->is_stopping) {
		log_warning("cannot accept a metrics client: %s%s", strerror(errno),
			    errno == EMFILE ? "; raise `ulimit -n` or LimitNOFILE=" : "");
		return false;
	}
	return true;
}

static int milliseconds_to_sleep(struct metrics *metrics, bool is_paused)
{
	MHD_UNSIGNED_LONG_LONG timeout;

	if (MHD_get_timeout(metrics->http, &timeout) == MHD_NO)
		return is_paused ? ACCEPT_PAUSE_MS : -1;
	return (int)MIN(timeout, is_paused ? ACCEPT_PAUSE_MS : IDLE_SECONDS * 1000);
}

static void *run_http(void *argument)
{
	struct metrics *metrics = argument;
	int clients = MHD_get_daemon_info(metrics->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
	bool is_paused = false;

	pthread_setname_np(pthread_self(), "nvmfx-metrics");
	while (!metrics->is_stopping) {
		struct pollfd waiters[] = {
			{metrics->listener,
			 !is_paused && count_clients(metrics) < MAX_CONNECTIONS ? POLLIN : 0, 0},
			{clients, POLLIN, 0},
		};

		if (poll(waiters, ARRAY_SIZE(waiters), milliseconds_to_sleep(metrics, is_paused)) <
		    0)
			poll(NULL, 0, ACCEPT_PAUSE_MS);
		/* Before it looks at `is_held`, so that whoever sets that sees a late client. */
		metrics->is_busy = true;
		is_paused = waiters[0].revents && (metrics->is_held || !accept_client(metrics));
		MHD_run(metrics->http);
		metrics->is_busy = count_clients(metrics);
	}
	return NULL;
}

static int serve(struct metrics *metrics, const struct target_address *address, struct error *error)
{
	metrics->asked =
		(struct loop_watch){eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), answer_with_sample};
	if (metrics->asked.fd < 0 ||
	    loop_watch(server_loop(metrics->server), &metrics->asked, EPOLLIN) < 0)
		return error_set(error, -errno, "cannot watch an eventfd: %s", strerror(errno));

	if (!metrics->is_held)
		metrics->listener = open_listener(address, error);
	if (metrics->listener < 0)
		return error->code;
	metrics->http = MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL,
					 handle_request, metrics, MHD_OPTION_CONNECTION_LIMIT,
					 MAX_CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
					 MAX_CONNECTIONS_PER_CLIENT, MHD_OPTION_CONNECTION_TIMEOUT,
					 IDLE_SECONDS, MHD_OPTION_END);
	metrics->has_thread =
		metrics->http && pthread_create(&metrics->thread, NULL, run_http, metrics) == 0;
	if (!metrics->has_thread)
		return error_set(error, -ENOMEM,
				 "cannot start the HTTP server: out of memory or threads");
	return 0;
}

struct metrics *metrics_start(struct server *server, const struct target_address *address,
			      int inherited, struct error *error)
{
	struct metrics *metrics = calloc(1, sizeof(*metrics));
	char text[ADDRESS_TEXT_SIZE];

	if (!metrics) {
		error_set(error, -ENOMEM, "--metrics: out of memory");
		return NULL;
	}
	metrics->server = server;
	metrics->listener = inherited;
	metrics->is_held = inherited >= 0;
	sem_init(&metrics->answered, 0, 0);
	if (serve(metrics, address, error) < 0) {
		error_prefix(error, "--metrics %s", address_format(address, text));
		metrics_stop(metrics);
		return NULL;
	}
	return metrics;
}

void metrics_stop(struct metrics *metrics)
{
	if (!metrics)
		return;
	/* A scrape may be waiting for this thread, which is about to wait for it. */
	metrics->is_stopping = true;
	sem_post(&metrics->answered);
	if (metrics->has_thread) {
		shutdown(metrics->listener, SHUT_RDWR); /* wakes it */
		pthread_join(metrics->thread, NULL);
	}
	if (metrics->http)
		MHD_stop_daemon(metrics->http);
	if (metrics->listener >= 0)
		close(metrics->listener);
	if (metrics->asked.fd >= 0) {
		loop_unwatch(server_loop(metrics->server), &metrics->asked);
		close(metrics->asked.fd);
	}
	sem_destroy(&metrics->answered);
	free(metrics);
}

int metrics_listener(const struct metrics *metrics)
{
	return metrics ? metrics->listener : -1;
}

void metrics_hold(struct metrics *metrics, bool is_held)
{
	if (metrics)
		metrics->is_held = is_held;
}

bool metrics_is_busy(const struct metrics *metrics)
{
	return metrics && metrics->is_busy;
}
