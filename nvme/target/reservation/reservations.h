/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A namespace's reservations.
 *
 * A namespace points to a table, which workers read without a lock, and only while it has the flag
 * NS_RESERVED. The control thread replaces a table in place of changing it (see changes.c), with
 * the one exception of reservation_table_bind().
 */
#pragma once

#include "nvme/support/error.h"
#include "nvmfx/util.h"

struct namespace_state;
struct reservation_file;
struct reservation_table;
struct target;
struct target_controller;
struct target_namespace;
struct target_request;

/* After this, reservations_destroy() may be called. */
void reservations_init(struct namespace_state *state);

/* Takes those of an earlier namespace with the same data, or those in `file`, which may be NULL. */
int reservations_restore(struct namespace_state *state, const struct reservation_file *file,
			 bool is_shared, struct error *error);
void reservations_destroy(struct namespace_state *state);

/* The UUID by which a file names the namespace. */
const uint8_t *reservations_owner(const struct namespace_state *state);

/* Whether a later run of the daemon can have this namespace again. */
bool reservations_can_outlast(const struct namespace_state *state);

/* RESCAP of Identify Namespace. */
uint8_t reservations_capabilities(const struct target_namespace *namespace);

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

/* Where its reservations persist, or NULL. */
const char *target_namespace_reservation_file(const struct target_namespace *namespace);

/* Fails with -EBUSY if a namespace uses the file, which need not have been read yet. */
int target_check_reservation_file_is_free(struct target *target,
					  const struct reservation_file *file, struct error *error);
