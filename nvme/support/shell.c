/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/shell.h"

#include <stdio.h>
#include <string.h>

#define SAFE_IN_SHELL "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.:_-+@%/,="
#define QUOTED_QUOTE "'\\''"

const char *shell_quote(char *word, size_t size, const char *text)
{
	char *next = word;

	if (!text[strspn(text, SAFE_IN_SHELL)]) {
		snprintf(word, size, "%s", text);
		return word;
	}
	*next++ = '\'';
	for (; *text && next + sizeof(QUOTED_QUOTE "'") <= word + size; text++) {
		if (*text == '\'')
			next = stpcpy(next, QUOTED_QUOTE);
		else
			*next++ = *text;
	}
	stpcpy(next, "'");
	return word;
}
