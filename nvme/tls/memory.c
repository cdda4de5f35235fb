/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/undumped.h"
#include "nvme/tls/handshake.h"

#include <openssl/crypto.h>

static void *allocate(size_t size, const char *file, int line)
{
	(void)file, (void)line;
	return size ? undumped_alloc(size) : NULL;
}

static void release(void *memory, const char *file, int line)
{
	(void)file, (void)line;
	undumped_free(memory);
}

static void *reallocate(void *memory, size_t size, const char *file, int line)
{
	if (size)
		return undumped_realloc(memory, size);
	release(memory, file, line);
	return NULL;
}

bool tls_use_undumped_memory(void)
{
	return CRYPTO_set_mem_functions(allocate, reallocate, release);
}
