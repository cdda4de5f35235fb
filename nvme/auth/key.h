/* SPDX-License-Identifier: BSD-3-Clause */
/* A DH-HMAC-CHAP key, from its text: DHHC-1:HH:BASE64:. No error quotes any part of that text. */
#pragma once

#include "nvme/auth/message.h"
#include "nvme/support/error.h"

#define DHCHAP_MAX_KEY_SIZE 64

/* Whoever holds a copy wipes it. */
struct dhchap_key {
	uint8_t size;	   /* 0: there is no key */
	uint8_t transform; /* an enum dhchap_hash */
	uint8_t bytes[DHCHAP_MAX_KEY_SIZE];
};

/* Space around the text is allowed. */
int dhchap_key_parse(struct dhchap_key *key, const char *text, size_t length, struct error *error);

/* May block. Fails with -EPERM unless the file is private. */
int dhchap_key_read(struct dhchap_key *key, const char *path, struct error *error);

/* Fails with -EPERM unless it is a regular file, ours or root's, that nobody else may use. */
int key_file_check(const char *path, struct error *error);

bool dhchap_key_equals(const struct dhchap_key *left, const struct dhchap_key *right);
