/* SPDX-License-Identifier: BSD-3-Clause */
/* Findings are kept as the JSON that --json prints. */
#include "daemon/cli/check.h"

#include "nvme/support/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ITEM_WIDTH 16
#define VERDICT_WIDTH 9

static const char *const verdict_names[] = {
	[VERDICT_OK] = "ok",   [VERDICT_LIMITED] = "limited", [VERDICT_UNKNOWN] = "unknown",
	[VERDICT_OFF] = "off", [VERDICT_BLOCKED] = "blocked",
};

void check_add(struct check *check, const char *item, enum verdict verdict, const char *format, ...)
{
	json_object *finding = json_append(check->findings, json_object_new_object());
	char text[KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	output_set_escaped(finding, "subject", check->subject);
	json_set_text(finding, "item", item);
	json_set_text(finding, "verdict", verdict_names[verdict]);
	output_set_escaped(finding, "detail", text);
	json_set_text(finding, "command", NULL);
	check->blocked = check->blocked || verdict == VERDICT_BLOCKED;
	check->lifts_nothing = check->lifts_nothing || verdict == VERDICT_OFF;
}

void check_advise(struct check *check, const char *format, ...)
{
	char text[KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	output_set_escaped(json_at(check->findings, json_count(check->findings) - 1), "command",
			   text);
}

void check_print(const struct check *check)
{
	const char *subject = NULL;

	for (size_t i = 0; i < json_count(check->findings); i++) {
		json_object *finding = json_at(check->findings, i);

		if (!subject || strcmp(subject, json_get_text(finding, "subject")) != 0) {
			subject = json_get_text(finding, "subject");
			printf("%s\n", subject);
		}
		printf("  %-*s%-*s%s\n", ITEM_WIDTH, json_get_text(finding, "item"), VERDICT_WIDTH,
		       json_get_text(finding, "verdict"), json_get_text(finding, "detail"));
		if (json_get(finding, "command"))
			printf("  %*s$ %s\n", ITEM_WIDTH + VERDICT_WIDTH, "",
			       json_get_text(finding, "command"));
	}
}
