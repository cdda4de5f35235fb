/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/store.h"

#include "daemon/state/database.h"
#include "nvme/support/log.h"
#include "nvme/support/mailbox_thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_DELAY SECOND
#define IDLE_TIME (2 * SECOND)

static const struct error out_of_memory = {-ENOMEM, "cannot store the state: out of memory"};

/* Belongs to the store's thread from when it is posted until commit_ended() runs. */
struct commit {
	struct database_row *rows;
	size_t count;
	bool may_use_reserve;
	bool shortens_log;
	struct error error;
	struct message message;
};

struct store {
	char *directory;	   /* NULL if nothing is stored */
	struct database *database; /* a successor's first commit opens it */
	json_object *rows;	   /* by section, then by name */
	json_object *dirty;	   /* the same keys, for rows that the database lacks */
	size_t dirty_count;
	json_object *changed; /* the same keys, for rows that a successor lacks; or NULL */
	bool is_frozen;	      /* it is a successor's, before the commit */
	struct list waiting[STORE_PRIORITY_COUNT];    /* for the next commit */
	struct list committing[STORE_PRIORITY_COUNT]; /* for the one under way */
	struct commit commit;
	bool is_committing, is_draining;
	bool has_missed_row; /* for lack of memory, which the next commit reports */
	bool is_incomplete;
	struct error failure;

	struct loop *loop; /* NULL before store_begin() */
	struct loop_task start;
	struct loop_timer retry, idle;
	struct mailbox_thread thread;
};

static json_object *section_of(json_object *sections, const char *name)
{
	return json_get(sections, name) ?: json_set(sections, name, json_object_new_object());
}

json_object *store_section(struct store *store, const char *section)
{
	return section_of(store->rows, section);
}

json_object *store_find_section(const struct store *store, const char *section)
{
	return json_get(store->rows, section);
}

const char *store_get(const struct store *store, const char *section, const char *name)
{
	return json_object_get_string(json_get(json_get(store->rows, section), name));
}

static void schedule(struct store *store)
{
	if (store->loop && !store->is_draining)
		loop_task_schedule(store->loop, &store->start);
}

static void mark_dirty(struct store *store, const char *section, const char *name)
{
	json_set(section_of(store->dirty, section), name, NULL);
	store->dirty_count++;
}

void store_note_incomplete(struct store *store)
{
	store->is_incomplete = store->directory;
}

void store_note_complete(struct store *store)
{
	store->is_incomplete = false;
}

bool store_is_incomplete(const struct store *store)
{
	return store->is_incomplete;
}

static void note_missed_row(struct store *store)
{
	store_note_incomplete(store);
	store->has_missed_row = store->directory;
	schedule(store);
}

void store_put(struct store *store, const char *section, const char *name, const char *value)
{
	const char *old = store_get(store, section, name);

	if (old && value ? strcmp(old, value) == 0 : old == value)
		return;
	if (store->is_frozen)
		return;
	if (store->changed)
		json_set(section_of(store->changed, section), name, NULL);
	if (store->directory)
		mark_dirty(store, section, name);
	if (value)
		json_set_text(store_section(store, section), name, value);
	else if (!json_has_failed()) /* or else the database would keep it unnoticed */
		json_object_object_del(store_section(store, section), name);
	if (json_has_failed())
		note_missed_row(store);
	schedule(store);
}

void store_delete_section(struct store *store, const char *section)
{
	json_object *rows = store_find_section(store, section);

	if (!rows || store->is_frozen)
		return;
	json_object_object_foreach(rows, name, unused) {
		(void)unused;
		store_put(store, section, name, NULL);
	}
	if (!json_has_failed())
		json_object_object_del(store->rows, section);
}

json_object *store_get_json(const struct store *store, const char *section, const char *name)
{
	const char *text = store_get(store, section, name);

	return text ? json_tokener_parse(text) : NULL;
}

void store_put_json(struct store *store, const char *section, const char *name, json_object *value)
{
	const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);

	if (text)
		store_put(store, section, name, value ? text : NULL);
	else
		note_missed_row(store);
}

bool store_is_clean(const struct store *store)
{
	return !store->dirty_count && !store->is_committing && !store->has_missed_row;
}

const struct error *store_failure(const struct store *store)
{
	if (store->failure.code)
		return &store->failure;
	return store->is_incomplete ? &out_of_memory : NULL;
}

static void move_all(struct list *from, struct list *to)
{
	list_for_each_safe(struct target_store_sync, sync, from, in_store) {
		list_remove(&sync->in_store);
		list_append(to, &sync->in_store);
	}
}

static void free_rows(struct commit *commit)
{
	for (size_t i = 0; i < commit->count; i++) {
		free(commit->rows[i].section);
		free(commit->rows[i].name);
		free(commit->rows[i].value);
	}
	free(commit->rows);
	commit->rows = NULL;
	commit->count = 0;
}

static bool copy_dirty_rows(const struct store *store, struct commit *commit)
{
	commit->rows = calloc(store->dirty_count + 1, sizeof(*commit->rows));
	if (!commit->rows)
		return false;
	json_object_object_foreach(store->dirty, section, names) {
		json_object_object_foreach(names, name, unused) {
			const char *value = store_get(store, section, name);
			struct database_row *row = &commit->rows[commit->count++];

			(void)unused;
			*row = (struct database_row){strdup(section), strdup(name),
						     value ? strdup(value) : NULL};
			if (!row->section || !row->name || (value && !row->value))
				return false;
		}
	}
	return true;
}

static void prepare_commit(struct store *store)
{
	struct commit *commit = &store->commit;

	*commit =
		(struct commit){.may_use_reserve = list_is_empty(&store->waiting[STORE_ORDINARY])};
	for (int priority = 0; priority < STORE_PRIORITY_COUNT; priority++)
		move_all(&store->waiting[priority], &store->committing[priority]);
	store->is_committing = true;
	json_recover();

	json_object *empty = json_object_new_object();

	if (!empty || store->has_missed_row || !copy_dirty_rows(store, commit)) {
		store->has_missed_row = false;
		json_object_put(empty);
		free_rows(commit);
		commit->error = out_of_memory;
		return;
	}
	json_object_put(store->dirty);
	store->dirty = empty;
	store->dirty_count = 0;
}

static void skip_row(void *context, const char *section, const char *name, const char *value)
{
	(void)context, (void)section, (void)name, (void)value;
}

static void write_commit(struct store *store)
{
	struct commit *commit = &store->commit;

	if (store->directory && !store->database && !commit->error.code)
		store->database = database_open(store->directory, skip_row, NULL, &commit->error);
	if (!store->database)
		return;
	if (commit->count)
		database_write(store->database, commit->rows, commit->count,
			       commit->may_use_reserve, &commit->error);
	else if (commit->shortens_log)
		database_shorten_log(store->database);
}

static void note_outcome(struct store *store, const struct error *error)
{
	if (error->code && !store->failure.code)
		log_error("%s", error->text);
	else if (!error->code && store->failure.code)
		log_info("the state is stored again");
	store->failure = *error;
	if (error->code && !store->is_draining)
		loop_timer_set(store->loop, &store->retry, clock_now() + RETRY_DELAY);
}

static void finish_commit(struct store *store)
{
	struct commit *commit = &store->commit;
	const struct error error = commit->error;
	struct list finished;

	for (size_t i = 0; error.code && i < commit->count; i++)
		mark_dirty(store, commit->rows[i].section, commit->rows[i].name);
	free_rows(commit);
	store->is_committing = false;
	/*
	 * The disk is full. Ordinary changes fail and are undone; essential ones wait for the next
	 * commit, which may use the reserve.
	 */
	if (error.code == -EAGAIN)
		move_all(&store->committing[STORE_ESSENTIAL], &store->waiting[STORE_ESSENTIAL]);
	else
		note_outcome(store, &error);
	list_init(&finished);
	for (int priority = 0; priority < STORE_PRIORITY_COUNT; priority++)
		move_all(&store->committing[priority], &finished);
	list_for_each_safe(struct target_store_sync, sync, &finished, in_store) {
		list_remove(&sync->in_store);
		sync->done(sync, error.code ? &error : NULL);
	}
}

static bool has_waiters(const struct store *store)
{
	return !list_is_empty(&store->waiting[STORE_ORDINARY]) ||
	       !list_is_empty(&store->waiting[STORE_ESSENTIAL]);
}

static void schedule_log_shortening(struct store *store)
{
	if (store->database && !store->is_draining && database_has_long_log(store->database))
		loop_timer_set(store->loop, &store->idle, clock_now() + IDLE_TIME);
}

static void commit_ended(struct message *message)
{
	struct store *store = container_of(message, struct store, commit.message);

	finish_commit(store);
	if (has_waiters(store) || (store->dirty_count && !store->failure.code))
		schedule(store);
	if (!store->commit.shortens_log)
		schedule_log_shortening(store);
}

static void write_on_thread(struct message *message)
{
	struct store *store = container_of(message, struct store, commit.message);

	write_commit(store);
	mailbox_post(&store->loop->mailbox, message, commit_ended);
}

static void start_commit(struct loop_task *task)
{
	struct store *store = container_of(task, struct store, start);

	if (store->is_committing ||
	    (!store->dirty_count && !has_waiters(store) && !store->failure.code))
		return;
	prepare_commit(store);
	if (store->commit.count || (store->directory && !store->database))
		mailbox_post(&store->thread.mailbox, &store->commit.message, write_on_thread);
	else
		commit_ended(&store->commit.message);
}

static void retry(struct loop_timer *timer)
{
	schedule(container_of(timer, struct store, retry));
}

static void shorten_log(struct loop_timer *timer)
{
	struct store *store = container_of(timer, struct store, idle);

	if (!store_is_clean(store) || has_waiters(store))
		return;
	store->commit = (struct commit){.shortens_log = true};
	store->is_committing = true;
	mailbox_post(&store->thread.mailbox, &store->commit.message, write_on_thread);
}

void store_sync(struct store *store, struct target_store_sync *sync, enum store_priority priority)
{
	list_append(&store->waiting[priority], &sync->in_store);
	schedule(store);
}

static int start_thread(struct store *store, struct error *error)
{
	int result = store->directory ? mailbox_thread_start(&store->thread, "nvmfx-state") : 0;

	if (result < 0)
		return error_set(error, result, "cannot start the state's thread: %s",
				 strerror(-result));
	return 0;
}

int store_begin(struct store *store, struct loop *loop, struct error *error)
{
	if (start_thread(store, error) < 0)
		return error->code;
	prepare_commit(store);
	write_commit(store);
	if (store->commit.error.code) {
		*error = store->commit.error;
		free_rows(&store->commit);
		return error->code;
	}
	store->loop = loop;
	finish_commit(store);
	schedule_log_shortening(store);
	return 0;
}

bool store_drain(struct store *store)
{
	if (!store->loop)
		return false;
	store->is_draining = true;
	loop_task_cancel(&store->start);
	loop_timer_cancel(&store->retry);
	loop_timer_cancel(&store->idle);
	mailbox_thread_stop(&store->thread);
	if (store->is_committing)
		return true;

	/* The commit that reports a missed row writes nothing, so another must follow. */
	bool has_work = has_waiters(store) || store->has_missed_row;

	if (has_work || store->dirty_count || store->failure.code) {
		prepare_commit(store);
		write_commit(store);
		finish_commit(store);
	}
	return has_work;
}

static void load_row(void *store, const char *section, const char *name, const char *value)
{
	json_set_text(store_section(store, section), name, value);
}

static struct store *create(const char *directory, struct error *error)
{
	struct store *store = calloc(1, sizeof(*store));

	if (!store || (directory && !(store->directory = strdup(directory)))) {
		free(store);
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	store->rows = json_object_new_object();
	store->dirty = json_object_new_object();
	for (int priority = 0; priority < STORE_PRIORITY_COUNT; priority++) {
		list_init(&store->waiting[priority]);
		list_init(&store->committing[priority]);
	}
	loop_task_init(&store->start, start_commit);
	loop_timer_init(&store->retry, retry);
	loop_timer_init(&store->idle, shorten_log);
	return store;
}

struct store *store_open(const char *directory, struct error *error)
{
	struct store *store = create(directory, error);

	if (!store || !directory ||
	    (store->database = database_open(directory, load_row, store, error)))
		return store;
	store_close(store);
	return NULL;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	mailbox_thread_stop(&store->thread);
	database_close(store->database);
	json_object_put(store->rows);
	json_object_put(store->dirty);
	json_object_put(store->changed);
	free(store->directory);
	free(store);
}

/* Upgrades. */

static void visit_keys(const struct store *store, json_object *keys, store_visitor *visit,
		       void *context)
{
	json_object_object_foreach(keys, section, names) {
		json_object_object_foreach(names, name, unused) {
			(void)unused;
			visit(context, section, name, store_get(store, section, name));
		}
	}
}

int store_visit_rows(struct store *store, store_visitor *visit, void *context, struct error *error)
{
	store_forget_changed_rows(store);
	store->changed = json_object_new_object();
	if (!store->changed)
		return error_set(error, -ENOMEM, "out of memory");
	visit_keys(store, store->rows, visit, context);
	return 0;
}

int store_visit_changed_rows(struct store *store, store_visitor *visit, void *context,
			     struct error *error)
{
	if (store->has_missed_row || json_has_failed())
		return error_set(error, -ENOMEM, "out of memory");
	visit_keys(store, store->changed, visit, context);
	visit_keys(store, store->dirty, visit, context);
	/* The commit that is under way may yet fail. Its thread does not change these. */
	for (size_t i = 0; i < store->commit.count; i++) {
		const struct database_row *row = &store->commit.rows[i];

		visit(context, row->section, row->name, store_get(store, row->section, row->name));
	}
	return 0;
}

void store_forget_changed_rows(struct store *store)
{
	json_object_put(store->changed);
	store->changed = NULL;
}

void store_release(struct store *store)
{
	mailbox_thread_stop(&store->thread);
	database_release(store->database);
}

struct store *store_open_for_successor(const char *directory, struct error *error)
{
	struct store *store = create(directory, error);

	if (store)
		store->is_frozen = true;
	return store;
}

int store_prepare_take_over(struct store *store, struct error *error)
{
	return start_thread(store, error);
}

void store_inherit_row(struct store *store, const char *section, const char *name,
		       const char *value, bool must_write)
{
	if (must_write && store->directory)
		mark_dirty(store, section, name);
	if (value)
		load_row(store, section, name, value);
	else
		json_object_object_del(store_find_section(store, section), name);
}

void store_thaw(struct store *store)
{
	store->is_frozen = false;
}

static void mark_visited_dirty(void *store, const char *section, const char *name,
			       const char *value)
{
	(void)value;
	mark_dirty(store, section, name);
}

void store_take_over(struct store *store, struct loop *loop)
{
	store->loop = loop;
	if (!store->directory) {
		schedule(store);
		return;
	}
	/* If it was deleted, a new one with only the later rows would pass for the whole state. */
	if (!database_exists(store->directory))
		visit_keys(store, store->rows, mark_visited_dirty, store);
	/* Even with no row to write, so that a database that cannot be opened is reported now. */
	prepare_commit(store);
	mailbox_post(&store->thread.mailbox, &store->commit.message, write_on_thread);
}
