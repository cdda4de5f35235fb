/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/upgrade.h"

#include "daemon/upgrade/link.h"
#include "daemon/upgrade/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define TICK MILLISECOND

static struct loop *loop_of(const struct upgrade *upgrade)
{
	return server_loop(upgrade->service->server);
}

static void take_message(struct upgrade *upgrade, const struct link_message *message)
{
	switch (message->type) {
	case LINK_SPAWNED:
		upgrade->has_successor = true;
		memcpy(upgrade->program, message->text, sizeof(upgrade->program));
		break;
	case LINK_REFUSED:
		error_set(&upgrade->refusal, message->value, "%s", message->text);
		break;
	case LINK_SUCCESSOR_ENDED:
		upgrade->has_successor = false;
		upgrade->successor_status = message->value;
		break;
	case LINK_PREDECESSOR:
		upgrade->has_predecessor = true;
		upgrade->predecessor = message->value;
		break;
	case LINK_COMMITTED:
		upgrade->is_committed = true;
		break;
	case LINK_PREDECESSOR_ENDED:
		upgrade->has_predecessor = false;
		break;
	default:
		break;
	}
}

static void hear_parent(struct upgrade *upgrade)
{
	struct link_message message;
	int result, fd;

	while (!(result = link_receive(upgrade->link.fd, &message, &fd))) {
		take_message(upgrade, &message);
		if (fd < 0)
			continue;
		if (upgrade->channel >= 0)
			close(upgrade->channel);
		upgrade->channel = fd;
	}
	/* The parent has been killed, and the kernel is about to kill us, or has replaced us. */
	if (result == -EPIPE && !(upgrade->call && upgrade->is_committed))
		_exit(EXIT_FAILURE);
}

static void link_ready(struct loop_watch *watch, uint32_t events)
{
	struct upgrade *upgrade = container_of(watch, struct upgrade, link);

	(void)events;
	hear_parent(upgrade);
	loop_stop(loop_of(upgrade));
}

static void tick(struct loop_timer *timer)
{
	loop_stop(loop_of(container_of(timer, struct upgrade, tick)));
}

void upgrade_init(struct upgrade *upgrade, int link, struct rpc_service *service,
		  struct rpc_listener *listener, struct socket_file *socket)
{
	*upgrade = (struct upgrade){.service = service,
				    .listener = listener,
				    .socket = socket,
				    .link = {link, link_ready},
				    .channel = -1};
	loop_timer_init(&upgrade->tick, tick);
	service->upgrade = upgrade;
}

int upgrade_start(struct upgrade *upgrade, struct error *error)
{
	int result = loop_watch(loop_of(upgrade), &upgrade->link, EPOLLIN);

	if (result < 0)
		return error_set(error, result, "cannot watch the parent process: %s",
				 strerror(-result));
	return 0;
}

void upgrade_stop(struct upgrade *upgrade)
{
	loop_unwatch(loop_of(upgrade), &upgrade->link);
	parcel_free(upgrade->setup);
	parcel_free(upgrade->saved);
}

void upgrade_cancel(struct upgrade *upgrade)
{
	if (upgrade->call)
		rpc_fail(upgrade->call, -ECANCELED, "the daemon is stopping");
	upgrade->call = NULL;
}

void upgrade_notify(const struct upgrade *upgrade, const char *state)
{
	link_send(upgrade->link.fd, LINK_NOTIFY, 0, state, -1);
}

void upgrade_abandon_if_due(struct upgrade *upgrade)
{
	if (!upgrade->must_abandon || upgrade->has_successor)
		return;
	upgrade->must_abandon = false;
	parts_abandon(upgrade->service->server);
}

bool upgrade_work(struct upgrade *upgrade)
{
	if (upgrade->setup && !upgrade->has_predecessor)
		upgrade_finish(upgrade);
	else if (upgrade->must_abandon && !upgrade->has_successor)
		upgrade_abandon_if_due(upgrade);
	else if (upgrade->call)
		upgrade_hand_over(upgrade);
	else
		return false;
	return true;
}

bool upgrade_serve_until(struct upgrade *upgrade, upgrade_condition *holds, uint64_t deadline)
{
	while (!holds(upgrade)) {
		if (upgrade->service->stop_requested || clock_now() >= deadline)
			return false;
		loop_timer_set(loop_of(upgrade), &upgrade->tick, clock_now() + TICK);
		loop_run(loop_of(upgrade));
		loop_timer_cancel(&upgrade->tick);
	}
	return true;
}

bool upgrade_block_until(struct upgrade *upgrade, upgrade_condition *holds, uint64_t deadline)
{
	for (hear_parent(upgrade); !holds(upgrade); hear_parent(upgrade)) {
		uint64_t left = time_since(clock_now(), deadline);

		if (!left)
			return false;
		poll(&(struct pollfd){upgrade->link.fd, POLLIN, 0}, 1,
		     (int)(MIN(left, SECOND) / MILLISECOND + 1));
	}
	return true;
}

bool upgrade_has_stop_signal(void)
{
	sigset_t pending;

	return sigpending(&pending) == 0 &&
	       (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT) ||
		sigismember(&pending, SIGHUP));
}

bool upgrade_channel_is_readable(struct upgrade *upgrade)
{
	return poll(&(struct pollfd){upgrade->channel, POLLIN, 0}, 1, 0) > 0;
}

void upgrade_make_room_for_descriptors(const struct upgrade *upgrade, uint64_t count)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;

	int fd = fcntl(upgrade->link.fd, F_DUPFD_CLOEXEC, MIN(count, limit.rlim_cur - 1));

	if (fd >= 0)
		close(fd);
}
