/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/fio/note.h"

#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_texts(const void *left, const void *right)
{
	return strcmp(left, right);
}

void note_once(const char *format, ...)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static void *printed; /* a tsearch() tree */
	va_list arguments;
	char *text;

	va_start(arguments, format);

	int length = vasprintf(&text, format, arguments);

	va_end(arguments);
	if (length < 0)
		return;
	pthread_mutex_lock(&lock);

	char *const *kept = tsearch(text, &printed, compare_texts);

	if (!kept || *kept == text)
		fprintf(stderr, ENGINE_NAME ": note: %s\n", text);
	if (!kept || *kept != text)
		free(text);
	pthread_mutex_unlock(&lock);
}
