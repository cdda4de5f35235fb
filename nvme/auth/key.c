/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/auth/key.h"

#include "nvme/support/undumped.h"
#include "nvme/tls/interchange.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "DHHC-1:"
#define MAX_FILE_SIZE 1024
#define MAKE_ONE "make one with `nvme gen-dhchap-key`"

int dhchap_key_parse(struct dhchap_key *key, const char *text, size_t length, struct error *error)
{
	const struct key_text trimmed = key_text_trim(text, length);
	struct interchange_fields fields;

	*key = (struct dhchap_key){0};
	if (memchr(text, '\0', length))
		return error_set(error, -EINVAL,
				 "this is binary or UTF-16; save the key's text as UTF-8");
	if (key_text_starts_with(trimmed, TLS_KEY_PREFIX))
		return error_set(error, -EINVAL,
				 "this is a key for TLS, not for DH-HMAC-CHAP; " MAKE_ONE);
	if (!interchange_split(trimmed, PREFIX, &fields))
		return error_set(error, -EINVAL,
				 "this is not one key in the DHHC-1 format; " MAKE_ONE);
	if (fields.hash >= DHCHAP_HASH_COUNT)
		return error_set(error, -EINVAL,
				 "the key's transform is not 00, 01, 02 or 03; " MAKE_ONE);
	if (!fields.size)
		return error_set(
			error, -EINVAL,
			"the key is not 32, 48 or 64 bytes long; copy all of it, or " MAKE_ONE);
	if (interchange_decode(&fields, key->bytes, error))
		return error->code;
	key->size = fields.size;
	key->transform = fields.hash;
	return 0;
}

static int check_status(const struct stat *status, struct error *error)
{
	if (!S_ISREG(status->st_mode))
		return error_set(error, -EPERM, "keys must be in a regular file; name one");
	if (status->st_mode & (S_IRWXG | S_IRWXO))
		return error_set(error, -EPERM,
				 "its mode %04o opens a key to other users; `chmod 600` it",
				 status->st_mode & ALLPERMS);
	if (status->st_uid != geteuid() && status->st_uid != 0)
		return error_set(error, -EPERM,
				 "it belongs to user %u, who could read or replace the key; "
				 "`chown %u` it",
				 status->st_uid, geteuid());
	return 0;
}

static int fail_to_read(struct error *error)
{
	return error_set(error, -errno, "cannot read: %m; %s",
			 errno == EACCES ? "give it to the user who runs nvmfxd"
					 : "check the path");
}

int key_file_check(const char *path, struct error *error)
{
	struct stat status;

	return stat(path, &status) < 0 ? fail_to_read(error) : check_status(&status, error);
}

typedef int key_parser_t(void *key, const char *text, size_t length, struct error *error);

static int read_open_file(key_parser_t *parse, void *key, int fd, struct error *error)
{
	char text[MAX_FILE_SIZE + 1];
	struct stat status;

	if (fstat(fd, &status) < 0)
		return fail_to_read(error);
	if (check_status(&status, error) < 0)
		return error->code;

	ssize_t length = TEMP_FAILURE_RETRY(read(fd, text, sizeof(text)));
	int result;

	if (length < 0)
		result = fail_to_read(error);
	else if (length > MAX_FILE_SIZE)
		result = error_set(error, -EINVAL,
				   "is too long to be one key; name a file with just one");
	else
		result = parse(key, text, length, error);
	explicit_bzero(text, sizeof(text));
	undumped_scrub_thread();
	return result;
}

static int read_file(key_parser_t *parse, void *key, const char *path, struct error *error)
{
	/* Check the path before opening it, since opening a device can have side effects. */
	int result = key_file_check(path, error);

	if (result == 0) {
		int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

		result = fd < 0 ? fail_to_read(error) : read_open_file(parse, key, fd, error);
		if (fd >= 0)
			close(fd);
	}
	return result < 0 ? error_prefix(error, "%.300s", path) : 0;
}

static int parse_dhchap_key(void *key, const char *text, size_t length, struct error *error)
{
	return dhchap_key_parse(key, text, length, error);
}

static int parse_tls_key(void *key, const char *text, size_t length, struct error *error)
{
	return tls_key_parse(key, text, length, error);
}

static int parse_secret(void *key, const char *text, size_t length, struct error *error)
{
	struct secret *secret = key;

	*secret = (struct secret){0};
	if (xts_key_is_meant(text, length))
		return xts_key_parse(&secret->xts, text, length, error);
	if (memmem(text, length, TLS_KEY_PREFIX, strlen(TLS_KEY_PREFIX)))
		return tls_key_parse(&secret->tls, text, length, error);
	if (memmem(text, length, PREFIX, strlen(PREFIX)) || memchr(text, '\0', length))
		return dhchap_key_parse(&secret->dhchap, text, length, error);
	return error_set(
		error, -EINVAL,
		"this is not one key in the DHHC-1 format or the NVMeTLSkey-1 format; " MAKE_ONE
		" or `nvme gen-tls-key`");
}

int secret_read(struct secret *secret, const char *path, struct error *error)
{
	return read_file(parse_secret, secret, path, error);
}

int tls_key_read(struct tls_key *key, const char *path, struct error *error)
{
	return read_file(parse_tls_key, key, path, error);
}

int dhchap_key_read(struct dhchap_key *key, const char *path, struct error *error)
{
	return read_file(parse_dhchap_key, key, path, error);
}

bool dhchap_key_equals(const struct dhchap_key *left, const struct dhchap_key *right)
{
	return CRYPTO_memcmp(left, right, sizeof(*left)) == 0;
}
