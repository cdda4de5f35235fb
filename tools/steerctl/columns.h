/* SPDX-License-Identifier: BSD-3-Clause */
/* Tables made from arrays of JSON objects. */
#pragma once

#include "nvme/support/json.h"

#include <stdio.h>

enum column_kind {
	COLUMN_TEXT,
	COLUMN_NUMBER, /* rounded to a whole one */
	COLUMN_TENTHS,
	COLUMN_PERCENT, /* of a share from 0 to 1 */
	COLUMN_BAR,	/* the same, drawn */
};

struct column {
	const char *heading; /* NULL ends the list */
	enum column_kind kind;
	const char *key;
	const char *inner_key; /* if the value is inside an object under `key` */
};

/* Writes a row for each object, with "-" for what is null or missing. */
void columns_write(const struct column *columns, json_object *array, FILE *stream);
