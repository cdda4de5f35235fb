/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/command_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *record_time(const json_object *record, int decimals, char text[RECORD_TEXT_SIZE])
{
	const char *time = strchr(json_get_text(record, "time"), 'T');

	snprintf(text, RECORD_TEXT_SIZE, "%.*s", (int)strlen("HH:MM:SS.") + decimals,
		 time ? time + 1 : "");
	return text;
}

const char *record_result(const json_object *record, char text[RECORD_TEXT_SIZE])
{
	uint64_t status = json_get_number(record, "status");

	if (!json_get(record, "status"))
		return strcmp(json_get_text(record, "outcome"), "unanswered") == 0 ? "unanswered"
										   : "waiting";
	if (!status)
		return "ok";
	snprintf(text, RECORD_TEXT_SIZE, "0x%03" PRIx64, status);
	return text;
}
