/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reservations.
 *
 * A namespace points to a table, which workers read without a lock, and only while
 * NS_RESERVED is closed. But for reservation_table_bind(), the control thread never changes a
 * table: it replaces it. See reservation_changes.c.
 */
#pragma once

#include "nvme/support/json.h"
#include "nvme/target/queue.h"
#include "nvme/target/reservation_table.h"

#define RESERVATION_LOG_ENTRIES 64

struct log_window;
struct namespace_state;
struct reservation_record;

/* Of one namespace. All but `table` is the control thread's. */
struct reservations {
	_Atomic(struct reservation_table *) table;
	struct reservation_record *record; /* NULL until it has a table of its own */
	struct list changes;		   /* the first is under way */
	uint8_t masked_notices;
	void (*when_idle)(struct namespace_state *state);
	struct message became_idle;

	/* With a file. */
	char *path, *real_path;
	bool is_in_file; /* the last change went there too */
	struct list in_target;
};

/* Of one controller: the notifications that its host has not read, oldest first. */
struct reservation_log {
	uint64_t last_number;
	unsigned count;
	struct reservation_notification {
		uint64_t number;
		uint32_t nsid;
		uint8_t type;
	} entries[RESERVATION_LOG_ENTRIES];
};

static inline bool is_reservation_command(uint8_t opcode)
{
	return opcode == nvme_cmd_resv_register || opcode == nvme_cmd_resv_report ||
	       opcode == nvme_cmd_resv_acquire || opcode == nvme_cmd_resv_release;
}

/* reservations.c. Initializing cannot fail, and destroying needs nothing more. */
void reservations_init(struct namespace_state *state);
int reservations_restore(struct namespace_state *state,
			 const struct target_namespace_options *options, struct error *error);
void reservations_destroy(struct namespace_state *state);
const uint8_t *reservations_owner(const struct namespace_state *state);
bool reservations_can_outlast(const struct namespace_state *state);	     /* the daemon */
uint8_t reservations_capabilities(const struct target_namespace *namespace); /* RESCAP */

/* Lasts until the calling thread next reads its mailbox. */
struct reservation_table *reservations_table(const struct namespace_state *state);

/* Takes `table`. The caller frees the old one, once every worker has read its mailbox. */
void reservations_publish(struct namespace_state *state, struct reservation_table *table);
void reservations_free_table(struct reservation_table *table);

struct reservation_host reservation_host_of(const struct target_controller *controller);

/* A host presents its identifier: registrants that have it, and no NQN yet, take the host's. */
void reservations_bind(const struct target_controller *controller);

/* Whether a reservation keeps the request's host from running it. */
bool reservations_conflict(const struct target_request *request);

/*
 * How often a Preempt and Abort has hit the request's controller and NSID. A command that waited
 * across one must fail, even if no reservation keeps its host out by the time that it runs.
 */
uint32_t reservations_aborts(const struct target_request *request);

/* reservation_records.c. Finding is for a namespace that has yet to take its record. */
const struct reservation_table *reservation_record_find(const struct namespace_state *state,
							bool *is_in_file);
bool reservation_record_take(struct namespace_state *state); /* false if there is no memory */
void reservation_record_give_back(struct namespace_state *state, struct reservation_table *table);
void reservation_records_destroy(struct target *target);
int reservation_record_restore(struct target *target, const json_object *value,
			       struct error *error);

/* Returns whether it has gone to a store. */
bool reservation_record_put(const struct namespace_state *state,
			    const struct reservation_table *table);

/* reservation_commands.c. On the worker, once the namespace has been found. */
nvme_status_t reservation_command_check(const struct target_request *request);
void reservation_command_start(struct target_request *request);

/* On the control thread. */
void reservation_report(struct target_request *request, const struct reservation_table *table);

/* reservation_changes.c, on the control thread. */
extern const struct wait_reason reservation_change_wait;

/*
 * For a request in that wait. An action without an opcode only sets the persistence. `done` runs
 * once, perhaps within the call.
 */
void reservation_change_start(struct target_request *request, struct namespace_state *state,
			      struct reservation_action action, request_resume_t *done);

/* The table that a change is storing, and has yet to publish, or NULL. */
struct reservation_table *reservations_table_being_stored(const struct namespace_state *state);

/* For a namespace that is being removed: runs `next` once no change is under way, perhaps now. */
void reservations_when_idle(struct namespace_state *state,
			    void (*next)(struct namespace_state *state));

/* reservation_admin.c */
struct controller_features;

void reservations_notify(const struct namespace_state *state,
			 const struct reservation_table *before, struct reservation_host sender,
			 struct reservation_notices notices);
nvme_status_t reservation_log_write(struct target_request *request, struct log_window *window);
nvme_status_t reservation_mask_get(struct target_request *request,
				   const struct controller_features *values);
nvme_status_t reservation_mask_set(struct target_request *request,
				   struct controller_features *values);
nvme_status_t reservation_persistence_get(struct target_request *request,
					  const struct controller_features *values);
nvme_status_t reservation_persistence_set(struct target_request *request,
					  struct controller_features *values);
