/* SPDX-License-Identifier: BSD-3-Clause */
/* The thread that watches a remote controller, and replaces its association when that is lost. */
#include "nvme/bdev/remote/controller.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

#define TICK_MS 200
#define RECALL_PAUSE_MS 1
#define FIRST_PROBE_PAUSE_MS 10
#define LONGEST_PROBE_PAUSE_MS 640
#define STOP_TIMEOUT (10 * SECOND)

static bool is_stopping(const struct remote *remote)
{
	return remote->stop_deadline != NEVER;
}

static void wake_workers(const struct remote *remote, bool idle_ones_too)
{
	for (unsigned i = 0; i < remote->set->thread_count; i++) {
		if (idle_ones_too || remote->queues[i].is_busy)
			eventfd_write(remote->queues[i].thread->wake_fd, 1);
	}
}

static void fail_io(struct remote *remote, nvme_status_t status)
{
	remote->failure_status = status;
	remote->fail_io_at = NEVER;
	bdev_set_report_reach(remote->set, remote->label);
	wake_workers(remote, true);
}

static bool awaits_old_controller(const struct remote *remote)
{
	return remote->old_controller_expires_at != NEVER;
}

static void note_old_controller_gone(struct remote *remote)
{
	remote->old_controller_expires_at = NEVER;
	remote->has_unanswered_write = false;
	wake_workers(remote, false);
}

/* Every wait of the supervisor calls this, so that these deadlines are kept. */
static void run_timers(struct remote *remote)
{
	uint64_t now = clock_now();

	if (now >= remote->fail_io_at) {
		log_error("%s: I/O fails until the connection is back", remote->label);
		fail_io(remote, NVME_SC_INTERNAL);
	}
	if (now >= remote->old_controller_expires_at)
		note_old_controller_gone(remote);
	if (now >= remote->next_tick) {
		remote->next_tick = now + TICK_MS * MILLISECOND;
		wake_workers(remote, false);
	}
}

static bool keeps_waiting(struct host_wait_hook *wait_hook)
{
	struct remote *remote = container_of(wait_hook, struct remote, wait_hook);

	run_timers(remote);
	if (remote->state == REMOTE_FAILED)
		return awaits_old_controller(remote) && !remote->is_closing;
	return !is_stopping(remote) ||
	       (remote->state == REMOTE_CONNECTED && clock_now() < remote->stop_deadline);
}

static void sleep_on(const struct remote *remote, struct pollfd other, int milliseconds)
{
	struct pollfd waiters[] = {{remote->wakeup, POLLIN, 0}, other};
	eventfd_t ignored;

	if (poll(waiters, ARRAY_SIZE(waiters), milliseconds) > 0 && waiters[0].revents)
		eventfd_read(remote->wakeup, &ignored);
}

static void sleep_briefly(struct remote *remote, int milliseconds)
{
	sleep_on(remote, (struct pollfd){.fd = -1}, milliseconds);
	run_timers(remote);
}

static void lend_pairs(struct remote *remote)
{
	for (unsigned i = 0; i < remote->namespace_count; i++)
		remote->namespaces[i].original.ns.max_command_length =
			remote_max_command_length(remote);
	remote->fail_io_at = NEVER;
	remote->failure_status = NVME_SC_SUCCESS;
	remote->is_awaited = false;
	remote->association_count++;
	remote->state = REMOTE_CONNECTED;
	for (unsigned i = 0; i < remote->set->thread_count; i++)
		remote->queues[i].holder = HELD_BY_NOBODY;
	bdev_set_report_reach(remote->set, remote->label);
	wake_workers(remote, true);
}

/* A pair's own failure replaces `cause`. */
static void recall_pairs(struct remote *remote, struct error *cause)
{
	for (unsigned i = 0; i < remote->set->thread_count; i++)
		remote->queues[i].is_recalled = true;
	wake_workers(remote, true);
	for (unsigned i = 0; i < remote->set->thread_count; i++) {
		struct remote_queue *queue = &remote->queues[i];

		while (!atomic_compare_exchange_strong(&queue->holder,
						       &(enum remote_holder){HELD_BY_NOBODY},
						       HELD_BY_SUPERVISOR) &&
		       !remote->is_closing)
			sleep_briefly(remote, RECALL_PAUSE_MS);
		queue->is_recalled = false;
		if (queue->pair->failure.code)
			*cause = queue->pair->failure;
	}
	if (remote->is_closing)
		remote_flush_for_closing(remote);
	remote_close_pairs(remote);
}

/* Returns when the association must end. */
static void watch(struct remote *remote, struct error *cause)
{
	while (!remote->is_closing && !remote_serve_admin_queue(remote, cause)) {
		for (unsigned i = 0; i < remote->set->thread_count; i++) {
			const struct remote_queue *queue = &remote->queues[i];

			if (queue->is_recalled ||
			    (queue->is_busy && clock_now() >= remote->stop_deadline)) {
				error_set(cause, -ETIMEDOUT, "I/O is still unanswered");
				return;
			}
		}

		const struct pollfd admin = nvmfx_queue_pollfd(remote->controller->admin);

		pthread_mutex_unlock(&remote->admin_lock);
		sleep_on(remote, admin, TICK_MS);
		pthread_mutex_lock(&remote->admin_lock);
		run_timers(remote);
	}
}

static void schedule_next_attempt(struct remote *remote)
{
	remote->next_attempt = clock_now() + MAX(remote->options.reconnect_delay, 1) * SECOND;
}

/* Linux's target reports a shutdown as complete at once, but keeps a controller that has I/O. */
static int wait_for_old_controller(struct remote *remote, struct error *error)
{
	for (int pause = FIRST_PROBE_PAUSE_MS; awaits_old_controller(remote);
	     pause = MIN(2 * pause, LONGEST_PROBE_PAUSE_MS)) {
		int found = remote_find_old_controller(remote, error);

		if (found < 0)
			return found;
		if (is_stopping(remote))
			return error_set(error, -ECANCELED, "it is being detached");
		if (found)
			sleep_briefly(remote, pause);
		else
			note_old_controller_gone(remote);
	}
	return 0;
}

/* After the last attempt. A write that failed now could still land on its host's next one. */
static void outlast_old_controller(struct remote *remote)
{
	struct error ignored;

	while (keeps_waiting(&remote->wait_hook)) {
		if (remote_find_old_controller(remote, &ignored) == 0)
			note_old_controller_gone(remote);
		else
			sleep_briefly(remote, LONGEST_PROBE_PAUSE_MS);
	}
}

static int attempt(struct remote *remote, struct error *error)
{
	remote->state = REMOTE_CONNECTING;
	schedule_next_attempt(remote);
	if (wait_for_old_controller(remote, error))
		return error->code;

	int count = remote_connect(remote, error) ?: remote_check_namespaces(remote, error);

	/* A target that is starting may listen before it has its namespaces. */
	if (count == 0)
		error_set(error, -ENOENT, "it has none of the original namespaces");
	if (count > 0 && !remote_open_pairs(remote, error))
		return 0;
	remote_disconnect(remote);
	return error->code;
}

/* False if the controller is being detached. */
static bool await_attempt(struct remote *remote)
{
	for (uint64_t now; !is_stopping(remote) && (now = clock_now()) < remote->next_attempt;) {
		remote->state = REMOTE_BETWEEN_ATTEMPTS;
		sleep_briefly(remote,
			      MIN(howmany(remote->next_attempt - now, MILLISECOND), TICK_MS));
	}
	return !is_stopping(remote);
}

static bool reconnect(struct remote *remote)
{
	const struct remote_options *options = &remote->options;
	uint64_t lost_at = clock_now();
	uint64_t give_up_at =
		options->loss_timeout > 0 ? lost_at + options->loss_timeout * SECOND : NEVER;
	struct error error;
	int reported = 0;

	remote->fail_io_at =
		options->io_fail_timeout ? lost_at + options->io_fail_timeout * SECOND : give_up_at;

	uint64_t linger_time =
		remote->controller ? host_fabrics_linger_time(remote->controller) : 0;

	remote_disconnect(remote);
	if (remote->has_unanswered_write) {
		remote->old_controller_expires_at = clock_now() + linger_time;
		log_warning(
			"%s: unanswered writes may still land, so they wait until the target has "
			"dropped their controller, for at most %u s",
			remote->label, (unsigned)howmany(linger_time, SECOND));
	}
	while (await_attempt(remote)) {
		if (!attempt(remote, &error)) {
			log_info("%s: connected again", remote->label);
			return true;
		}
		if (error.code != reported && !is_stopping(remote))
			log_warning("%s: not back yet: %s", remote->label, error.text);
		reported = error.code;
		remote->is_awaited = true;
		bdev_set_report_reach(remote->set, remote->label);
		if (clock_now() >= give_up_at) {
			log_error("%s: gave up after %d s; detach it and attach it again",
				  remote->label, options->loss_timeout);
			break;
		}
		if (!options->loss_timeout && !remote->failure_status)
			remote->fail_io_at = 0;
	}
	return false;
}

static void keep_connected(struct remote *remote)
{
	struct error cause;

	while (remote->state == REMOTE_CONNECTED || reconnect(remote)) {
		lend_pairs(remote);
		watch(remote, &cause);
		recall_pairs(remote, &cause);
		if (remote->is_closing)
			return;
		log_warning("%s: %s", remote->label, cause.text);
		remote->state = REMOTE_CONNECTING;
	}
	remote->state = REMOTE_FAILED;
	fail_io(remote, NVME_SC_INTERNAL | NVME_SC_DNR);
	outlast_old_controller(remote);
}

static void *supervise(void *argument)
{
	struct remote *remote = argument;

	pthread_mutex_lock(&remote->admin_lock);
	keep_connected(remote);
	pthread_mutex_unlock(&remote->admin_lock);
	return NULL;
}

void remote_supervisor_init(struct remote *remote)
{
	remote->state = REMOTE_CONNECTING;
	pthread_mutex_init(&remote->admin_lock, NULL);
	remote->wait_hook.keeps_waiting = keeps_waiting;
	remote->stop_deadline = remote->fail_io_at = remote->old_controller_expires_at = NEVER;
}

int remote_supervisor_start(struct remote *remote, struct error *error)
{
	pthread_attr_t attributes;
	sigset_t all_signals;

	if (remote->controller)
		remote->state = REMOTE_CONNECTED;
	sigfillset(&all_signals);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all_signals);

	int cause = pthread_create(&remote->supervisor, &attributes, supervise, remote);

	pthread_attr_destroy(&attributes);
	if (cause)
		return error_set(error, -cause, "cannot start a thread: %s", strerror(cause));
	pthread_setname_np(remote->supervisor, "nvmfx-remote");
	remote->has_supervisor = true;
	return 0;
}

void remote_supervisor_prepare_stop(struct remote *remote)
{
	remote->stop_deadline = clock_now() + STOP_TIMEOUT;
	eventfd_write(remote->wakeup, 1);
}

void remote_supervisor_stop(struct remote *remote)
{
	if (!remote->has_supervisor)
		return;
	remote->is_closing = true;
	remote_supervisor_prepare_stop(remote);
	pthread_join(remote->supervisor, NULL);
}
