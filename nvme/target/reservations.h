/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Reservations.
 *
 * A namespace points to a table that never changes. Workers read it without a lock, and only while
 * GATE_RESERVATION is closed. The control thread replaces it: see reservation_changes.c.
 */
#pragma once

#include "nvme/target/queue.h"
#include "nvme/target/reservation_table.h"

#define RESERVATION_LOG_ENTRIES 64

struct log_window;
struct namespace_state;

/* Of one namespace. All but `table` is the control thread's. */
struct reservations {
	_Atomic(const struct reservation_table *) table;
	struct list changes; /* the first is under way */
	uint8_t masked_notices;
	void (*resume_removal)(struct message *tour);

	/* With a file. */
	char *path, *real_path;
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
uint8_t reservations_capabilities(const struct target_namespace *namespace); /* RESCAP */

/* Lasts until the calling thread next reads its mailbox. */
const struct reservation_table *reservations_table(const struct namespace_state *state);

/* Takes `table`. The caller frees the old one, once every worker has read its mailbox. */
void reservations_publish(struct namespace_state *state, const struct reservation_table *table);
void reservations_free_table(const struct reservation_table *table);

/* Whether a reservation keeps the request's host from running it. */
bool reservations_conflict(const struct target_request *request);

/*
 * How often a Preempt and Abort has hit the request's controller and NSID. A command that waited
 * across one must fail, even if no reservation keeps its host out by the time that it runs.
 */
uint32_t reservations_aborts(const struct target_request *request);

/* reservation_commands.c. On the worker, once the namespace has been found. */
nvme_status_t reservation_command_check(const struct target_request *request);
void reservation_command_start(struct target_request *request);

/* reservation_changes.c, on the control thread. */
struct reservation_change {
	/* Its queue has a reference. An action without an opcode only sets the persistence. */
	struct target_request *request;
	struct reservation_action action;
	void (*done)(struct reservation_change *change, nvme_status_t status);
};

/* `done` runs once, perhaps within the call. */
void reservation_change_start(struct reservation_change *change, struct namespace_state *state);

/* If a change is under way, returns true, and posts the namespace's tour to `resume` after it. */
bool reservations_delay_removal(struct namespace_state *state, void (*resume)(struct message *));

/* reservation_admin.c */
struct controller_features;

void reservations_notify(const struct namespace_state *state,
			 const struct reservation_table *before, const uuid_t sender,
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
