/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/mirror_set.h"

#include "nvme/support/log.h"

#include <stdlib.h>

#define STOP_MARGIN (2 * SECOND) /* beyond the time in which a member that hangs is dropped */

void mirror_set_init(struct mirror_set *mirrors, struct server *server)
{
	*mirrors = (struct mirror_set){.server = server,
				       .unstored = json_object_new_object(),
				       .attempts = json_object_new_object()};
}

void mirror_set_destroy(struct mirror_set *mirrors)
{
	json_object_put(mirrors->unstored);
	json_object_put(mirrors->attempts);
}

static struct mirror *running_mirror_of(const struct bdev *bdev)
{
	return bdev && !bdev->is_leaving ? mirror_of(bdev) : NULL;
}

struct mirror *mirror_set_next(const struct mirror_set *mirrors, struct mirror *previous)
{
	struct list *stacks = &server_bdevs(mirrors->server)->stacks;
	struct list *link = previous ? &mirror_bdev(previous)->stack->in_set : stacks;

	while ((link = link->next) != stacks) {
		struct bdev_stack *stack = container_of(link, struct bdev_stack, in_set);
		struct mirror *mirror = list_is_empty(&stack->devices)
						? NULL
						: running_mirror_of(list_first(
							  &stack->devices, struct bdev, in_stack));

		if (mirror)
			return mirror;
	}
	return NULL;
}

struct mirror *mirror_set_find(const struct mirror_set *mirrors, const char *name)
{
	return running_mirror_of(bdev_set_find(server_bdevs(mirrors->server), name));
}

struct stopping {
	struct mirror_call call;
	struct loop *loop;
	struct loop_timer patience;
	bool has_ended, is_abandoned;
};

static void stopped(struct mirror_call *call)
{
	struct stopping *stopping = container_of(call, struct stopping, call);

	stopping->has_ended = true;
	if (stopping->is_abandoned)
		free(stopping);
	else
		loop_stop(stopping->loop);
}

static void end_wait(struct loop_timer *timer)
{
	loop_stop(container_of(timer, struct stopping, patience)->loop);
}

/* A mirror that does not stop is opened as after a kill, which loses nothing. */
static void stop_one(struct loop *loop, struct mirror *mirror)
{
	struct stopping *stopping = malloc(sizeof(*stopping));
	const char *name = mirror_bdev(mirror)->name;
	struct mirror_info info;

	if (!stopping)
		return;
	*stopping = (struct stopping){{.reply_to = &loop->mailbox, .done = stopped}, .loop = loop};
	mirror_get_info(mirror, &info);

	uint64_t deadline = clock_now() + info.timeout + STOP_MARGIN;

	loop_timer_init(&stopping->patience, end_wait);
	loop_timer_set(loop, &stopping->patience, deadline);
	mirror_stop(mirror, &stopping->call);
	while (!stopping->has_ended && loop->now < deadline)
		loop_run(loop);
	loop_timer_cancel(&stopping->patience);
	if (!stopping->has_ended) {
		log_error("mirror %s: its last member does not answer", name);
		stopping->is_abandoned = true;
		return;
	}
	if (stopping->call.result < 0)
		log_error("%s", stopping->call.error.text);
	free(stopping);
}

void mirror_set_stop(struct mirror_set *mirrors)
{
	if (!mirrors->server)
		return;
	for (unsigned level = BDEV_MAX_LEVEL; level > 0; level--)
		mirror_set_for_each(mirror, mirrors)
			if (bdev_level(mirror_bdev(mirror)) == level)
				stop_one(server_loop(mirrors->server), mirror);
}
