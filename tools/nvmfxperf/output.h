/* SPDX-License-Identifier: BSD-3-Clause */
/* What the commands' JSON has in common. */
#pragma once

#include "nvme/support/json.h"

/* Sets text from outside, with control characters and invalid UTF-8 as \xNN. */
void output_set_escaped(json_object *object, const char *key, const char *text);

void output_print_json(json_object *document);
