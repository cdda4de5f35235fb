/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/worker/buffers.h"

#include "daemon/worker/buffer_stalls.h"
#include "daemon/worker/buffer_waiters.h"

#include <errno.h>
#include <stdlib.h>

#define NEIGHBOUR_MEMORY SECOND

/* One for each page, of which a buffer uses its first. It belongs to whoever has the buffer. */
struct buffer_charge {
	struct buffer_account *host;   /* NULL if it is uncharged */
	struct buffer_account *device; /* NULL once a read has its answer */
	struct buffer_account *holder; /* one of those */
	struct buffer_account *reads;  /* NULL unless it is for a read that has no answer yet */
	uint32_t size;
	bool is_held_by_user, is_for_input;
};

struct buffer_message {
	struct message message;
	struct worker *owner;
	void *buffer;
};

/*
 * Only a pool's owner may touch its accounts, so a connection that has moved tells it by these.
 * They cannot be in the buffer, which a device or a NIC may be reading. There is a pair for each
 * page.
 */
struct buffer_messages {
	struct buffer_message pass, put;
};

static struct worker *owner_of(struct worker *worker, const void *buffer)
{
	if (likely(buffer_pool_owns(&worker->pool, buffer)))
		return worker;

	struct worker *owner = worker->siblings;

	while (!buffer_pool_owns(&owner->pool, buffer))
		owner++;
	return owner;
}

static struct buffer_charge *charge_of(const struct worker *owner, const void *buffer)
{
	return &owner->buffers.charges[(size_t)((const uint8_t *)buffer - owner->pool.base) /
				       BUFFER_PAGE_SIZE];
}

/* Workers and users. */

int worker_buffers_init(struct worker *worker)
{
	struct worker_buffers *buffers = &worker->buffers;

	list_init(&buffers->users);
	list_init(&buffers->waiting);
	for (size_t i = 0; i < ARRAY_SIZE(buffers->for_pool); i++)
		buffer_waiters_init(&buffers->for_pool[i]);
	buffer_accounts_init(&buffers->hosts);
	buffer_accounts_init(&buffers->devices);
	buffer_accounts_init(&buffers->reads);
	loop_task_init(&buffers->serve, buffer_waiters_serve);
	buffer_stalls_init(worker);
	buffers->charges = calloc(worker->pool.size / BUFFER_PAGE_SIZE, sizeof(*buffers->charges));
	buffers->messages =
		calloc(worker->pool.size / BUFFER_PAGE_SIZE, sizeof(*buffers->messages));
	return buffers->charges && buffers->messages ? 0 : -ENOMEM;
}

void worker_buffers_destroy(struct worker *worker)
{
	buffer_accounts_destroy(&worker->buffers.hosts);
	buffer_accounts_destroy(&worker->buffers.devices);
	buffer_accounts_destroy(&worker->buffers.reads);
	free(worker->buffers.charges);
	free(worker->buffers.messages);
}

void buffer_user_join(struct buffer_user *user, struct worker *worker)
{
	user->worker = worker;
	list_init(&user->waiters);
	list_append(&worker->buffers.users, &user->in_worker);
}

void buffer_user_leave(struct buffer_user *user)
{
	list_remove(&user->in_worker);
}

/* Taking. */

size_t worker_pass_budget(const struct worker *worker)
{
	return worker->loop.now < worker->buffers.is_shared_until ? SHARED_PASS_BUDGET
								  : LONE_PASS_BUDGET;
}

static void note_host(struct worker *worker, uintptr_t host)
{
	struct worker_buffers *buffers = &worker->buffers;

	if (buffers->last_host == host)
		return;
	if (buffers->last_host)
		buffers->is_shared_until = worker->loop.now + NEIGHBOUR_MEMORY;
	buffers->last_host = host;
}

static ALWAYS_INLINE void count_start(const struct worker *worker, struct buffer_account *host,
				      size_t size)
{
	host->started = started_in_this_pass(worker, host) + size;
	host->pass = this_pass(worker);
}

static ALWAYS_INLINE void *take(struct buffer_user *user, struct buffer_claim claim,
				struct parties parties)
{
	struct worker *worker = user->worker;
	void *buffer = buffer_pool_get(&worker->pool, claim.size);
	uint32_t size = buffer_footprint(claim.size);
	bool is_write = claim.purpose != BUFFER_FOR_ANSWER;
	struct buffer_account *holder = is_write ? parties.host : parties.device;

	if (unlikely(!buffer))
		return NULL;
	*charge_of(worker, buffer) = (struct buffer_charge){
		parties.host, parties.device,	      holder, parties.reads, size,
		is_write,     is_input(claim.purpose)};
	parties.host->total += size;
	parties.device->total += size;
	holder->held += size;
	if (is_write)
		user->held += size;
	else
		parties.reads->total += size;
	if (is_input(claim.purpose))
		user->held_input += size;
	else
		count_start(worker, parties.host, size);
	note_host(worker, user->host);
	return buffer;
}

__attribute__((noinline)) static void *
get_or_wait(struct buffer_user *user, struct buffer_claim claim, struct buffer_waiter *waiter)
{
	struct worker_buffers *buffers = &user->worker->buffers;
	struct parties parties = parties_to(user, claim);
	enum claim_verdict verdict = judge(user, claim, parties);

	if (likely(verdict == GRANTED) && (likely(list_is_empty(&buffers->waiting)) ||
					   !buffer_waiters_ahead(user, claim, parties))) {
		void *buffer = take(user, claim, parties);

		if (likely(buffer)) {
			if (waiter && unlikely(buffer_waiter_is_waiting(waiter)))
				buffer_waiter_cancel(waiter);
			return buffer;
		}
		verdict = POOL_IS_FRAGMENTED;
	}
	if (waiter)
		buffer_waiter_wait(waiter, claim, parties, verdict);
	return NULL;
}

/* `purpose` is the claim's own, as a constant, so that each gets code without tests of it. */
static ALWAYS_INLINE void *take_if_easy(struct buffer_user *user, struct buffer_claim claim,
					enum buffer_purpose purpose)
{
	claim.purpose = purpose;

	struct parties parties = parties_to(user, claim);

	return likely(is_far_from_limits(user->worker, claim, parties)) ? take(user, claim, parties)
									: NULL;
}

void *buffer_get(struct buffer_user *user, struct buffer_claim claim, struct buffer_waiter *waiter)
{
	void *buffer = NULL;

	if (likely(list_is_empty(&user->worker->buffers.waiting) &&
		   (!waiter || !buffer_waiter_is_waiting(waiter)))) {
		if (claim.purpose == BUFFER_FOR_ANSWER)
			buffer = take_if_easy(user, claim, BUFFER_FOR_ANSWER);
		else if (claim.purpose == BUFFER_FOR_INPUT)
			buffer = take_if_easy(user, claim, BUFFER_FOR_INPUT);
	}
	return likely(buffer) ? buffer : get_or_wait(user, claim, waiter);
}

void *buffer_get_uncharged(struct buffer_waiter *waiter, uint32_t size)
{
	struct worker *worker = waiter->user->worker;
	void *buffer = buffer_pool_get(&worker->pool, size);

	if (buffer) {
		*charge_of(worker, buffer) = (struct buffer_charge){0};
		return buffer;
	}
	buffer_waiter_wait_for_pool(waiter, size);
	return NULL;
}

void buffer_move_charge(struct buffer_user *user, void *from, void *to)
{
	*charge_of(user->worker, to) = *charge_of(user->worker, from);
	*charge_of(user->worker, from) = (struct buffer_charge){0};
}

/* Passing on, and giving back. */

static ALWAYS_INLINE void release_from_user(struct buffer_user *user, struct buffer_charge *charge)
{
	user->held -= charge->size;
	if (charge->is_for_input)
		user->held_input -= charge->size;
	charge->is_held_by_user = false;
	if (unlikely(!list_is_empty(&user->waiters)))
		buffer_user_wake(user);
}

void buffer_pass_to_host(struct buffer_user *user, void *buffer)
{
	/*
	 * The last answer of an authentication comes with its queue from the control thread. Only
	 * the owner may touch its accounts, so that buffer keeps its charge until it is freed.
	 */
	if (unlikely(!buffer_pool_owns(&user->worker->pool, buffer)))
		return;

	struct buffer_charge *charge = charge_of(user->worker, buffer);

	charge->device->held -= charge->size;
	charge->device->total -= charge->size;
	charge->reads->total -= charge->size;
	charge->device = charge->reads = NULL;
	charge->holder = charge->host;
	charge->host->held += charge->size;
	charge->is_held_by_user = true;
	user->held += charge->size;
	wake_waiters(user->worker);
}

static struct buffer_messages *messages_of(const struct worker *owner,
					   const struct buffer_charge *charge)
{
	return &owner->buffers.messages[charge - owner->buffers.charges];
}

static void tell_owner(struct worker *owner, void *buffer, struct buffer_message *message,
		       void (*handle)(struct message *message))
{
	*message = (struct buffer_message){.owner = owner, .buffer = buffer};
	worker_post(owner, &message->message, handle);
}

static ALWAYS_INLINE void charge_to_device(struct worker *owner, struct buffer_charge *charge)
{
	charge->host->held -= charge->size;
	charge->holder = charge->device;
	charge->device->held += charge->size;
	wake_waiters(owner);
}

static void handle_pass(struct message *message)
{
	const struct buffer_message *pass = container_of(message, struct buffer_message, message);

	charge_to_device(pass->owner, charge_of(pass->owner, pass->buffer));
}

void buffer_pass_to_device(struct buffer_user *user, void *buffer)
{
	struct worker *owner = owner_of(user->worker, buffer);
	struct buffer_charge *charge = charge_of(owner, buffer);

	release_from_user(user, charge);
	if (likely(owner == user->worker)) {
		charge_to_device(owner, charge);
		return;
	}
	wake_waiters(user->worker);
	/* A mailbox keeps its order, so this comes before the buffer or its user is back there. */
	tell_owner(owner, buffer, &messages_of(owner, charge)->pass, handle_pass);
}

static ALWAYS_INLINE void return_to_pool(struct worker *owner, void *buffer,
					 const struct buffer_charge *charge)
{
	if (likely(charge->host)) {
		charge->holder->held -= charge->size;
		charge->host->total -= charge->size;
		if (charge->device)
			charge->device->total -= charge->size;
		if (unlikely(charge->reads))
			charge->reads->total -= charge->size;
	}
	buffer_pool_put(&owner->pool, buffer);
	wake_waiters(owner);
}

static void handle_put(struct message *message)
{
	const struct buffer_message *put = container_of(message, struct buffer_message, message);

	return_to_pool(put->owner, put->buffer, charge_of(put->owner, put->buffer));
}

void buffer_put(struct buffer_user *user, void *buffer)
{
	struct worker *owner = owner_of(user->worker, buffer);
	struct buffer_charge *charge = charge_of(owner, buffer);

	if (charge->is_held_by_user)
		release_from_user(user, charge);
	if (likely(owner == user->worker)) {
		return_to_pool(owner, buffer, charge);
		return;
	}
	wake_waiters(user->worker);
	tell_owner(owner, buffer, &messages_of(owner, charge)->put, handle_put);
}
