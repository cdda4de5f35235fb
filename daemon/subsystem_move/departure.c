/* SPDX-License-Identifier: BSD-3-Clause */
/* The source's methods. record.h has their order. */
#include "daemon/move/identifiers.h"
#include "daemon/subsystem_move/copies.h"
#include "daemon/subsystem_move/definition.h"
#include "daemon/subsystem_move/keys.h"
#include "daemon/subsystem_move/step.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/target/handover.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* If the switch has not got to its commit by then, the source serves again. */
#define LONGEST_PAUSE (2 * SECOND)
#define POLL_PERIOD MILLISECOND
#define MAX_RESERVATIONS_SIZE (960 * KIB) /* so that they fit in one request */

static int check_can_move(const struct state *state, const struct target_subsystem *subsystem,
			  struct error *error)
{
	unsigned count = 0;

	if (!state->keeps_objects)
		return error_set(error, -EROFS,
				 "the source was started with --empty, so it would forget the "
				 "move's link at a restart; start it without");
	if (subsystem->is_discovery || subsystem->is_private)
		return error_set(error, -EINVAL, "subsystem %s belongs to its daemon; name another",
				 subsystem->nqn);
	if (subsystem->admits_first_address)
		return error_set(error, -EPERM,
				 "subsystem %s belongs to the first address that connects, which "
				 "might be a stranger's at the destination; list its hosts with "
				 "`nvmfxd host add`, and run `nvmfxd host remove --any`",
				 subsystem->nqn);
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid), count++) {
		if (each->is_shared)
			return error_set(error, -EINVAL,
					 "namespace %u is shared with another daemon, whose writes "
					 "the copy would miss; export it unshared first",
					 each->nsid);
		if (namespace_lacks_device(each))
			return error_set(error, -ENODEV,
					 "namespace %u lacks its device; `nvmfxd status` says why",
					 each->nsid);
		if (target_check_namespace_stays(each, error) < 0)
			return error->code;
	}
	if (!count || count > SUBSYSTEM_MOVE_MAX_NAMESPACES)
		return error_set(error, -EINVAL,
				 "subsystem %s has %u namespaces, and a move takes 1 to %d",
				 subsystem->nqn, count, SUBSYSTEM_MOVE_MAX_NAMESPACES);
	return 0;
}

static int make_record(struct key_step *key, struct target_subsystem *subsystem)
{
	struct move_step *step = &key->step;
	struct state *state = step->call->service->state;
	struct error *error = &step->error;
	uint16_t first, last;
	char id[UUID_STR_LEN];
	uuid_t random;

	if (step->phase != SUBSYSTEM_STAYS)
		return error_set(error, -EBUSY, "subsystem %.230s has a move in phase %s already",
				 step->nqn, subsystem_phase_names[step->phase]);
	if (!subsystem)
		return error_set(error, -ENOENT, "there is no subsystem \"%.300s\"", step->nqn);
	if (check_can_move(state, subsystem, error) < 0 ||
	    target_subsystem_choose_other_cntlids(subsystem, &first, &last, error) < 0)
		return error->code;
	uuid_generate_random(random);
	uuid_unparse_lower(random, id);
	step->record = json_object_new_object();
	json_set_text(step->record, "id", id);
	json_set_number(step->record, "min_cntlid", first);
	json_set_number(step->record, "max_cntlid", last);
	if (moved_keys_make_link_key(key) < 0 ||
	    subsystem_move_put_phase(state, step->nqn, step->record, SUBSYSTEM_PREPARING, error) <
		    0)
		return error->code;
	subsystem_move_apply(state, subsystem);
	step->result = json_object_new_string(id);
	return 0;
}

static const struct rpc_param begin_params[] = {
	{"nqn", RPC_TEXT(struct move_step, nqn), .required = true},
	{0},
};

static void end_beginning(struct rpc_call *call, void *state)
{
	(void)call;
	move_step_end_when_stored(state);
}

static void begin(struct rpc_call *call, void *state)
{
	struct key_step *key = state;

	if (!move_step_open(call, &key->step))
		return;
	if (make_record(key, move_step_subsystem(&key->step)) < 0) {
		explicit_bzero(key->text, sizeof(key->text));
		move_step_end(&key->step);
		return;
	}
	rpc_run_in_background(call, &key->background, moved_keys_write_file, end_beginning);
}

static void enter_phase(struct move_step *step, enum subsystem_phase phase)
{
	struct rpc_service *service = step->call->service;

	if (subsystem_move_put_phase(service->state, step->nqn, step->record, phase,
				     &step->error) == 0)
		subsystem_copies_review(service, step->nqn);
}

static const struct rpc_param copy_params[] = {
	MOVE_STEP_PARAMS,
	{"max_rate", RPC_IS_NUMBER(uint64_t)},
	{0},
};

static void copy(struct rpc_call *call, void *state)
{
	struct move_step *step = state;

	if (!move_step_begin(call, step, PHASE_BIT(PREPARING) | PHASE_BIT(COPYING)))
		return;
	if (json_get(call->params, "max_rate"))
		json_set_number(step->record, "max_rate",
				json_get_number(call->params, "max_rate"));
	enter_phase(step, SUBSYSTEM_COPYING);
	move_step_end_when_stored(step);
}

static void cancel(struct rpc_call *call, void *state)
{
	struct move_step *step = state;

	if (!move_step_begin(call, step,
			     PHASE_BIT(PREPARING) | PHASE_BIT(COPYING) | PHASE_BIT(CANCELLED)))
		return;
	if (subsystem_copies_forget_progress(call->service->state, step->id, &step->error) == 0)
		enter_phase(step, SUBSYSTEM_CANCELLED);
	move_step_end_when_stored(step);
}

/*
 * The switch: flush while hosts still write, so that little is left for the pause; stop them; wait
 * for their writes and changes of reservations; flush again; and commit.
 */

struct giving_up {
	struct move_step step;
	const char *digest;
	bool force;

	struct list in_switches;
	uint64_t deadline; /* 0 until hosts are stopped */
	struct loop_timer timer;
	struct write_wait *wait;
	bool is_flushing;
};

/* Apart from the call, which may give up on a write that hangs. */
struct write_wait {
	struct access_change change;
	struct giving_up *owner; /* NULL once it has */
};

static struct list switches = {&switches, &switches};

static const struct rpc_param give_up_params[] = {
	MOVE_STEP_PARAMS,
	{"digest", RPC_TEXT(struct giving_up, digest)},
	{"hosts", RPC_UNCHECKED},
	{"force", RPC_FLAG(struct giving_up, force)},
	{0},
};

static void leave_switch(struct giving_up *self)
{
	struct target_subsystem *subsystem = move_step_subsystem(&self->step);

	list_remove(&self->in_switches);
	loop_timer_cancel(&self->timer);
	if (self->wait)
		self->wait->owner = NULL;
	if (self->is_flushing)
		subsystem_copies_abandon_flush(self->step.nqn);
	if (subsystem)
		subsystem_move_apply(self->step.call->service->state, subsystem);
}

static void turn_back(struct giving_up *self)
{
	if (self->deadline)
		log_warning("%s: is served here again, as its switch failed: %s", self->step.nqn,
			    self->step.error.text);
	leave_switch(self);
	move_step_end(&self->step);
}

/* The command has compared the two daemons. This checks that what it saw here still holds. */
static int check_is_as_seen(struct giving_up *self)
{
	struct move_step *step = &self->step;
	const struct target_subsystem *subsystem = move_step_subsystem(step);
	char digest[UUID_STR_LEN];

	if (move_step_check(step, PHASE_BIT(COPYING)) < 0)
		return step->error.code;
	if (!subsystem)
		return error_set(&step->error, -ENOENT, "the subsystem has been removed");

	json_object *users = self->force ? NULL : subsystem_describe_users(subsystem);

	subsystem_digest(json_set(step->record, "definition", subsystem_define(subsystem)), digest);
	if (strcmp(digest, self->digest ?: "") != 0)
		error_set(&step->error, -EAGAIN, "the subsystem has just been changed");
	model_for_each(key, user, users)
		if (!json_get_flag(json_get(step->call->params, "hosts"), key))
			error_set(&step->error, -EAGAIN, "host %s has no path at the destination",
				  json_get_text(user, "nqn"));
	json_object_put(users);
	return step->error.code;
}

/* As texts, since a request may have only so many objects. */
static int keep_reservations(struct move_step *step, const struct target_subsystem *subsystem)
{
	json_object *all = model_child(step->record, "reservations");

	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		json_object *table = target_namespace_export_reservations(each);

		json_set_text(all, nsid_key(each->nsid).text,
			      json_serialize(table, JSON_C_TO_STRING_PLAIN));
		json_object_put(table);
	}
	if (strlen(json_serialize(all, JSON_C_TO_STRING_PLAIN) ?: "") > MAX_RESERVATIONS_SIZE)
		return error_set(&step->error, -E2BIG,
				 "the subsystem has too many registrants to hand over; have hosts "
				 "unregister some");
	return 0;
}

static void hand_over(struct move_step *step)
{
	step->result = json_object_get(json_get(step->record, "reservations"));
	move_step_end_when_stored(step);
}

/* The store may make the record durable at any time from now on, so there is no way back. */
static void commit(struct giving_up *self)
{
	struct move_step *step = &self->step;
	const struct target_subsystem *subsystem = move_step_subsystem(step);

	json_set_text(step->record, "tls", subsystem_strictest_tls(subsystem));
	if (keep_reservations(step, subsystem) == 0)
		enter_phase(step, SUBSYSTEM_GIVEN_UP);
	if (step->error.code) {
		turn_back(self);
		return;
	}
	identifiers_note_departure(step->call->service->state, subsystem);
	log_info("%s: is given up to another daemon, and is not served here again", step->nqn);
	leave_switch(self);
	hand_over(step);
}

static void stop_hosts(struct giving_up *self);

static void flushed(void *context, const struct error *failure)
{
	struct giving_up *self = context;

	self->is_flushing = false;
	if (failure)
		error_set(&self->step.error, -EAGAIN, "cannot flush the destination: %s",
			  failure->text);
	if (failure || check_is_as_seen(self) < 0)
		turn_back(self);
	else if (self->deadline)
		commit(self);
	else
		stop_hosts(self);
}

static void flush(struct giving_up *self)
{
	struct move_step *step = &self->step;

	self->is_flushing = subsystem_copies_flush(step->call->service, step->nqn, flushed, self,
						   &step->error) == 0;
	if (!self->is_flushing)
		turn_back(self);
}

static void look_again(struct giving_up *self, uint64_t at)
{
	loop_timer_set(server_loop(self->step.call->service->server), &self->timer, at);
}

static void advance(struct loop_timer *timer)
{
	struct giving_up *self = container_of(timer, struct giving_up, timer);
	const struct target_subsystem *subsystem = move_step_subsystem(&self->step);

	if (clock_now() >= self->deadline) {
		error_set(&self->step.error, -EAGAIN, "%s within %d s",
			  self->is_flushing ? "the destination did not flush"
					    : "the hosts' last commands did not end",
			  (int)(LONGEST_PAUSE / SECOND));
		turn_back(self);
	} else if (self->wait || self->is_flushing) {
		look_again(self, self->deadline);
	} else if (subsystem && !target_subsystem_reservations_are_settled(subsystem)) {
		look_again(self, clock_now() + POLL_PERIOD);
	} else {
		look_again(self, self->deadline);
		flush(self);
	}
}

static void writes_ended(struct access_change *change)
{
	struct write_wait *wait = container_of(change, struct write_wait, change);
	struct giving_up *self = wait->owner;

	free(wait);
	if (!self)
		return;
	self->wait = NULL;
	advance(&self->timer);
}

static void stop_hosts(struct giving_up *self)
{
	self->wait = malloc(sizeof(*self->wait));
	if (!self->wait) {
		error_set(&self->step.error, -ENOMEM, "out of memory");
		turn_back(self);
		return;
	}
	*self->wait = (struct write_wait){.change.done = writes_ended, .owner = self};
	self->deadline = clock_now() + LONGEST_PAUSE;
	look_again(self, self->deadline);
	target_subsystem_force_ana_state(move_step_subsystem(&self->step), NVME_ANA_STATE_CHANGE,
					 &self->wait->change);
}

static void give_up(struct rpc_call *call, void *state)
{
	struct giving_up *self = state;
	struct move_step *step = &self->step;

	if (!move_step_begin(call, step, PHASE_BIT(COPYING) | PHASE_BIT(GIVEN_UP)))
		return;
	if (step->phase == SUBSYSTEM_GIVEN_UP) {
		hand_over(step);
		return;
	}

	const struct error *unstored = store_failure(call->service->state->store);

	list_for_each(struct giving_up, other, &switches, in_switches)
		if (strcmp(other->step.nqn, step->nqn) == 0)
			error_set(&step->error, -EAGAIN, "another command is switching it");
	if (unstored)
		error_set(&step->error, -EAGAIN, "the source cannot store its state: %s",
			  unstored->text);
	if (step->error.code || check_is_as_seen(self) < 0) {
		move_step_end(step);
		return;
	}
	loop_timer_init(&self->timer, advance);
	list_append(&switches, &self->in_switches);
	flush(self);
}

const struct rpc_method rpc_departure_methods[] = {
	{"nvmfx_subsystem_move_begin", begin, begin_params, MOVE_STEP_STATE(struct key_step)},
	{"nvmfx_subsystem_move_copy", copy, copy_params, MOVE_STEP_STATE(struct move_step)},
	{"nvmfx_subsystem_move_cancel", cancel, move_step_params,
	 MOVE_STEP_STATE(struct move_step)},
	{"nvmfx_subsystem_move_give_up", give_up, give_up_params,
	 MOVE_STEP_STATE(struct giving_up)},
	{0},
};
