/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for I/O. */
#include "nvme/host/host.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void *nvmfx_buffer_allocate(size_t size, struct error *error)
{
	void *buffer = aligned_alloc(4 * KIB, align_up(size, 4 * KIB));

	if (buffer)
		return memset(buffer, 0, size);
	error_set(error, -ENOMEM, "no memory for a buffer of %zu bytes", size);
	return NULL;
}

void nvmfx_buffer_free(void *buffer)
{
	free(buffer);
}
