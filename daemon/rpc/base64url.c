/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/base64url.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#define ALPHABET "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

static void replace(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text++ = to;
}

json_object *base64url_encode(const void *data, size_t size)
{
	char *text = malloc((size + 2) / 3 * 4 + 1);

	if (!text)
		return json_fail(NULL);
	EVP_EncodeBlock((uint8_t *)text, data, (int)size);
	replace(text, '+', '-');
	replace(text, '/', '_');

	json_object *string = json_object_new_string(text);

	free(text);
	return string;
}

void *base64url_decode(const char *text, size_t *size)
{
	size_t digits = strspn(text, ALPHABET), padding = strspn(text + digits, "=");
	size_t length = digits + padding;

	/* OpenSSL would pass over white space, and take padding anywhere. */
	if (text[length] || length % 4 || padding > 2) {
		errno = EINVAL;
		return NULL;
	}

	char *standard = strdup(text);
	uint8_t *data = standard ? malloc(length / 4 * 3 + 1) : NULL;

	if (data) {
		replace(standard, '-', '+');
		replace(standard, '_', '/');
		EVP_DecodeBlock(data, (uint8_t *)standard, (int)length);
		*size = length / 4 * 3 - padding;
	}
	free(standard);
	return data;
}
