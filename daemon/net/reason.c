/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/reason.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAX_REASONS 1024
#define REASON_SIZE 160

/* Only the control thread adds to these. Any thread may hold one, so none is ever reused. */
static char reasons[MAX_REASONS][REASON_SIZE];
static unsigned reason_count;

const char *reason_format(const char *format, ...)
{
	char text[REASON_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (unsigned i = 0; i < reason_count; i++)
		if (!strcmp(reasons[i], text))
			return reasons[i];
	if (reason_count == MAX_REASONS)
		return "a device on the route to the host rules it out";
	return memcpy(reasons[reason_count++], text, strlen(text) + 1);
}
