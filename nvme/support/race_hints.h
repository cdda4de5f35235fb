/* SPDX-License-Identifier: BSD-3-Clause */
/* Tells ThreadSanitizer of ordering that the kernel or a host provides. Otherwise empty. */
#pragma once

#include <stddef.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

/* The sanitizer's runtime defines this, but no header declares it. */
void AnnotateBenignRaceSized(const char *file, int line, const volatile void *start, size_t size,
			     const char *description);

/* What precedes a release of `channel` happens before what follows an acquire of it. */
#define race_hint_release(channel) __tsan_release(channel)
#define race_hint_acquire(channel) __tsan_acquire(channel)

/* Memory whose accesses others must order, such as a RAM disk's blocks. */
#define race_hint_exempt(start, size) AnnotateBenignRaceSized(__FILE__, __LINE__, start, size, "")
#else
#define race_hint_release(channel) ((void)0)
#define race_hint_acquire(channel) ((void)0)
#define race_hint_exempt(start, size) ((void)0)
#endif
