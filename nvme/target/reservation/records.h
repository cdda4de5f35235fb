/* SPDX-License-Identifier: BSD-3-Clause */
/* The reservations of each namespace that has had any, in memory and in the store. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct namespace_state;
struct parcel;
struct parcel_node;
struct reservation_table;
struct target;

/* For a namespace that has yet to take its record. NULL if it has none. */
const struct reservation_table *reservation_record_find(const struct namespace_state *state,
							bool *is_in_file);

/* Finds or makes the namespace's record. Returns false if there is no memory. */
bool reservation_record_take(struct namespace_state *state);

/* For a namespace that is going. The record takes `table`, or with NULL is dropped. */
void reservation_record_give_back(struct namespace_state *state, struct reservation_table *table);

/* Returns whether the table has gone to a store. */
bool reservation_record_put(const struct namespace_state *state,
			    const struct reservation_table *table);

int reservation_record_restore(struct target *target, const json_object *value,
			       struct error *error);
void reservation_records_destroy(struct target *target);

/*
 * For an upgrade: the records whose namespaces have gone, and then those of each namespace. Loading
 * replaces what is there, before any queue runs. It returns false if there is no room.
 */
void reservation_records_save(const struct target *target, struct parcel *parcel);
bool reservation_records_load(struct target *target, struct parcel_node *saved);
void reservation_record_save(const struct namespace_state *state, struct parcel *parcel);
bool reservation_record_load(struct namespace_state *state, struct parcel_node *saved);
