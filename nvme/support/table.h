/* SPDX-License-Identifier: BSD-3-Clause */
/* Aligned columns for people. Cells are escaped as log lines are, so text from a host stays text.
 */
#pragma once

#include "nvmfx/util.h"

#include <stdio.h>

#define TABLE_MAX_COLUMNS 16

struct table {
	const char *const *headings; /* NULL-ended */
	unsigned right_aligned;	     /* a bit for each column */
	char **cells;
	size_t cell_count, capacity;
	bool out_of_memory;
};

/* Adds the next cell, row by row, to a table that starts as {.headings = ...}. */
void table_add(struct table *table, const char *format, ...) PRINTF_LIKE(2);

/* Writes the table, with "-" for an empty cell, and frees the cells. */
void table_write(struct table *table, FILE *stream, const char *indent);

static inline void table_print(struct table *table, const char *indent)
{
	table_write(table, stdout, indent);
}
