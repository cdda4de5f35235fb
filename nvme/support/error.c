/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/error.h"

#include "nvme/support/redact.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int error_set(struct error *error, int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	redact_keys(error->text);
	error->code = code;
	return code;
}

int error_prefix(struct error *error, const char *format, ...)
{
	const struct error cause = *error;
	char context[sizeof(error->text)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(context, sizeof(context), format, arguments);
	va_end(arguments);
	return error_set(error, cause.code, "%s: %s", context, cause.text);
}

int error_drop_prefix(struct error *error, const char *context)
{
	size_t length = strlen(context);

	if (strncmp(error->text, context, length) == 0 &&
	    strncmp(error->text + length, ": ", 2) == 0)
		memmove(error->text, error->text + length + 2,
			strlen(error->text + length + 2) + 1);
	return error->code;
}
