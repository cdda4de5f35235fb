/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/table.h"

#include "nvme/support/log.h"
#include "nvme/support/parse.h"

#include <libsmartcols/libsmartcols.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#define CELL_SIZE (2 * KIB)
#define FULL_BAR "||||||||||||||||||||"
#define BAR_WIDTH ((int)sizeof(FULL_BAR) - 1)

static const char *format_cell(enum column_kind kind, json_object *value, char cell[CELL_SIZE])
{
	double number = json_object_get_double(value);

	if (!value)
		return "-";
	if (json_object_is_type(value, json_type_boolean))
		return number ? "yes" : "no";
	if (kind == COLUMN_SIZE)
		return format_size(json_object_get_uint64(value), cell);
	if (kind == COLUMN_BAR)
		snprintf(cell, CELL_SIZE, "[%-*.*s]", BAR_WIDTH,
			 (int)lround(fmin(fmax(number, 0), 1) * BAR_WIDTH), FULL_BAR);
	else if (kind == COLUMN_PERCENT)
		snprintf(cell, CELL_SIZE, "%.0f%%", 100 * number);
	else if (kind == COLUMN_TENTHS)
		snprintf(cell, CELL_SIZE, "%.1f", number);
	else if (kind == COLUMN_NUMBER && json_object_is_type(value, json_type_double))
		snprintf(cell, CELL_SIZE, "%.0f", number);
	else
		log_escape(cell, CELL_SIZE, json_object_get_string(value));
	return *cell ? cell : "-";
}

static const char *cell_of(const struct column *column, const json_object *row,
			   char cell[CELL_SIZE])
{
	json_object *value = json_get(row, column->key);

	if (column->inner_key)
		value = json_get(value, column->inner_key);
	return format_cell(column->kind, value, cell);
}

size_t table_column_width(const struct column *column, const json_object *rows)
{
	size_t width = strlen(column->heading);
	char cell[CELL_SIZE];

	for (size_t i = 0; i < json_count(rows); i++) {
		size_t length = strlen(cell_of(column, json_at(rows, i), cell));

		width = MAX(width, length);
	}
	return width;
}

static bool add_row(struct libscols_table *table, const struct column *columns, json_object *row)
{
	struct libscols_line *line = scols_table_new_line(table, NULL);
	char cell[CELL_SIZE];

	for (size_t i = 0; line && columns[i].heading; i++)
		if (scols_line_set_data(line, i, cell_of(&columns[i], row, cell)) < 0)
			return false;
	return line;
}

static bool fill_table(struct libscols_table *table, const struct column *columns,
		       const json_object *rows)
{
	for (const struct column *column = columns; column->heading; column++)
		if (!scols_table_new_column(table, column->heading, 0,
					    column->kind == COLUMN_TEXT ? 0 : SCOLS_FL_RIGHT))
			return false;
	for (size_t i = 0; i < json_count(rows); i++)
		if (!add_row(table, columns, json_at(rows, i)))
			return false;
	return true;
}

static bool print_table(struct libscols_table *table, FILE *stream, const char *indent)
{
	/* The library measures text in the thread's locale, and ours is always UTF-8. */
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL), previous = uselocale(utf8);
	char line_break[16];

	snprintf(line_break, sizeof(line_break), "\n%s", indent);
	scols_table_set_line_separator(table, line_break);
	scols_table_set_column_separator(table, TABLE_GAP);
	scols_table_set_termforce(table, SCOLS_TERMFORCE_NEVER); /* a row stays on one line */
	scols_table_enable_noencoding(table, true);		 /* the cells are escaped already */
	scols_table_set_stream(table, stream);
	fputs(indent, stream);

	int result = scols_print_table(table);

	uselocale(previous);
	if (utf8)
		freelocale(utf8);
	return result == 0;
}

void table_write(FILE *stream, const char *indent, const struct column *columns,
		 const json_object *rows)
{
	if (!json_count(rows)) /* not even the indent */
		return;

	struct libscols_table *table = scols_new_table();

	if (!table || !fill_table(table, columns, rows) || !print_table(table, stream, indent))
		log_error("out of memory: a table is missing");
	scols_unref_table(table);
}
