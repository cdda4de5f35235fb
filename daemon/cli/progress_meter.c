/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/progress_meter.h"

#include "nvme/support/clock.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define TERMINAL_INTERVAL (200 * MILLISECOND)
#define FILE_INTERVAL (10 * SECOND)
#define CLEAR_LINE "\r\033[K"

const char *progress_format(uint64_t done, uint64_t total, char text[PROGRESS_TEXT_SIZE])
{
	char done_text[SIZE_TEXT_SIZE], total_text[SIZE_TEXT_SIZE];
	unsigned percent = done >= total ? 100 : (unsigned)((double)done * 100 / (double)total);

	snprintf(text, PROGRESS_TEXT_SIZE, "%s of %s (%u%%)", format_size(done, done_text),
		 format_size(total, total_text), percent);
	return text;
}

static void print_pace(const struct progress_meter *meter, uint64_t done, uint64_t total)
{
	double seconds = (double)(meter->shown_at - meter->started_at) / SECOND;
	double rate = (double)(done - meter->done_at_start) / seconds;
	char text[SIZE_TEXT_SIZE];

	if (rate < 1 || done >= total)
		return;

	uint64_t left = (uint64_t)((double)(total - done) / rate);

	fprintf(stderr, ", %s/s, %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 " left",
		format_size((uint64_t)rate, text), left / 3600, left / 60 % 60, left % 60);
}

void progress_meter_show(struct progress_meter *meter, const char *activity, uint64_t done,
			 uint64_t total)
{
	bool is_terminal = isatty(STDERR_FILENO);
	uint64_t now = clock_now();
	char text[PROGRESS_TEXT_SIZE], escaped[KIB];

	if (!meter->started_at || done < meter->done_at_start)
		*meter = (struct progress_meter){now, now, done, meter->has_open_line};
	if (now - meter->shown_at < (is_terminal ? TERMINAL_INTERVAL : FILE_INTERVAL))
		return;
	meter->shown_at = now;
	meter->has_open_line = is_terminal;
	log_escape(escaped, sizeof(escaped), activity);
	fprintf(stderr, "%s%s: %s", is_terminal ? CLEAR_LINE : "", escaped,
		progress_format(done, total, text));
	print_pace(meter, done, total);
	if (!is_terminal)
		fputc('\n', stderr);
}

void progress_meter_end(struct progress_meter *meter)
{
	if (meter->has_open_line)
		fputs(CLEAR_LINE, stderr);
	*meter = (struct progress_meter){0};
}
