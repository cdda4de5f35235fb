/* SPDX-License-Identifier: BSD-3-Clause */
/* Words for commands that a person will paste. */
#pragma once

#include <stddef.h>

#define SHELL_WORD_SIZE(length) (4 * (length) + 3)

/* Quotes `text` if a shell needs that, and returns `word`. */
const char *shell_quote(char *word, size_t size, const char *text);
