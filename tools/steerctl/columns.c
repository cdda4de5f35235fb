/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/steerctl/columns.h"

#include "nvme/support/table.h"

#include <assert.h>
#include <math.h>

#define BAR_WIDTH 20

static void add_bar(struct table *table, double share)
{
	static const char full[BAR_WIDTH + 1] = "||||||||||||||||||||";

	table_add(table, "[%-*.*s]", BAR_WIDTH, (int)lround(fmin(fmax(share, 0), 1) * BAR_WIDTH),
		  full);
}

static void add_cell(struct table *table, const struct column *column, json_object *object)
{
	json_object *value = json_get(object, column->key);

	if (column->inner_key)
		value = json_get(value, column->inner_key);
	if (!value) {
		table_add(table, "-");
		return;
	}
	switch (column->kind) {
	case COLUMN_TEXT:
		table_add(table, "%s", json_object_get_string(value));
		break;
	case COLUMN_NUMBER:
		table_add(table, "%.0f", json_object_get_double(value));
		break;
	case COLUMN_TENTHS:
		table_add(table, "%.1f", json_object_get_double(value));
		break;
	case COLUMN_PERCENT:
		table_add(table, "%.0f%%", 100 * json_object_get_double(value));
		break;
	case COLUMN_BAR:
		add_bar(table, json_object_get_double(value));
		break;
	}
}

void columns_write(const struct column *columns, json_object *array, FILE *stream)
{
	const char *headings[TABLE_MAX_COLUMNS + 1] = {0};
	struct table table = {.headings = headings};

	for (unsigned i = 0; columns[i].heading; i++) {
		assert(i < TABLE_MAX_COLUMNS);
		headings[i] = columns[i].heading;
		if (columns[i].kind != COLUMN_TEXT)
			table.right_aligned |= 1U << i;
	}
	for (size_t row = 0; row < json_count(array); row++)
		for (const struct column *column = columns; column->heading; column++)
			add_cell(&table, column, json_at(array, row));
	table_write(&table, stream, "");
}
