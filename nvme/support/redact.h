/* SPDX-License-Identifier: BSD-3-Clause */
/* Messages quote what people typed, and people type keys in the wrong place. */
#pragma once

#include <stdbool.h>

/* Whether it holds a key for DH-HMAC-CHAP or TLS, or the start of one. */
bool looks_like_key(const char *text);

/* Leaves only the prefix of each such key, and stars. The text never grows. */
void redact_keys(char *text);
