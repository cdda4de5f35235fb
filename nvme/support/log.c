/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/log.h"

#include "nvme/support/clock.h"
#include "nvme/support/redact.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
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
#define MAX_LINE (2 * MAX_MESSAGE + 128)
#define BACKLOG_SIZE (256 * KIB)
#define FLUSH_PAUSE_MS 5
#define FLUSH_PAUSES 200

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static atomic_bool is_serving;

/* A line that is muted or below the threshold does not take the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log_site *muted_sites;
static uint64_t dropped_lines;

/*
 * A write to a terminal, pipe or socket can block whatever poll() said, and O_NONBLOCK would affect
 * the other processes that share it. So a daemon's lines wait in this ring for a thread to write.
 */
static struct {
	bool is_used, has_writer;
	uint64_t queued, written;
	char bytes[BACKLOG_SIZE];
} backlog;
static pthread_cond_t has_backlog = PTHREAD_COND_INITIALIZER;

void log_set_level(enum log_level level)
{
	threshold = level;
}

enum log_level log_get_level(void)
{
	return threshold;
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

static bool write_all(const char *bytes, size_t length)
{
	while (length) {
		ssize_t written = write(STDERR_FILENO, bytes, length);

		if (written > 0) {
			bytes += written;
			length -= written;
		} else if (written < 0 && errno == EAGAIN) {
			poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
		} else if (written == 0 || errno != EINTR) {
			return false;
		}
	}
	return true;
}

/* One write for each line, so that other writers to the same pipe do not split it. */
static void *write_backlog(void *unused)
{
	char line[MAX_LINE];

	pthread_setname_np(pthread_self(), "nvmfx-log");
	pthread_mutex_lock(&lock);
	for (;;) {
		size_t length = 0;

		while (backlog.written == backlog.queued)
			pthread_cond_wait(&has_backlog, &lock);
		do
			line[length] = backlog.bytes[(backlog.written + length) % BACKLOG_SIZE];
		while (line[length++] != '\n');
		pthread_mutex_unlock(&lock);
		write_all(line, length);
		pthread_mutex_lock(&lock);
		backlog.written += length;
	}
	return unused;
}

static bool start_writer(void)
{
	sigset_t all_signals, before;
	pthread_t thread;

	if (backlog.has_writer)
		return true;
	sigfillset(&all_signals);
	pthread_sigmask(SIG_SETMASK, &all_signals, &before);
	backlog.has_writer = pthread_create(&thread, NULL, write_backlog, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (backlog.has_writer)
		pthread_detach(thread);
	return backlog.has_writer;
}

static bool queue_line(const char *line, size_t length)
{
	if (backlog.queued + length - backlog.written > BACKLOG_SIZE)
		return false;
	for (size_t i = 0; i < length; i++)
		backlog.bytes[backlog.queued++ % BACKLOG_SIZE] = line[i];
	pthread_cond_signal(&has_backlog);
	return true;
}

/* False if the line is lost. */
static bool print_line(enum log_level level, const char *message)
{
	static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
	static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
	char escaped[2 * MAX_MESSAGE], time[48] = "", line[MAX_LINE];
	int length;

	log_escape(escaped, sizeof(escaped), message);
	if (is_serving)
		format_time(time, sizeof(time));
	if (writes_to_journal())
		length = snprintf(line, sizeof(line), "<%d>%s\n", priorities[level], escaped);
	else
		length = snprintf(line, sizeof(line), "%s%.64s: %s%s\n", time,
				  program_invocation_short_name, labels[level], escaped);
	return backlog.is_used ? queue_line(line, length) : write_all(line, length);
}

static void report_dropped_lines(void)
{
	char message[80];

	/* Waiting for room to spare keeps a slow reader from getting nothing but these reports. */
	if (!dropped_lines || backlog.queued - backlog.written > BACKLOG_SIZE / 2)
		return;
	snprintf(message, sizeof(message),
		 "dropped %" PRIu64 " lines while the log was not read or was full", dropped_lines);
	if (print_line(LOG_LEVEL_WARNING, message))
		dropped_lines = 0;
}

static void print_or_drop(enum log_level level, const char *message)
{
	report_dropped_lines();
	if (dropped_lines || !print_line(level, message))
		dropped_lines++;
}

/* With the lock held. False if the reader did not take all within about a second. */
static bool flush_backlog(void)
{
	for (int i = 0; i < FLUSH_PAUSES && backlog.written != backlog.queued; i++) {
		pthread_mutex_unlock(&lock);
		poll(NULL, 0, FLUSH_PAUSE_MS);
		pthread_mutex_lock(&lock);
	}
	return backlog.written == backlog.queued;
}

static bool writes_to_file(void)
{
	struct stat status;

	return fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode);
}

void log_set_serving(bool serving)
{
	pthread_mutex_lock(&lock);
	is_serving = serving;
	if (serving)
		backlog.is_used = !writes_to_file() && start_writer();
	pthread_mutex_unlock(&lock);
}

void log_flush(void)
{
	pthread_mutex_lock(&lock);
	if (flush_backlog()) {
		report_dropped_lines();
		backlog.is_used = !flush_backlog();
	}
	pthread_mutex_unlock(&lock);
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
