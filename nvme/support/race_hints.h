/* SPDX-License-Identifier: BSD-3-Clause */
/* Tells ThreadSanitizer of order that comes from outside the process. Other builds get no code. */
#pragma once

#include <stddef.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

/* The runtime has it, but no header does. */
void AnnotateBenignRaceSized(const char *file, int line, const volatile void *start, size_t size,
			     const char *description);

/* What a thread did before it gave to `channel` happens before what one does after taking. */
#define race_hint_give(channel) __tsan_release(channel)
#define race_hint_take(channel) __tsan_acquire(channel)

/* Memory in which the order of accesses is not ours to keep. */
#define race_hint_exempt(start, size) AnnotateBenignRaceSized(__FILE__, __LINE__, start, size, "")
#else
#define race_hint_give(channel) ((void)0)
#define race_hint_take(channel) ((void)0)
#define race_hint_exempt(start, size) ((void)0)
#endif
