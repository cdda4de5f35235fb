/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/tls/interchange.h"

#include "nvme/support/undumped.h"
#include "nvme/support/utf8.h"

#include <ctype.h>
#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#define CRC_SIZE sizeof(uint32_t)
#define BASE64_LENGTH(key_size) (((key_size) + CRC_SIZE + 2) / 3 * 4)

bool key_text_starts_with(struct key_text text, const char *prefix)
{
	return text.length >= strlen(prefix) && memcmp(text.start, prefix, strlen(prefix)) == 0;
}

struct key_text key_text_trim(const char *start, size_t length)
{
	if (key_text_starts_with((struct key_text){start, length}, BYTE_ORDER_MARK)) {
		start += strlen(BYTE_ORDER_MARK);
		length -= strlen(BYTE_ORDER_MARK);
	}
	for (; length && isspace((uint8_t)*start); start++)
		length--;
	while (length && isspace((uint8_t)start[length - 1]))
		length--;
	return (struct key_text){start, length};
}

bool interchange_split(struct key_text text, const char *prefix, struct interchange_fields *fields)
{
	size_t head_length = strlen(prefix) + strlen("00:");

	if (text.length <= head_length || !key_text_starts_with(text, prefix) ||
	    text.start[head_length - 1] != ':' || text.start[text.length - 1] != ':')
		return false;

	const char *hash = text.start + strlen(prefix);

	*fields = (struct interchange_fields){.hash = UINT_MAX, .base64 = text.start + head_length};
	if (hash[0] == '0' && isdigit((uint8_t)hash[1]))
		fields->hash = hash[1] - '0';
	for (size_t size = 32; size <= INTERCHANGE_MAX_KEY_SIZE; size += 16)
		if (BASE64_LENGTH(size) == text.length - head_length - 1)
			fields->size = size;
	return true;
}

int interchange_decode(const struct interchange_fields *fields, uint8_t *key, struct error *error)
{
	uint8_t decoded[BASE64_LENGTH(INTERCHANGE_MAX_KEY_SIZE)];
	size_t size = fields->size;
	int result = 0;
	uint32_t crc;

	if (EVP_DecodeBlock(decoded, (const uint8_t *)fields->base64, (int)BASE64_LENGTH(size)) <
	    (int)(size + CRC_SIZE)) {
		result = error_set(error, -EINVAL, "the key is not in base64; copy it again");
	} else {
		memcpy(&crc, decoded + size, sizeof(crc));
		if (le32toh(crc) != crc32_gzip_refl(0, decoded, size))
			result = error_set(error, -EINVAL,
					   "the key does not match its CRC; copy it again");
	}
	if (result == 0)
		memcpy(key, decoded, size);
	explicit_bzero(decoded, sizeof(decoded));
	undumped_scrub_thread();
	return result;
}

void interchange_format(char text[INTERCHANGE_TEXT_SIZE], const char *prefix, unsigned hash,
			const uint8_t *key, size_t size)
{
	uint8_t plain[INTERCHANGE_MAX_KEY_SIZE + CRC_SIZE];
	uint32_t crc = htole32(crc32_gzip_refl(0, key, size));
	int length = snprintf(text, INTERCHANGE_TEXT_SIZE, "%s%02u:", prefix, hash);

	memcpy(plain, key, size);
	memcpy(plain + size, &crc, sizeof(crc));
	length += EVP_EncodeBlock((uint8_t *)text + length, plain, (int)(size + CRC_SIZE));
	memcpy(text + length, ":", sizeof(":"));
	explicit_bzero(plain, sizeof(plain));
	undumped_scrub_thread();
}
