/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/log.h"

#include "nvme/support/clock.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define RATE_WINDOW (5 * SECOND)
#define LINES_PER_WINDOW 20
#define MAX_MESSAGE 1024

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;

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

/* Counts a line at `site` and returns its number within the current window. */
static unsigned count_line(struct log_site *site)
{
	uint64_t now = clock_now();

	if (now - site->window_start > RATE_WINDOW) {
		site->window_start = now;
		site->lines_in_window = 0;
	}
	return ++site->lines_in_window;
}

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
	static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
	char message[MAX_MESSAGE], escaped[2 * MAX_MESSAGE];
	va_list arguments;

	if (level > threshold)
		return;

	unsigned line = level == LOG_LEVEL_DEBUG ? 0 : count_line(site);

	if (line > LINES_PER_WINDOW)
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	log_escape(escaped, sizeof(escaped), message);
	fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, labels[level], escaped,
		line == LINES_PER_WINDOW ? " (muting lines like this for a few seconds)" : "");
}
