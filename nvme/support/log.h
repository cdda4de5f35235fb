/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Log lines on standard error, from any thread. Control characters are escaped, so text from a
 * host cannot forge a line, and each call site is rate-limited, so a host cannot flood the log.
 */
#pragma once

#include "nvmfx/util.h"

enum log_level {
	LOG_LEVEL_ERROR,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_INFO,
	LOG_LEVEL_DEBUG
};

/* The rate limit of one call site. */
struct log_site {
	_Atomic uint64_t window_start;
	_Atomic unsigned lines_in_window;
	_Atomic uint64_t muted_lines; /* not reported yet */

	/* Under the log's lock. */
	struct log_site *next_muted;
	bool is_listed;
	enum log_level level;
	char example[120];
};

void log_set_level(enum log_level level);
enum log_level log_get_level(void);
void log_write(struct log_site *site, enum log_level level, const char *format, ...) PRINTF_LIKE(3);

/*
 * While a daemon serves, its lines carry the time. Under journald, lines always carry a priority
 * instead of the name and the time. From then until log_flush(), no line waits for a reader of
 * standard error: what it does not take in time is dropped and counted.
 */
void log_set_serving(bool serving);

/* Before a daemon exits: gives the reader about a second to take the lines that are left. */
void log_flush(void);

/* Logs how many lines were muted: at `all` sites, or where the window has ended. Call it often. */
void log_report_muted(bool all);

/* Copies `text` with control characters and invalid UTF-8 as \xNN; cuts it to fit `size`. */
void log_escape(char *escaped, size_t size, const char *text);

#define log_at(level, ...)                                                                         \
	do {                                                                                       \
		static struct log_site log_site_;                                                  \
		log_write(&log_site_, level, __VA_ARGS__);                                         \
	} while (0)

#define LOG_CAUSES_PER_SITE 32

struct log_causes {
	_Atomic(const char *) causes[LOG_CAUSES_PER_SITE];
	struct log_site sites[LOG_CAUSES_PER_SITE];
};

struct log_site *log_site_of_cause(struct log_causes *causes, const char *cause);

/* For a line that reports many causes: each, a static string, has a rate limit of its own. */
#define log_warning_by_cause(cause, ...)                                                           \
	do {                                                                                       \
		static struct log_causes log_causes_;                                              \
		log_write(log_site_of_cause(&log_causes_, cause), LOG_LEVEL_WARNING, __VA_ARGS__); \
	} while (0)

#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)

/* As log_info() without the rate limit, for lines that no host can cause. */
#define log_unlimited(...) log_write(&(struct log_site){0}, LOG_LEVEL_INFO, __VA_ARGS__)
