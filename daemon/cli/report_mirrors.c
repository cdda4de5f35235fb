/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/progress_meter.h"
#include "daemon/cli/report.h"
#include "nvme/support/log.h"
#include "nvme/support/table.h"

#include <stdarg.h>
#include <string.h>

static void PRINTF_LIKE(2) note(json_object *mirror, const char *format, ...)
{
	char text[2 * KIB], escaped[4 * KIB];
	int used = snprintf(text, sizeof(text), "%.600s: ", json_get_text(mirror, "name"));
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + used, sizeof(text) - used, format, arguments);
	va_end(arguments);
	log_escape(escaped, sizeof(escaped), text);
	printf("note: mirror %s\n", escaped);
}

static void print_notes(json_object *mirror)
{
	json_object *members = json_get(mirror, "members"), *scrub = json_get(mirror, "scrub");

	if (json_get(mirror, "cause"))
		note(mirror, "%s", json_get_text(mirror, "cause"));
	for (size_t i = 0; i < json_count(members); i++) {
		json_object *member = json_at(members, i);

		if (json_get(member, "cause"))
			note(mirror, "member %s is %s: %s", json_get_text(member, "bdev"),
			     json_get_text(member, "state"), json_get_text(member, "cause"));
	}
	if (strcmp(json_get_text(mirror, "state"), "degraded") == 0)
		note(mirror, "unless its member returns, run `nvmfxd mirror replace %s SPEC`",
		     json_get_text(mirror, "name"));
	if (json_get_number(mirror, "unreadable"))
		note(mirror, "%s bytes can be read from no member, until a host writes them",
		     json_get_text(mirror, "unreadable"));
	if (json_get_number(scrub, "differing_blocks"))
		note(mirror, "the scrub found %s blocks that differ, and repaired %s",
		     json_get_text(scrub, "differing_blocks"),
		     json_get_text(scrub, "repaired_blocks"));
}

static void add_rows(json_object *mirror, json_object *rows)
{
	json_object *members = json_get(mirror, "members"), *work = json_get(mirror, "progress");
	char amount[PROGRESS_TEXT_SIZE], text[2 * PROGRESS_TEXT_SIZE];

	snprintf(text, sizeof(text), "%.20s: %s", json_get_text(work, "kind"),
		 progress_format(json_get_number(work, "done"), json_get_number(work, "total"),
				 amount));
	for (size_t i = 0; i < json_count(members); i++) {
		json_object *row = json_append(rows, json_object_new_object());

		json_set(row, "mirror", json_object_get(mirror));
		json_set(row, "member", json_object_get(json_at(members, i)));
		json_set_text(row, "work", work && i == 0 ? text : NULL);
	}
}

void report_print_mirrors(json_object *mirrors, const char *indent)
{
	static const struct column columns[] = {
		{"MIRROR", COLUMN_TEXT, "mirror", "name"},
		{"SIZE", COLUMN_SIZE, "mirror", "size"},
		{"STATE", COLUMN_TEXT, "mirror", "state"},
		{"MEMBER", COLUMN_TEXT, "member", "bdev"},
		{"IS", COLUMN_TEXT, "member", "state"},
		{"BACKEND", COLUMN_TEXT, "member", "backend"},
		{"PROGRESS", COLUMN_TEXT, .key = "work"},
		{0},
	};
	json_object *rows = json_object_new_array();

	for (size_t i = 0; i < json_count(mirrors); i++)
		add_rows(json_at(mirrors, i), rows);
	table_write(stdout, indent, columns, rows);
	json_object_put(rows);
	for (size_t i = 0; i < json_count(mirrors); i++)
		print_notes(json_at(mirrors, i));
}
