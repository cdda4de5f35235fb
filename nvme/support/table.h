/* SPDX-License-Identifier: BSD-3-Clause */
/* Arrays of JSON objects as tables for people, laid out by libsmartcols. */
#pragma once

#include "nvme/support/json.h"

#include <stdio.h>

#define TABLE_GAP "  " /* between columns */

/* All but text is aligned to the right. */
enum column_kind {
	COLUMN_TEXT,   /* a boolean is "yes" or "no" */
	COLUMN_NUMBER, /* rounded to a whole number */
	COLUMN_TENTHS,
	COLUMN_SIZE,	/* bytes, as in "256 MiB" */
	COLUMN_PERCENT, /* a fraction from 0 to 1 */
	COLUMN_BAR,	/* such a fraction, drawn as a bar */
};

struct column {
	const char *heading; /* NULL ends the list */
	enum column_kind kind;
	const char *key;
	const char *inner_key; /* if the value is inside an object under `key` */
};

/* How many bytes the column's widest cell or its heading has. */
size_t table_column_width(const struct column *column, const json_object *rows);

/*
 * Writes a row for each object, with "-" for a value that is null, missing or empty. Cells are
 * escaped as log lines are, so text from a host cannot control the terminal. Without rows, not even
 * the headings appear.
 */
void table_write(FILE *stream, const char *indent, const struct column *columns,
		 const json_object *rows);
