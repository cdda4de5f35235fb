/* SPDX-License-Identifier: BSD-3-Clause */
/* What the texts of TLS and DH-HMAC-CHAP keys share: PREFIX:HH:BASE64:, with a CRC in the last. */
#pragma once

#include "nvme/support/error.h"

#define INTERCHANGE_MAX_KEY_SIZE 64
#define INTERCHANGE_TEXT_SIZE 128

/* Not terminated, since it is part of a buffer that its owner wipes. */
struct key_text {
	const char *start;
	size_t length;
};

/* Leaves out a byte order mark, and space at both ends. */
struct key_text key_text_trim(const char *start, size_t length);
bool key_text_starts_with(struct key_text text, const char *prefix);

struct interchange_fields {
	unsigned hash; /* UINT_MAX unless it is 00 to 09 */
	size_t size;   /* of the key: 32, 48 or 64, or 0 for any other */
	const char *base64;
};

/* `prefix` is as "DHHC-1:". Returns false if the text has another form. */
bool interchange_split(struct key_text text, const char *prefix, struct interchange_fields *fields);

/* Writes `fields->size` bytes, which is not 0. No error quotes any part of the text. */
int interchange_decode(const struct interchange_fields *fields, uint8_t *key, struct error *error);

/* The reverse of both. The caller wipes `text`. */
void interchange_format(char text[INTERCHANGE_TEXT_SIZE], const char *prefix, unsigned hash,
			const uint8_t *key, size_t size);
