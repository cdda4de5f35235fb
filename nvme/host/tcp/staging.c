/* SPDX-License-Identifier: BSD-3-Clause */
/* A thread's connections share one receive buffer, so that it stays in the CPU's cache. */
#include "nvme/host/tcp/connection.h"
#include "nvme/support/undumped.h"

#include <pthread.h>

static __thread uint8_t *staging;
static pthread_key_t freed_at_exit;
static bool has_key;

static void create_key(void)
{
	has_key = pthread_key_create(&freed_at_exit, undumped_free) == 0;
}

uint8_t *host_tcp_staging(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (likely(staging))
		return staging;
	pthread_once(&once, create_key);
	staging = undumped_alloc(HOST_TCP_STAGING_SIZE);
	if (has_key)
		pthread_setspecific(freed_at_exit, staging);
	return staging;
}
