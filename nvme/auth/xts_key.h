/* SPDX-License-Identifier: BSD-3-Clause */
/* A key for AES-XTS, from hex digits: the data key, and then the tweak key. No error quotes any. */
#pragma once

#include "nvme/support/error.h"

#define XTS_MAX_KEY_SIZE 64

/* Whoever holds a copy wipes it. */
struct xts_key {
	uint8_t size; /* 32 for AES-128, 64 for AES-256; or 0 if there is no key */
	uint8_t bytes[XTS_MAX_KEY_SIZE];
};

/* Whether the text has hex digits, and beside them only white space. */
bool xts_key_is_meant(const char *text, size_t length);

/* For text that has passed that. */
int xts_key_parse(struct xts_key *key, const char *text, size_t length, struct error *error);
