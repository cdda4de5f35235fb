/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * JSON as people write it, with each object's and array's line kept for later messages.
 *
 * json-c's parser keeps no positions and lets the last of two equal keys win in silence, so the
 * structure is read here. Beyond JSON it takes comments (C's two kinds and #), trailing commas,
 * and keys, true, false and null in any case. Keys become lower case. Members that serve as
 * comments ("comment", "description", or a key that starts with _, #, / or $) are dropped.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

#define DOCUMENT_MAX_NESTING 32
#define DOCUMENT_MAX_VALUES 2000000
/* A parsed object takes 800 bytes. No configuration has them as densely as this. */
#define DOCUMENT_BYTES_PER_CONTAINER 16
#define DOCUMENT_FREE_CONTAINERS 16384
#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text that was copied from a web page */

/* `text` has a NUL at `length`. Returns an object, or NULL and "LINE:COLUMN: cause". */
json_object *document_parse(const char *text, size_t length, struct error *error);

/* The line on which an object or array of a document starts. */
unsigned document_line(json_object *container);

/* Writes the path from `root` to an object or array, as in ports[0].addr. It searches the tree. */
void document_path(json_object *root, json_object *container, char *path, size_t size);
