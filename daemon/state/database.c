/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * SQLite in WAL mode, where a commit appends to the log and syncs once. SQLite checks the file's
 * structure, and a CRC on each row checks what it says.
 *
 * The reserve is space that is allocated past the ends of the file and of its log. SQLite does not
 * see it, no other program can take it, and a write into it needs no free block.
 *
 * SQLite takes a damaged or missing log for one that a crash has cut off, and drops its commits in
 * silence. So a row counts the commits, and after each a small file is given the same count. That
 * needs no sync: it may lag behind the row, and only damage puts it ahead.
 */
#include "daemon/state/database.h"

#include "nvme/support/crc32c.h"
#include "nvme/support/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "state.db"
#define APPLICATION_ID 0x4e564d46 /* "NVMF" */
#define RESERVE_SIZE MIB
#define PAGE_BYTES 1024 /* a row is small, so small pages keep the log short */
#define LOG_HEADER_SIZE 32
#define FRAME_HEADER_SIZE 24
/* A checkpoint costs three syncs, so it waits for idle time unless the log is very long. */
#define LONG_LOG_SIZE (4 * MIB)
#define MAX_LOG_SIZE (256 * MIB)
#define RESTARTED_LOG_SIZE (3 * MIB / 2)
#define ROW_OVERHEAD (4 * KIB)
#define OWN_SECTION "database" /* its one row is the count of commits */
#define COUNT_SIZE 21	       /* in digits, with the terminator */

struct database {
	sqlite3 *sql;
	sqlite3_stmt *put, *delete;
	char path[PATH_MAX], log_path[PATH_MAX + 8], count_path[PATH_MAX + 8];
	/* Open until SQLite is closed: to close any descriptor of a file drops its POSIX locks. */
	int fd, log_fd;
	uint64_t commit_count;
	uint64_t log_end; /* where the next commit goes, at the latest */
	bool had_log, was_written;
};

static int run(sqlite3 *sql, const char *statements)
{
	return sqlite3_exec(sql, statements, NULL, NULL, NULL);
}

static int create_schema(sqlite3 *sql)
{
	char statements[512];

	snprintf(statements, sizeof(statements),
		 "PRAGMA page_size = %d; PRAGMA locking_mode = EXCLUSIVE;"
		 "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
		 "PRAGMA application_id = %d; PRAGMA user_version = %d;"
		 "CREATE TABLE records (section TEXT NOT NULL, name TEXT NOT NULL,"
		 " value TEXT NOT NULL, crc INTEGER NOT NULL, PRIMARY KEY (section, name));"
		 "PRAGMA journal_mode = WAL;",
		 PAGE_BYTES, APPLICATION_ID, DATABASE_FORMAT_VERSION);
	return run(sql, statements);
}

static int apply_settings(sqlite3 *sql)
{
	char statements[128];

	snprintf(statements, sizeof(statements),
		 "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"
		 "PRAGMA journal_size_limit = %zu;",
		 RESTARTED_LOG_SIZE);
	return run(sql, statements);
}

static int sync_path(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	int result = fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return result;
}

/* Made under another name and then renamed, so a state.db that is empty or cut short is damaged. */
static int create(const char *directory, const char *path, struct error *error)
{
	char temporary[PATH_MAX + 8];
	sqlite3 *sql = NULL;

	snprintf(temporary, sizeof(temporary), "%s.new", path);
	unlink(temporary);

	int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int result = fd < 0 || close(fd) < 0 ? -errno : 0, status = SQLITE_OK;

	if (result == 0)
		status = sqlite3_open_v2(temporary, &sql, SQLITE_OPEN_READWRITE, NULL)
				 ?: create_schema(sql);
	sqlite3_close(sql);
	if (status != SQLITE_OK)
		result = status == SQLITE_FULL ? -ENOSPC : -EIO;
	result = result ?: sync_path(temporary);
	if (result == 0)
		result = rename(temporary, path) < 0 ? -errno : sync_path(directory);
	if (result == 0)
		return 0;
	unlink(temporary);
	return error_set(error, result,
			 "%s: cannot create it: %s; mend that, or choose another place with "
			 "--state-dir",
			 path, strerror(-result));
}

static int refuse_damaged(const struct database *database, const char *cause, struct error *error)
{
	return error_set(error, -EBADMSG,
			 "%s is damaged (%.200s), and was left as it is; restore the directory "
			 "from a backup, or disconnect all hosts and then move it away",
			 database->path, cause);
}

static int explain_read(const struct database *database, struct error *error)
{
	int status = sqlite3_errcode(database->sql);

	if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR)
		return refuse_damaged(database, sqlite3_errmsg(database->sql), error);
	return error_set(error, -EIO,
			 "%s: cannot read it: %s; check its owner and its disk, and that no other "
			 "program has it open",
			 database->path, sqlite3_errmsg(database->sql));
}

/* Gives the first column of the first row. */
static int query(const struct database *database, const char *sql, char answer[256],
		 struct error *error)
{
	sqlite3_stmt *statement = NULL;
	int result = 0;

	if (sqlite3_prepare_v2(database->sql, sql, -1, &statement, NULL) == SQLITE_OK &&
	    sqlite3_step(statement) == SQLITE_ROW)
		snprintf(answer, 256, "%s", sqlite3_column_text(statement, 0));
	else
		result = explain_read(database, error);
	sqlite3_finalize(statement);
	return result;
}

static int check(const struct database *database, struct error *error)
{
	char answer[256] = "";

	if (query(database, "PRAGMA application_id", answer, error) < 0)
		return error->code;
	if (strtol(answer, NULL, 10) != APPLICATION_ID)
		return refuse_damaged(database, "it is empty, or not nvmfxd's", error);
	if (query(database, "PRAGMA user_version", answer, error) < 0)
		return error->code;
	if (strtol(answer, NULL, 10) != DATABASE_FORMAT_VERSION)
		return error_set(error, -ENOTSUP,
				 "%s: a newer nvmfxd wrote this, in format %s, and " NVMFX_VERSION
				 " reads format %d; it was left as it is, so upgrade nvmfxd",
				 database->path, answer, DATABASE_FORMAT_VERSION);
	if (query(database, "PRAGMA integrity_check(1)", answer, error) < 0)
		return error->code;
	return strcmp(answer, "ok") == 0 ? 0 : refuse_damaged(database, answer, error);
}

static uint32_t row_crc(const char *section, const char *name, const char *value)
{
	const uint32_t parts[] = {crc32c(section, strlen(section)), crc32c(name, strlen(name)),
				  crc32c(value, strlen(value))};

	return parts[0] + 3 * parts[1] + 5 * parts[2];
}

static const char *column(sqlite3_stmt *statement, int index)
{
	return (const char *)sqlite3_column_text(statement, index) ?: "";
}

static int read_rows(struct database *database, database_visitor *visit, void *context,
		     struct error *error)
{
	sqlite3_stmt *row = NULL;
	int status = sqlite3_prepare_v2(
		database->sql, "SELECT section, name, value, crc FROM records ORDER BY rowid", -1,
		&row, NULL);
	int result = 0;

	while (row && result == 0 && (status = sqlite3_step(row)) == SQLITE_ROW) {
		const char *section = column(row, 0), *name = column(row, 1);

		if (row_crc(section, name, column(row, 2)) != sqlite3_column_int64(row, 3))
			result = refuse_damaged(database, "a record has the wrong checksum", error);
		else if (strcmp(section, OWN_SECTION) == 0)
			database->commit_count = strtoull(column(row, 2), NULL, 10);
		else
			visit(context, section, name, column(row, 2));
	}
	if (result == 0 && status != SQLITE_DONE)
		result = explain_read(database, error);
	sqlite3_finalize(row);
	return result;
}

static int check_commit_count(const struct database *database, struct error *error)
{
	char count[2 * COUNT_SIZE];

	if (sysfs_read(count, sizeof(count), "%s", database->count_path) < 0 ||
	    strtoull(count, NULL, 10) <= database->commit_count)
		return 0;
	return refuse_damaged(database,
			      "it lacks changes that its log had; if it is a backup, delete "
			      "state.db-count",
			      error);
}

/* A failure is harmless, since state.db-count may lag behind the database. */
static void note_commit_count(const struct database *database, const char *count)
{
	int fd = open(database->count_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return;
	dprintf(fd, "%s\n", count);
	close(fd);
}

/* This refuses an empty file before SQLite sees it, as SQLite would delete its log. */
static int find_or_create(struct database *database, const char *directory, struct error *error)
{
	struct stat status;

	database->had_log = access(database->log_path, F_OK) == 0;
	if (stat(database->path, &status) == 0)
		return status.st_size ? 0 : refuse_damaged(database, "it is empty", error);
	if (errno != ENOENT)
		return error_set(error, -errno, "%s: cannot read it: %m; check its owner",
				 database->path);
	if (database->had_log)
		return refuse_damaged(database, "it is missing, while its log is there", error);
	unlink(database->count_path);
	return create(directory, database->path, error);
}

static int note_log_end(void *context, sqlite3 *sql, const char *name, int frames)
{
	struct database *database = context;

	(void)sql, (void)name;
	database->log_end = LOG_HEADER_SIZE + (uint64_t)frames * (FRAME_HEADER_SIZE + PAGE_BYTES);
	return SQLITE_OK;
}

static uint64_t size_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 ? status.st_size : 0;
}

/* Moves the log into the file. The next commit starts the log over, and cuts it if it is long. */
static bool checkpoint(struct database *database)
{
	if (sqlite3_wal_checkpoint_v2(database->sql, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL))
		return false;
	database->log_end = 0;
	return true;
}

static int attach(struct database *database, struct error *error)
{
	if (sqlite3_open_v2(database->path, &database->sql, SQLITE_OPEN_READWRITE, NULL) ||
	    sqlite3_db_config(database->sql, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) ||
	    run(database->sql, "PRAGMA locking_mode = EXCLUSIVE"))
		return explain_read(database, error);
	if (check(database, error) < 0)
		return error->code;
	if (apply_settings(database->sql) ||
	    sqlite3_prepare_v2(database->sql,
			       "INSERT INTO records VALUES (?1, ?2, ?3, ?4) ON CONFLICT (section, "
			       "name) DO UPDATE SET value = ?3, crc = ?4",
			       -1, &database->put, NULL) ||
	    sqlite3_prepare_v2(database->sql,
			       "DELETE FROM records WHERE section = ?1 AND name = ?2", -1,
			       &database->delete, NULL))
		return explain_read(database, error);
	database->fd = open(database->path, O_WRONLY | O_CLOEXEC);
	if (database->fd >= 0)
		database->log_fd = open(database->log_path, O_WRONLY | O_CLOEXEC);
	if (database->log_fd < 0)
		return error_set(error, -errno, "%s: cannot write it: %m; check its owner and mode",
				 database->path);
	database->log_end = size_of(database->log_fd);
	sqlite3_wal_hook(database->sql, note_log_end, database);
	return 0;
}

struct database *database_open(const char *directory, database_visitor *visit, void *context,
			       struct error *error)
{
	struct database *database = calloc(1, sizeof(*database));

	if (!database) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	database->fd = database->log_fd = -1;
	snprintf(database->path, sizeof(database->path), "%s/" FILE_NAME, directory);
	snprintf(database->log_path, sizeof(database->log_path), "%s-wal", database->path);
	snprintf(database->count_path, sizeof(database->count_path), "%s-count", database->path);
	if (find_or_create(database, directory, error) == 0 && attach(database, error) == 0 &&
	    read_rows(database, visit, context, error) == 0 &&
	    check_commit_count(database, error) == 0)
		return database;
	database_close(database);
	return NULL;
}

bool database_exists(const char *directory)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" FILE_NAME, directory);
	return access(path, F_OK) == 0;
}

/* The log stays, as its blocks are the next start's reserve. */
void database_close(struct database *database)
{
	if (!database)
		return;
	sqlite3_finalize(database->put);
	sqlite3_finalize(database->delete);
	if (database->was_written && checkpoint(database)) {
		const char empty_header[LOG_HEADER_SIZE] = "";

		/* All that it held is in the file now. Without a header it counts as empty. */
		if (pwrite(database->log_fd, empty_header, sizeof(empty_header), 0) < 0)
			unlink(database->log_path);
		unlink(database->count_path);
	}
	sqlite3_close(database->sql);
	if (!database->had_log && !database->was_written)
		unlink(database->log_path);
	if (database->fd >= 0)
		close(database->fd);
	if (database->log_fd >= 0)
		close(database->log_fd);
	free(database);
}

void database_release(struct database *database)
{
	if (database)
		close(database->fd);
}

bool database_has_long_log(const struct database *database)
{
	return database->log_end >= LONG_LOG_SIZE;
}

void database_shorten_log(struct database *database)
{
	database->was_written = true;
	checkpoint(database);
}

static bool reserve_after(int fd, uint64_t start, size_t size)
{
	return fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)start, (off_t)size) == 0 ||
	       (errno != ENOSPC && errno != EDQUOT);
}

/* The file is shorter than the database by the pages that so far are only in the log. */
static bool renew_reserve(const struct database *database, size_t coming)
{
	uint64_t size = size_of(database->fd);
	struct error ignored;
	char pages[256] = "";

	query(database, "PRAGMA page_count", pages,
	      &ignored); /* the write will tell of a failure */

	uint64_t unwritten = MAX(strtoull(pages, NULL, 10) * PAGE_BYTES, size) - size;

	return reserve_after(database->fd, size, unwritten + coming + RESERVE_SIZE) &&
	       reserve_after(database->log_fd, database->log_end, coming + RESERVE_SIZE);
}

/* If there is no room, tries a checkpoint: it may be the log that has filled the disk. */
static bool make_room(struct database *database, size_t coming)
{
	if (database->log_end < MAX_LOG_SIZE && renew_reserve(database, coming))
		return true;
	database->was_written = true;
	return checkpoint(database) &&
	       (renew_reserve(database, coming) ||
		size_of(database->log_fd) > RESTARTED_LOG_SIZE + RESERVE_SIZE);
}

static int write_row(const struct database *database, const struct database_row *row)
{
	sqlite3_stmt *statement = row->value ? database->put : database->delete;

	sqlite3_bind_text(statement, 1, row->section, -1, SQLITE_STATIC);
	sqlite3_bind_text(statement, 2, row->name, -1, SQLITE_STATIC);
	if (row->value) {
		sqlite3_bind_text(statement, 3, row->value, -1, SQLITE_STATIC);
		sqlite3_bind_int64(statement, 4, row_crc(row->section, row->name, row->value));
	}
	sqlite3_step(statement);
	return sqlite3_reset(statement);
}

static int explain_write(const struct database *database, int code, const char *cause,
			 struct error *error)
{
	const char *way_out = code == -EIO ? "check its disk" : "free some space there";
	struct rlimit limit;

	/* SQLite reports EFBIG as an I/O error. */
	if (code == -EIO && getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
		way_out = "raise `ulimit -f` or LimitFSIZE=, or check its disk";
	return error_set(error, code, "%s: cannot write it: %s; %s", database->path, cause,
			 way_out);
}

int database_write(struct database *database, const struct database_row *rows, size_t count,
		   bool may_use_reserve, struct error *error)
{
	size_t size = ROW_OVERHEAD;

	for (size_t i = 0; i < count; i++)
		size += 2 * strlen(rows[i].name) + strlen(rows[i].value ?: "");
	if (!make_room(database, size) && !may_use_reserve)
		return explain_write(database, -EAGAIN, "the disk is full", error);
	database->was_written = true;

	char commits[COUNT_SIZE];
	const struct database_row counter = {(char[]){OWN_SECTION}, (char[]){"commits"}, commits};

	snprintf(commits, sizeof(commits), "%020" PRIu64, database->commit_count + 1);

	int status = run(database->sql, "BEGIN") ?: write_row(database, &counter);

	for (size_t i = 0; i < count && status == SQLITE_OK; i++)
		status = write_row(database, &rows[i]);
	if (status == SQLITE_OK && (status = run(database->sql, "COMMIT")) == SQLITE_OK) {
		database->commit_count++;
		note_commit_count(database, commits);
		return 0;
	}
	run(database->sql, "ROLLBACK");
	return explain_write(database, status == SQLITE_FULL ? -ENOSPC : -EIO,
			     sqlite3_errstr(status), error);
}
