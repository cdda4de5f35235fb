/* SPDX-License-Identifier: BSD-3-Clause */
/* An error for a person: the thing, the cause and the way out, in one line. */
#pragma once

#include "nvmfx/util.h"

struct error {
	int code; /* a negative errno */
	char text[768];
};

/* Fills `error` and returns `code`, a negative errno: `return error_set(error, -EBUSY, ...)`. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);

/* Puts "context: " before the text and returns the error's code. */
int error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* Takes "context: " off the text, if it starts with that, and returns the error's code. */
int error_drop_prefix(struct error *error, const char *context);
