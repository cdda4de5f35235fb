/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The file state.db: rows of text, by section and name. Every call may block. One thread at a time.
 */
#pragma once

#include "nvme/support/error.h"

#define DATABASE_FORMAT_VERSION 1

struct database;

struct database_row {
	char *section, *name;
	char *value; /* NULL deletes the row */
};

typedef void database_visitor(void *context, const char *section, const char *name,
			      const char *value);

/*
 * Makes the file if there is none, and visits its rows in the order in which they were first
 * written. One that is damaged or newer is refused. Nothing in it changes before the first write.
 */
struct database *database_open(const char *directory, database_visitor *visit, void *context,
			       struct error *error);
void database_close(struct database *database);

bool database_exists(const char *directory);

/* Unlocks it at once, and leaves it as a crash would. The process must exit next. Takes NULL. */
void database_release(struct database *database);

/*
 * Writes all of the rows or none, with one sync. Unless `may_use_reserve`, it fails with -EAGAIN
 * where the room that is set aside for a full disk would not stay whole.
 */
int database_write(struct database *database, const struct database_row *rows, size_t count,
		   bool may_use_reserve, struct error *error);

/* A long log slows the next start. Shortening it takes several syncs, so do that when idle. */
bool database_has_long_log(const struct database *database);
void database_shorten_log(struct database *database);
