/* SPDX-License-Identifier: BSD-3-Clause */
/* The log pages that `nvmfxd drive log` decodes. Each becomes an array of entries, newest first. */
#pragma once

#include "nvme/support/json.h"
#include "nvmfx/nvme_wire.h"

json_object *decode_error_log(const void *page, size_t size);
json_object *decode_self_test_log(const void *page, size_t size);
