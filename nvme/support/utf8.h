/* SPDX-License-Identifier: BSD-3-Clause */
/* Telling text from other bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The bytes in the character at `text`; 0 at the end, a control character or invalid UTF-8. */
size_t utf8_printable_length(const char *text);

/* Whether all of `text` is valid UTF-8 without control characters. */
bool utf8_is_printable(const char *text);
