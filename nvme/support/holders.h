/* SPDX-License-Identifier: BSD-3-Clause */
/* Finds users of a file or device that neither O_EXCL nor a lock would reveal. */
#pragma once

#include "nvmfx/util.h"

#include <glob.h>
#include <sys/stat.h>

#define HOLDER_NAME_SIZE 320

/* A loop device or a namespace of the kernel's NVMe target. */
bool find_kernel_holder(const struct stat *file, char name[HOLDER_NAME_SIZE]);

/* Another process, among those we may see, that has it open. */
bool find_process_holder(const struct stat *file, char name[HOLDER_NAME_SIZE]);

/* Between these two, this thread's searches share one listing, which costs more than an open. */
void kernel_holders_list_once(glob_t *attributes);
void kernel_holders_forget(glob_t *attributes);
