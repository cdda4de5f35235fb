/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/admin/commands.h"

#include "nvme/target/admin/abort.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/admin/features.h"
#include "nvme/target/admin/identify.h"
#include "nvme/target/admin/log_pages.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/subsystem.h"
#include "nvmfx/cross_reset_wire.h"

static uint64_t identify_length(const struct nvme_sqe *sqe)
{
	(void)sqe;
	return NVME_IDENTIFY_DATA_SIZE;
}

static nvme_status_t keep_alive(struct target_request *request)
{
	request->queue->controller->keep_alive_restarted = true;
	return NVME_SC_SUCCESS;
}

static const struct admin_command admin_commands[] = {
	{nvme_admin_get_log_page, true, log_page_get, log_page_length, true},
	{nvme_admin_identify, true, identify_execute, identify_length, true},
	{nvme_admin_abort_cmd, false, abort_execute, NULL, false},
	{nvme_admin_set_features, true, features_set, features_set_length, true},
	{nvme_admin_get_features, true, features_get, features_get_length, true},
	{nvme_admin_async_event, true, events_request, NULL, false},
	{nvme_admin_keep_alive, true, keep_alive, NULL, false},
	{CROSS_RESET_OPCODE, false, cross_reset_execute, NULL, false},
};

const struct admin_command *admin_command_find(const struct target_controller *controller,
					       uint8_t opcode)
{
	bool is_discovery = controller && controller->subsystem->is_discovery;

	for (size_t i = 0; i < ARRAY_SIZE(admin_commands); i++) {
		const struct admin_command *command = &admin_commands[i];

		if (command->code == opcode && (command->in_discovery || !is_discovery))
			return command;
	}
	return NULL;
}
