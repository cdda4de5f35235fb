/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of log pages, and those that are too small for a file of their own. */
#include "nvme/target/admin/log_pages.h"

#include "nvme/target/admin/ana_log.h"
#include "nvme/target/admin/commands.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/admin/discovery_log.h"
#include "nvme/target/admin/smart.h"
#include "nvme/target/admin/stale_nsids.h"
#include "nvme/target/core/command.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/error_log.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/log_window.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/text.h"
#include "nvme/target/reservation/notifications.h"
#include "nvmfx/cross_reset_wire.h"

#define LOG_RETAIN_EVENT (1 << 15)    /* in dword 10 */
#define LOG_OFFSET_IS_INDEX (1 << 23) /* in dword 14 */
#define LOG_IS_SUPPORTED 1

struct log_page {
	uint8_t id;
	bool in_io_controller, in_discovery;
	nvme_status_t (*write)(struct target_request *request, struct log_window *window);
};

static const struct log_page *find_page(const struct target_controller *controller, uint8_t id);

static nvme_status_t write_supported_pages(struct target_request *request,
					   struct log_window *window)
{
	struct nvme_supported_log_pages page = {0};

	for (size_t id = 0; id < ARRAY_SIZE(page.lid_support); id++)
		page.lid_support[id] =
			find_page(request->queue->controller, id) ? LOG_IS_SUPPORTED : 0;
	log_window_put(window, 0, &page, sizeof(page));
	return NVME_SC_SUCCESS;
}

static nvme_status_t write_firmware_slots(struct target_request *request, struct log_window *window)
{
	struct nvme_firmware_slot page = {.afi = 1};

	(void)request;
	ascii_pad(page.frs[0], sizeof(page.frs[0]), NVMFX_VERSION);
	log_window_put(window, 0, &page, sizeof(page));
	return NVME_SC_SUCCESS;
}

static nvme_status_t write_changed_namespaces(struct target_request *request,
					      struct log_window *window)
{
	static const uint32_t too_many = NVME_NSID_ALL;
	const struct controller_events *events = &request->queue->controller->events;

	if (events->changed_count > NVME_ID_NS_LIST_MAX)
		log_window_put(window, 0, &too_many, sizeof(too_many));
	else
		log_window_put(window, 0, events->changed_nsids,
			       events->changed_count * sizeof(events->changed_nsids[0]));
	window->page_size = sizeof(struct nvme_ns_list);
	return NVME_SC_SUCCESS;
}

/* nvme-cli asks for the zoned command set wherever CAP has command sets, and fails if refused. */
static nvme_status_t write_command_effects(struct target_request *request,
					   struct log_window *window)
{
	struct nvme_cmd_effects_log page = {0};
	uint8_t command_set = request->sqe.cdw14 >> 24;

	if (command_set != NVME_CSI_NVM && command_set != NVME_CSI_ZNS)
		return REFUSED(NVME_SC_INVALID_FIELD);
	for (size_t opcode = 0; opcode < ARRAY_SIZE(page.acs); opcode++) {
		page.acs[opcode] = admin_command_find(request->queue->controller, opcode)
					   ? NVME_CMD_EFFECTS_CSUPP
					   : 0;
		page.iocs[opcode] = command_set == NVME_CSI_NVM ? io_command_effects(opcode) : 0;
	}
	log_window_put(window, 0, &page, sizeof(page));
	return NVME_SC_SUCCESS;
}

static const struct log_page pages[] = {
	{NVME_LOG_LID_SUPPORTED_LOG_PAGES, true, true, write_supported_pages},
	{NVME_LOG_LID_ERROR, true, true, error_log_write},
	{NVME_LOG_LID_SMART, true, false, smart_log_write},
	{NVME_LOG_LID_FW_SLOT, true, false, write_firmware_slots},
	{NVME_LOG_LID_CHANGED_NS, true, false, write_changed_namespaces},
	{NVME_LOG_LID_CMD_EFFECTS, true, false, write_command_effects},
	{NVME_LOG_LID_ANA, true, false, ana_log_write},
	{CROSS_RESET_LOG_ID, true, false, cross_reset_log_write},
	{NVME_LOG_LID_DISCOVER, false, true, discovery_log_write},
	{NVME_LOG_LID_RESERVATION, true, false, reservation_log_write},
};

static const struct log_page *find_page(const struct target_controller *controller, uint8_t id)
{
	bool is_discovery = controller->subsystem->is_discovery;

	if (id == NVME_LOG_LID_ANA && !controller->subsystem->reports_ana)
		return NULL;
	for (const struct log_page *page = pages; page < pages + ARRAY_SIZE(pages); page++) {
		if (page->id == id && (is_discovery ? page->in_discovery : page->in_io_controller))
			return page;
	}
	return NULL;
}

uint64_t log_page_length(const struct nvme_sqe *sqe)
{
	uint64_t last_dword = (uint64_t)(sqe->cdw11 & UINT16_MAX) << 16 | sqe->cdw10 >> 16;

	return (last_dword + 1) * sizeof(uint32_t);
}

nvme_status_t log_page_get(struct target_request *request)
{
	const struct nvme_sqe *sqe = &request->sqe;
	const struct log_page *page = find_page(request->queue->controller, sqe->cdw10);
	struct log_window window = {
		.data = request->data,
		.offset = (uint64_t)sqe->cdw13 << 32 | sqe->cdw12,
		.length = request->length,
	};

	if (!page || window.offset % sizeof(uint32_t) || (sqe->cdw14 & LOG_OFFSET_IS_INDEX))
		return REFUSED(NVME_SC_INVALID_FIELD);
	/* All other pages are about the controller or the subsystem. */
	if (page->id != NVME_LOG_LID_SMART && sqe->nsid != NVME_NSID_NONE &&
	    sqe->nsid != NVME_NSID_ALL)
		return REFUSED(NVME_SC_INVALID_FIELD);

	nvme_status_t status = page->write(request, &window);

	if (status)
		return status;
	if (window.offset > window.page_size)
		return REFUSED(NVME_SC_INVALID_FIELD);
	if (sqe->cdw10 & LOG_RETAIN_EVENT)
		return NVME_SC_SUCCESS;
	events_note_log_read(request->queue->controller, page->id);
	if (page->id == NVME_LOG_LID_CHANGED_NS)
		stale_nsids_note_log_read(request->queue->controller);
	return NVME_SC_SUCCESS;
}
