/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A DH-HMAC-CHAP key, from its text: DHHC-1:HH:BASE64:, and the files that hold such a key, or one
 * for TLS or AES-XTS. No error quotes any part of a key.
 */
#pragma once

#include "nvme/auth/message.h"
#include "nvme/auth/xts_key.h"
#include "nvme/support/error.h"
#include "nvme/tls/key.h"

#define DHCHAP_MAX_KEY_SIZE 64

/* Whoever holds a copy wipes it. */
struct dhchap_key {
	uint8_t size;	   /* 0: there is no key */
	uint8_t transform; /* an enum dhchap_hash */
	uint8_t bytes[DHCHAP_MAX_KEY_SIZE];
};

/* Space around the text is allowed. */
int dhchap_key_parse(struct dhchap_key *key, const char *text, size_t length, struct error *error);

/* A key of any one kind. The others have the size 0. */
struct secret {
	struct dhchap_key dhchap;
	struct tls_key tls;
	struct xts_key xts;
};

/* These may block. They fail with -EPERM unless the file is private. */
int secret_read(struct secret *secret, const char *path, struct error *error);
int tls_key_read(struct tls_key *key, const char *path, struct error *error);
int dhchap_key_read(struct dhchap_key *key, const char *path, struct error *error);

/* Fails with -EPERM unless it is a regular file, ours or root's, that nobody else may use. */
int key_file_check(const char *path, struct error *error);

bool dhchap_key_equals(const struct dhchap_key *left, const struct dhchap_key *right);
