/* SPDX-License-Identifier: BSD-3-Clause */
/* Few changes to bytes leave JSON whole, so this mostly changes a value in the tree instead. */
#pragma once

#include "tests/fuzz/support/input.h"

size_t mutate_json(uint8_t *data, size_t size, size_t room, unsigned seed);
