/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/utf8.h"

#include <stdint.h>

size_t utf8_printable_length(const char *text)
{
	/* The least code point for each length. Below it lie overlong forms and C1 controls. */
	static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000};
	const uint8_t *bytes = (const uint8_t *)text;

	if (bytes[0] < 0x80)
		return bytes[0] >= ' ' && bytes[0] != 0x7f;
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
		return 0;

	size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t code_point = bytes[0] & (0x7f >> length);

	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		code_point = code_point << 6 | (bytes[i] & 0x3f);
	}
	bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;

	return code_point < smallest[length] || code_point > 0x10ffff || is_surrogate ? 0 : length;
}

bool utf8_is_printable(const char *text)
{
	for (size_t length; (length = utf8_printable_length(text));)
		text += length;
	return !*text;
}
