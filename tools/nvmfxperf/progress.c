/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/progress.h"

#include "nvme/support/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static uint64_t count_finished(const struct session *session)
{
	uint64_t count = 0;

	for (size_t i = 0; i < session->job_count; i++)
		count += atomic_load_explicit(&session->jobs[i].finished, memory_order_relaxed);
	return count;
}

void progress_begin(struct progress *progress, const struct session *session, enum phase phase)
{
	bool is_terminal = isatty(STDERR_FILENO);
	uint64_t now = clock_now();

	*progress = (struct progress){
		.session = session,
		.phase = phase,
		.is_terminal = is_terminal,
		.is_wanted = is_terminal || session->options->progress,
		.started = now,
		.updated = now,
		.finished = count_finished(session),
	};
}

/* What the run was doing at the previous update, when the interval to be shown began. */
static const char *activity(const struct progress *progress)
{
	if (progress->phase == PHASE_FILL)
		return "filling";
	if (progress->phase == PHASE_READ_BACK)
		return "reading back";
	return progress->updated - progress->started < progress->session->options->warmup
		       ? "warming up"
		       : "measuring";
}

void progress_update(struct progress *progress)
{
	uint64_t now = clock_now(), seconds = (now - progress->started) / SECOND;

	if (!progress->is_wanted || seconds == (progress->updated - progress->started) / SECOND)
		return;

	uint64_t finished = count_finished(progress->session);
	double iops = (double)(finished - progress->finished) * SECOND /
		      (double)(now - progress->updated);

	fprintf(stderr, "%s%" PRIu64 " s, %s: %.0f IOPS, %.1f MiB/s%s",
		progress->is_terminal ? ERASE_LINE : "", seconds, activity(progress), iops,
		iops * progress->session->options->io_size / MIB,
		progress->is_terminal ? "" : "\n");
	progress->updated = now;
	progress->finished = finished;
}

void progress_end(const struct progress *progress)
{
	if (progress->is_terminal && progress->updated != progress->started)
		fputs(ERASE_LINE, stderr);
}
