/* SPDX-License-Identifier: BSD-3-Clause */
/* Bytes as JSON strings in RFC 4648's URL-safe base64, with padding, as SPDK has them. */
#pragma once

#include "nvme/support/json.h"

json_object *base64url_encode(const void *data, size_t size);

/* The caller frees the result. NULL with errno set to EINVAL or ENOMEM. */
void *base64url_decode(const char *text, size_t *size);
