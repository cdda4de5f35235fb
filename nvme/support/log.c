/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/log.h"

#include "nvme/support/clock.h"
#include "nvme/support/redact.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#define RATE_WINDOW (5 * SECOND)
#define LINES_PER_WINDOW 20
#define MAX_MESSAGE 1024
#define STALL_TIMEOUT_MS 50

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static atomic_bool is_serving;

/* A line that is muted or below the threshold does not take the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log_site *muted_sites;
static uint64_t dropped_lines;

void log_set_level(enum log_level level)
{
	threshold = level;
}

void log_escape(char *escaped, size_t size, const char *text)
{
	const size_t longest_step = sizeof("\\xNN");
	size_t used = 0;

	while (*text && used + longest_step <= size) {
		size_t length = utf8_printable_length(text);

		if (length) {
			memcpy(escaped + used, text, length);
			used += length;
			text += length;
		} else {
			used += snprintf(escaped + used, longest_step, "\\x%02x", (uint8_t)*text++);
		}
	}
	escaped[used] = '\0';
}

/* Once the table is full, all further causes share its last site. */
struct log_site *log_site_of_cause(struct log_causes *causes, const char *cause)
{
	size_t i = 0;

	for (; i < LOG_CAUSES_PER_SITE - 1; i++) {
		const char *owner = NULL;

		if (causes->causes[i] == cause ||
		    atomic_compare_exchange_strong(&causes->causes[i], &owner, cause) ||
		    owner == cause)
			break;
	}
	return &causes->sites[i];
}

/* Counts a line at `site` and returns its number within the current window. */
static unsigned count_line(struct log_site *site)
{
	uint64_t now = clock_now();

	if (now > site->window_start + RATE_WINDOW) {
		site->window_start = now;
		site->lines_in_window = 0;
	}
	return ++site->lines_in_window;
}

/* JOURNAL_STREAM is inherited, so it may describe a stream other than our standard error. */
static bool writes_to_journal(void)
{
	const char *journal = getenv("JOURNAL_STREAM");
	char ours[48];
	struct stat status;

	if (!journal || fstat(STDERR_FILENO, &status) < 0)
		return false;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return strcmp(journal, ours) == 0;
}

static void format_time(char *text, size_t size)
{
	struct timespec now;
	struct tm utc;

	clock_gettime(CLOCK_REALTIME, &now);

	size_t length = strftime(text, size, "%FT%T", gmtime_r(&now.tv_sec, &utc));

	snprintf(text + length, size - length, ".%03uZ ", (unsigned)(now.tv_nsec / MILLISECOND));
}

/* A pipe or socket that polls as writable takes one line without blocking. */
static bool has_room(void)
{
	struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};

	return !is_serving || poll(&output, 1, dropped_lines ? 0 : STALL_TIMEOUT_MS) != 0;
}

static void print_line(enum log_level level, const char *message)
{
	static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
	static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
	char escaped[2 * MAX_MESSAGE], time[48] = "";

	log_escape(escaped, sizeof(escaped), message);
	if (writes_to_journal()) {
		fprintf(stderr, "<%d>%s\n", priorities[level], escaped);
		return;
	}
	if (is_serving)
		format_time(time, sizeof(time));
	fprintf(stderr, "%s%s: %s%s\n", time, program_invocation_short_name, labels[level],
		escaped);
}

static void report_dropped_lines(void)
{
	char message[80];

	if (!dropped_lines || !has_room())
		return;
	snprintf(message, sizeof(message), "dropped %" PRIu64 " lines while the log was not read",
		 dropped_lines);
	print_line(LOG_LEVEL_WARNING, message);
	dropped_lines = 0;
}

static void print_or_drop(enum log_level level, const char *message)
{
	report_dropped_lines();
	if (has_room())
		print_line(level, message);
	else
		dropped_lines++;
}

void log_set_serving(bool serving)
{
	is_serving = serving;
}

void log_report_muted(bool all)
{
	char message[MAX_MESSAGE];

	pthread_mutex_lock(&lock);
	report_dropped_lines();
	for (struct log_site *site = muted_sites; site; site = site->next_muted) {
		if (!site->muted_lines || (!all && site->lines_in_window > LINES_PER_WINDOW &&
					   clock_now() <= site->window_start + RATE_WINDOW))
			continue;
		snprintf(message, sizeof(message), "muted %" PRIu64 " more like: %s",
			 atomic_exchange(&site->muted_lines, 0), site->example);
		print_or_drop(site->level, message);
	}
	pthread_mutex_unlock(&lock);
}

static void start_muting(struct log_site *site, enum log_level level, const char *example)
{
	if (!site->is_listed) {
		site->is_listed = true;
		site->next_muted = muted_sites;
		muted_sites = site;
	}
	site->level = level;
	log_escape(site->example, sizeof(site->example), example);
}

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	char message[MAX_MESSAGE];
	va_list arguments;

	if (level > threshold)
		return;

	unsigned line = level == LOG_LEVEL_DEBUG ? 0 : count_line(site);

	if (line > LINES_PER_WINDOW) {
		site->muted_lines++;
		return;
	}
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	redact_keys(message);
	pthread_mutex_lock(&lock);
	if (line == LINES_PER_WINDOW)
		start_muting(site, level, message);
	print_or_drop(level, message);
	pthread_mutex_unlock(&lock);
}
