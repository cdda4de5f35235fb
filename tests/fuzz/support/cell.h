/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Confines input that names files, drives and addresses.
 *
 * It runs on a thread, as do all that this starts, whose root is a new folder `cell-XXXXXX` in the
 * working one: there is no /dev, /sys or /proc. The process has a network namespace in which no
 * interface is up, and the thread has no capability. If any of that fails, nothing runs.
 *
 * The folder goes when the process ends well. Otherwise libFuzzer leaves the failing input in it.
 */
#pragma once

#include "tests/fuzz/support/input.h"

/* `body` finds one.img and two.img, here and in /srv, and the keys `key`, `ckey` and `tlskey`. */
void cell_run(void (*body)(const uint8_t *data, size_t size), const uint8_t *data, size_t size);

/* For `body`. */
void cell_write_file(const char *path, const void *bytes, size_t size);
