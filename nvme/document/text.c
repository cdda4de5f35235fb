/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/document/text.h"

#include "nvme/support/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FIRST_CAPACITY (64 * KIB)

struct text {
	char *bytes; /* with room for a NUL after them */
	size_t length;
};

/* A file may hold keys, which must not stay behind on the heap. */
static void replace_bytes(struct text *text, char *bytes)
{
	if (text->bytes)
		explicit_bzero(text->bytes, text->length);
	free(text->bytes);
	text->bytes = bytes;
}

static int read_all(int fd, struct text *text, struct error *error)
{
	for (size_t capacity = 0; text->length <= CONFIG_MAX_SIZE;) {
		if (text->length == capacity) {
			capacity = MIN(MAX(2 * capacity, FIRST_CAPACITY), CONFIG_MAX_SIZE + 1);

			char *larger = malloc(capacity + 1);

			if (!larger)
				return error_set(error, -ENOMEM, "out of memory");
			if (text->bytes)
				memcpy(larger, text->bytes, text->length);
			replace_bytes(text, larger);
		}

		ssize_t count = TEMP_FAILURE_RETRY(
			read(fd, text->bytes + text->length, capacity - text->length));

		if (count < 0)
			return error_set(error, -errno, "cannot read: %m; name a JSON file");
		if (count == 0)
			return 0;
		text->length += count;
	}
	return error_set(error, -EFBIG,
			 "is larger than the limit of %zu MiB; is it the right file?",
			 CONFIG_MAX_SIZE / MIB);
}

/*
 * JSON starts with ASCII, so a file in a wider encoding has a NUL in its first four bytes, with or
 * without a byte order mark.
 */
static int check_encoding(const struct text *text, struct error *error)
{
	if (!memchr(text->bytes, '\0', MIN(text->length, 4)))
		return 0;
	return error_set(
		error, -EILSEQ,
		"is UTF-16, UTF-32 or no text file, and must be UTF-8; convert it, as with "
		"`iconv -f UTF-16 -t UTF-8`");
}

static void drop_mark_and_carriage_returns(struct text *text)
{
	const char *from = text->bytes, *end = from + text->length;
	char *to = text->bytes;

	text->bytes[text->length] = '\0';
	while (strncmp(from, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		from += strlen(BYTE_ORDER_MARK);
	for (; from < end; from++) {
		if (*from != '\r')
			*to++ = *from;
		else if (from[1] != '\n')
			*to++ = '\n';
	}
	explicit_bzero(to, end - to + 1);
	text->length = to - text->bytes;
}

/* Whether the first line that is no comment starts a section, as in [Nvmf]. No JSON starts so. */
static bool is_ini(const char *text)
{
	while (*(text += strspn(text, " \t\n")) == '#')
		text += strcspn(text, "\n");
	return text[0] == '[' && isupper((uint8_t)text[1]);
}

static int check_not_ini(const struct text *text, struct error *error)
{
	if (!is_ini(text->bytes))
		return 0;
	return error_set(error, -ENOEXEC,
			 "is an INI file, which SPDK read until 20.07, and must be JSON; run "
			 "`rpc.py save_config` while that SPDK serves it, and load the result");
}

char *config_text_read(const char *path, size_t *length, struct error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct text text = {0};

	if (fd < 0) {
		error_set(error, -errno, "cannot open: %m; %s",
			  errno == EACCES ? "run as a user who may read it" : "check the path");
		return NULL;
	}

	int result = read_all(fd, &text, error);

	close(fd);
	if (result < 0 || !text.bytes || check_encoding(&text, error) < 0) {
		replace_bytes(&text, NULL);
		return NULL;
	}
	drop_mark_and_carriage_returns(&text);
	if (check_not_ini(&text, error) < 0) {
		replace_bytes(&text, NULL);
		return NULL;
	}
	*length = text.length;
	return text.bytes;
}
