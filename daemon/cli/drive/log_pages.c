/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/drive/log_pages.h"

#include <nvme/util.h>
#include <string.h>

/* libnvme follows the name of a status with its explanation. */
static void add_status(json_object *entry, nvme_status_t status)
{
	nvme_status_t code = status & NVME_STATUS(NVME_SCT_MASK, NVME_SC_MASK);
	const char *text = nvme_status_to_string(code, false);

	json_set_number(entry, "status", code);
	json_set(entry, "status_name", json_object_new_string_len(text, (int)strcspn(text, ":")));
}

json_object *decode_error_log(const void *page, size_t size)
{
	const struct nvme_error_log_page *errors = page;
	json_object *entries = json_object_new_array();

	for (size_t i = 0; i < size / sizeof(*errors); i++) {
		if (!errors[i].error_count)
			continue;

		json_object *entry = json_append(entries, json_object_new_object());

		json_set_number(entry, "error_count", errors[i].error_count);
		json_set_number(entry, "sqid", errors[i].sqid);
		json_set_number(entry, "cid", errors[i].cmdid);
		json_set_number(entry, "nsid", errors[i].nsid);
		json_set_number(entry, "lba", errors[i].lba);
		add_status(entry, errors[i].status_field >> 1);
	}
	return entries;
}

static json_object *add_test(json_object *entries, unsigned code, const char *result)
{
	json_object *entry = json_append(entries, json_object_new_object());
	const char *name = code == NVME_ST_CODE_SHORT ? "short" : "other";

	json_set_text(entry, "test", code == NVME_ST_CODE_EXTENDED ? "extended" : name);
	json_set_text(entry, "result", result ?: "unknown");
	return entry;
}

json_object *decode_self_test_log(const void *page, size_t size)
{
	static const char *const results[NVME_ST_RESULT_MASK + 1] = {
		[NVME_ST_RESULT_NO_ERR] = "passed",
		[NVME_ST_RESULT_ABORTED] = "aborted",
		[NVME_ST_RESULT_CLR] = "aborted by a reset",
		[NVME_ST_RESULT_NS_REMOVED] = "aborted by a namespace's removal",
		[NVME_ST_RESULT_ABORTED_FORMAT] = "aborted by a format",
		[NVME_ST_RESULT_FATAL_ERR] = "fatal error",
		[NVME_ST_RESULT_UNKNOWN_SEG_FAIL] = "failed",
		[NVME_ST_RESULT_KNOWN_SEG_FAIL] = "failed",
		[NVME_ST_RESULT_ABORTED_UNKNOWN] = "aborted",
		[NVME_ST_RESULT_ABORTED_SANITIZE] = "aborted by a sanitize",
	};
	const struct nvme_self_test_log *log = page;
	json_object *entries = json_object_new_array();

	if (size < sizeof(*log))
		return entries;
	if (log->current_operation & NVME_ST_CURR_OP_MASK)
		json_set_number(
			add_test(entries, log->current_operation & NVME_ST_CURR_OP_MASK, "running"),
			"percent_done", log->completion & NVME_ST_CURR_OP_CMPL_MASK);
	for (size_t i = 0; i < ARRAY_SIZE(log->result); i++) {
		const struct nvme_st_result *test = &log->result[i];
		unsigned result = test->dsts & NVME_ST_RESULT_MASK;

		if (result == NVME_ST_RESULT_NOT_USED)
			continue;

		json_object *entry =
			add_test(entries, test->dsts >> NVME_ST_CODE_SHIFT, results[result]);

		json_set_number(entry, "power_on_hours", test->poh);
		if (test->vdi & NVME_ST_VALID_DIAG_INFO_NSID)
			json_set_number(entry, "nsid", test->nsid);
		if (test->vdi & NVME_ST_VALID_DIAG_INFO_FLBA)
			json_set_number(entry, "lba", test->flba);
	}
	return entries;
}
