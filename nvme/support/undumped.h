/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory that stays out of core files, for keys and hosts' data. The heap and the stacks stay in,
 * so that a crash can be debugged.
 */
#pragma once

#include "nvmfx/util.h"

/* As malloc() and its kin, from any thread. They may take a lock. Aligned to a cache line. */
void *undumped_alloc(size_t size);
void *undumped_zalloc(size_t size);
void *undumped_realloc(void *memory, size_t size);
void undumped_free(void *memory);

/* Anonymous private pages, with any further mmap() `flags`; or NULL. munmap() them. */
void *undumped_map(size_t size, int flags);

/*
 * Pages of a new memfd, which another process can map. Without descriptors, or past RLIMIT_FSIZE,
 * they are anonymous but behave alike, and `fd` gets the negative errno. NULL on failure.
 */
void *undumped_map_shared(const char *name, size_t size, int *fd);

/* Those anonymous pages. */
void *undumped_map_shared_anonymous(size_t size);

/* Maps the start of such a memfd, aligned for huge pages. NULL, with errno, if it is too short. */
void *undumped_map_file(int fd, size_t size);

/* The cheap part of the next: the registers in which a cipher leaves its round keys. */
void undumped_clear_registers(void);

/* Wipes this thread's vector registers and unused stack, where calls leave copies of secrets. */
void undumped_scrub_thread(void);
