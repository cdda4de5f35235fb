/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps keys out of messages, which quote input, and so would show a key given by mistake. */
#pragma once

#include <stdbool.h>

/* Whether `text` holds a key for DH-HMAC-CHAP or TLS, or the start of one. */
bool looks_like_key(const char *text);

/* Leaves only the prefix of each such key, and stars. The text never grows. */
void redact_keys(char *text);
