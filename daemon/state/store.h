/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control thread's view of the database: every row is in memory, and a thread of the store's
 * own writes those that have changed. What is put in one pass of the loop shares a commit. After a
 * failure it tries again by itself.
 */
#pragma once

#include "daemon/worker/loop.h"
#include "nvme/support/json.h"
#include "nvme/target/store.h"

struct store;

/* With a NULL `directory` the rows last only as long as the store. */
struct store *store_open(const char *directory, struct error *error);
void store_close(struct store *store);

/* The text lasts until the row changes. NULL if there is none. */
const char *store_get(const struct store *store, const char *section, const char *name);

/* Copies its arguments. A NULL `value` deletes the row. */
void store_put(struct store *store, const char *section, const char *name, const char *value);

/*
 * store_get() and store_put() for JSON. The caller puts the result of the first, and keeps `value`.
 */
json_object *store_get_json(const struct store *store, const char *section, const char *name);
void store_put_json(struct store *store, const char *section, const char *name, json_object *value);

/* An object of texts by name, oldest first, to be read only. */
json_object *store_section(struct store *store, const char *section);

/* The same, but NULL for one that has had no row. */
json_object *store_find_section(const struct store *store, const char *section);
void store_delete_section(struct store *store, const char *section);

/*
 * Nothing is written before this, so a start that fails leaves no trace. It blocks while it writes
 * what has been put so far. From then on the store works in the background of `loop`.
 */
int store_begin(struct store *store, struct loop *loop, struct error *error);

/*
 * On a full disk only what is essential may use the reserve: changes that revoke access, and the
 * target's records.
 */
enum store_priority {
	STORE_ORDINARY,
	STORE_ESSENTIAL,
	STORE_PRIORITY_COUNT
};

/* Calls `sync->done` later, when all that has been put is durable or its commit has failed. */
void store_sync(struct store *store, struct target_store_sync *sync, enum store_priority priority);

/* Whether all that has been put is durable. */
bool store_is_clean(const struct store *store);

/*
 * It is incomplete from when a row could not be made or put for lack of memory. Its user must then
 * put all rows again, since nobody knows which it lacks.
 */
void store_note_incomplete(struct store *store);
void store_note_complete(struct store *store);
bool store_is_incomplete(const struct store *store);

/* Why the last write failed or the store is incomplete, or NULL. */
const struct error *store_failure(const struct store *store);

/*
 * For when the loop no longer runs: it blocks, and writes what is left. Deliver the loop's mailbox
 * and call it again until it returns false.
 */
bool store_drain(struct store *store);

/* An upgrade, in the old daemon. A NULL `value` is a row that has been deleted. */

typedef void store_visitor(void *context, const char *section, const char *name, const char *value);

/* Visits every row, and notes from now on which change. */
int store_visit_rows(struct store *store, store_visitor *visit, void *context, struct error *error);

/* Visits those, and the rows that are not durable yet; some perhaps twice. */
int store_visit_changed_rows(struct store *store, store_visitor *visit, void *context,
			     struct error *error);
void store_forget_changed_rows(struct store *store);

/* Waits for the commit that is under way, and unlocks the database. The process must exit next. */
void store_release(struct store *store);

/* An upgrade, in the successor, in this order. */

/* It has no rows, leaves the database alone, and ignores store_put(). It starts no thread. */
struct store *store_open_for_successor(const char *directory, struct error *error);
int store_prepare_take_over(struct store *store, struct error *error);
void store_inherit_row(struct store *store, const char *section, const char *name,
		       const char *value, bool must_write);

/* Lets store_put() work. A sync waits until the next step. */
void store_thaw(struct store *store);

/* In place of store_begin(), once the old daemon has released the database. It does not block. */
void store_take_over(struct store *store, struct loop *loop);
