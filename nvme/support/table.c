/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/table.h"

#include "nvme/support/log.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CELL 1024

static bool append_cell(struct table *table, const char *text)
{
	if (table->cell_count == table->capacity) {
		size_t capacity = 2 * table->capacity + TABLE_MAX_COLUMNS;
		char **cells = reallocarray(table->cells, capacity, sizeof(*cells));

		if (!cells)
			return false;
		table->cells = cells;
		table->capacity = capacity;
	}

	char *copy = strdup(text);

	if (copy)
		table->cells[table->cell_count++] = copy;
	return copy;
}

void table_add(struct table *table, const char *format, ...)
{
	char text[MAX_CELL], escaped[2 * MAX_CELL];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_escape(escaped, sizeof(escaped), *text ? text : "-");
	table->out_of_memory = table->out_of_memory || !append_cell(table, escaped);
}

static int character_count(const char *text)
{
	int count = 0;

	for (; *text; text++)
		count += (*text & 0xc0) != 0x80; /* not a UTF-8 continuation */
	return count;
}

static void write_row(const struct table *table, const char *const *row, const int *widths,
		      FILE *stream, const char *indent)
{
	fputs(indent, stream);
	for (size_t i = 0; table->headings[i]; i++) {
		int slack = widths[i] - character_count(row[i]);
		int before = table->right_aligned & 1U << i ? slack : 0;
		int after = table->headings[i + 1] ? slack - before + 2 : 0;

		fprintf(stream, "%*s%s%*s", before, "", row[i], after, "");
	}
	fputc('\n', stream);
}

void table_write(struct table *table, FILE *stream, const char *indent)
{
	int widths[TABLE_MAX_COLUMNS] = {0};
	size_t columns = 0;

	for (; columns < TABLE_MAX_COLUMNS && table->headings[columns]; columns++)
		widths[columns] = character_count(table->headings[columns]);
	assert(columns > 0 && !table->headings[columns]);
	for (size_t i = 0; i < table->cell_count; i++)
		widths[i % columns] = MAX(widths[i % columns], character_count(table->cells[i]));
	write_row(table, table->headings, widths, stream, indent);
	for (size_t i = 0; i + columns <= table->cell_count; i += columns)
		write_row(table, (const char *const *)table->cells + i, widths, stream, indent);
	if (table->out_of_memory)
		log_error("out of memory: the table is incomplete");
	for (size_t i = 0; i < table->cell_count; i++)
		free(table->cells[i]);
	free(table->cells);
	*table = (struct table){.headings = table->headings, .right_aligned = table->right_aligned};
}
