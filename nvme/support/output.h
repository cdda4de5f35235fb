/* SPDX-License-Identifier: BSD-3-Clause */
/* What the programs' commands share in printing results and errors. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

/* Adds text from outside, with control characters and invalid UTF-8 as \xNN. */
void output_set_escaped(json_object *object, const char *key, const char *text);

void output_print_json(json_object *value);

/* Fails if any of standard output was lost. `what` names it for the error, as in "the status". */
int output_flush(const char *what, struct error *error);

/* Prints "PROGRAM: text" on standard error, and returns `exit_status`. */
int output_print_error(const char *program, const struct error *error, int exit_status);
