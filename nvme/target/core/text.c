/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/core/text.h"

#include "nvme/support/error.h"
#include "nvme/support/log.h"
#include "nvme/support/redact.h"
#include "nvme/support/utf8.h"

#include <errno.h>
#include <string.h>

#define QUOTED_SIZE 128

bool nqn_field_is_valid(const char field[NVME_NQN_LENGTH])
{
	size_t length = strnlen(field, NVME_NQN_LENGTH);

	return length > 0 && length <= NVMF_NQN_SIZE && utf8_is_printable(field);
}

int nqn_check(const char *what, const char *nqn, struct error *error)
{
	char quoted[QUOTED_SIZE];

	if (!nqn || !*nqn)
		return error_set(error, -EINVAL,
				 "the %s is empty; give a name such as nqn.2014-08.com.example:one",
				 what);
	log_escape(quoted, sizeof(quoted), nqn);
	if (looks_like_key(nqn))
		return error_set(error, -EINVAL, "%s '%s' is a key, not an NQN; give the name here",
				 what, quoted);
	if (strlen(nqn) > NVMF_NQN_SIZE)
		return error_set(error, -EINVAL, "%s '%s...' is %zu bytes long; shorten it to %d",
				 what, quoted, strlen(nqn), NVMF_NQN_SIZE);
	if (!utf8_is_printable(nqn))
		return error_set(error, -EINVAL,
				 "%s '%s' has a control character or invalid UTF-8; use plain text",
				 what, quoted);
	return 0;
}

int ascii_check(const char *what, const char *text, size_t max_length, struct error *error)
{
	char quoted[QUOTED_SIZE];
	size_t length = strlen(text);

	log_escape(quoted, sizeof(quoted), text);
	if (length == 0 || length > max_length)
		return error_set(error, -EINVAL, "%s '%s' is %zu bytes long; use 1 to %zu", what,
				 quoted, length, max_length);
	for (size_t i = 0; i < length; i++) {
		if (text[i] < ' ' || text[i] > '~')
			return error_set(error, -EINVAL,
					 "%s '%s' is not printable ASCII at byte %zu; change that",
					 what, quoted, i + 1);
	}
	return 0;
}

void ascii_pad(char *field, size_t size, const char *text)
{
	memset(field, ' ', size);
	for (size_t i = 0; i < size && text[i]; i++)
		field[i] = text[i];
}
