/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The SMART log. The counts of data and commands are the target's own. Health comes from the
 * drives behind the namespaces, each field from the drive that is worst in it.
 */
#include "nvme/target/admin/smart.h"

#include "nvme/bdev/core/health.h"
#include "nvme/support/clock.h"
#include "nvme/target/admin/features.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/error_log.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/statistics.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"

#include <string.h>

#define DATA_UNIT (1000 * 512ULL)
#define NOMINAL_SPARE_PERCENT 100
#define NOMINAL_SPARE_THRESHOLD_PERCENT 10
#define HOUR (3600 * SECOND)

struct summary {
	struct nvme_smart_log page;
	uint64_t reads, bytes_read, writes, bytes_written, media_errors;
	uint16_t temperature; /* 0 without a sensor */
};

/* The upper half of the 128-bit field stays zero. */
static void raise_count(uint8_t field[16], uint64_t count)
{
	if (count > smart_count(field))
		memcpy(field, &count, sizeof(count));
}

static void add_counts(struct summary *summary, const struct target_namespace *namespace)
{
	struct io_totals totals;

	target_namespace_totals(namespace, &totals);
	summary->reads += totals.kinds[IO_READ].commands;
	summary->bytes_read += totals.kinds[IO_READ].bytes;
	summary->writes += totals.kinds[IO_WRITE].commands;
	summary->bytes_written += totals.kinds[IO_WRITE].bytes;
	/* As the NVM command set has it: a Copy is both commands, but only data written. */
	summary->reads += totals.kinds[IO_COMPARE].commands + totals.kinds[IO_COPY].commands;
	summary->bytes_read += totals.kinds[IO_COMPARE].bytes;
	summary->writes += totals.kinds[IO_COPY].commands;
	summary->bytes_written += totals.kinds[IO_COPY].bytes;
	summary->media_errors += totals.media_errors;
}

static void add_health(struct summary *summary, struct bdev *bdev)
{
	struct nvme_smart_log *page = &summary->page;
	struct bdev_health health;
	const struct nvme_smart_log *drive = &health.log;

	if (!bdev_get_health(bdev, &health))
		return;
	if (health.has_failed)
		page->critical_warning |= NVME_SMART_CRIT_DEGRADED;
	if (!health.read_at)
		return;
	page->critical_warning |= drive->critical_warning;
	summary->temperature = MAX(summary->temperature, smart_temperature(drive));
	if (drive->avail_spare <= page->avail_spare) {
		page->avail_spare = drive->avail_spare;
		page->spare_thresh = drive->spare_thresh;
	}
	page->percent_used = MAX(page->percent_used, drive->percent_used);
	page->warning_temp_time = MAX(page->warning_temp_time, drive->warning_temp_time);
	page->critical_comp_time = MAX(page->critical_comp_time, drive->critical_comp_time);
	raise_count(page->power_cycles, smart_count(drive->power_cycles));
	raise_count(page->power_on_hours, smart_count(drive->power_on_hours));
	raise_count(page->unsafe_shutdowns, smart_count(drive->unsafe_shutdowns));
	raise_count(page->media_errors, smart_count(drive->media_errors));
}

static void finish_page(struct summary *summary, struct target_controller *controller)
{
	const struct target *target = controller->subsystem->target;
	uint16_t temperature = summary->temperature ?: TEMPERATURE_NOMINAL;
	struct nvme_smart_log *page = &summary->page;

	page->temperature[0] = temperature & UINT8_MAX;
	page->temperature[1] = temperature >> 8;
	if (temperature >= controller->features.over_temperature ||
	    temperature <= controller->features.under_temperature)
		page->critical_warning |= NVME_SMART_CRIT_TEMPERATURE;
	raise_count(page->data_units_read, howmany(summary->bytes_read, DATA_UNIT));
	raise_count(page->data_units_written, howmany(summary->bytes_written, DATA_UNIT));
	raise_count(page->host_reads, summary->reads);
	raise_count(page->host_writes, summary->writes);
	raise_count(page->media_errors, summary->media_errors);
	raise_count(page->num_err_log_entries, error_log_count(controller));
	raise_count(page->power_on_hours, (target->now - target->started_at) / HOUR);
}

nvme_status_t smart_log_write(struct target_request *request, struct log_window *window)
{
	struct target_controller *controller = request->queue->controller;
	uint32_t nsid = request->sqe.nsid;
	bool wants_all = nsid == NVME_NSID_NONE || nsid == NVME_NSID_ALL;
	struct summary summary = {
		.page.avail_spare = NOMINAL_SPARE_PERCENT,
		.page.spare_thresh = NOMINAL_SPARE_THRESHOLD_PERCENT,
	};

	if (!wants_all && !controller_find_namespace(controller, nsid))
		return refuse_nsid(request);
	for (const struct target_namespace *each = controller_next_namespace(controller, 0); each;
	     each = controller_next_namespace(controller, each->nsid)) {
		if (!wants_all && each->nsid != nsid)
			continue;
		add_counts(&summary, each);
		add_health(&summary, each->bdev);
	}
	finish_page(&summary, controller);
	log_window_put(window, 0, &summary.page, sizeof(summary.page));
	return NVME_SC_SUCCESS;
}
