/* SPDX-License-Identifier: BSD-3-Clause */
/* Small helpers that every folder uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define NVMFX_VERSION "0.2.0"
#define CONFIG_DIRECTORY "/etc/nvmfxd"
#define CONFIG_DEFAULT_PATH CONFIG_DIRECTORY "/config.json"

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define CACHE_LINE 64

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

static inline bool is_power_of_two(uint64_t value)
{
	return value && !(value & (value - 1));
}

static inline uint64_t round_up_to_power_of_two(uint64_t value)
{
	return value <= 1 ? 1 : 1ULL << (64 - __builtin_clzll(value - 1));
}

/* `alignment` must be a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/* A statistic that one thread writes and any thread reads: no locked instruction, no torn value. */
typedef struct {
	uint64_t value;
} counter_t;

static inline uint64_t counter_read(const counter_t *counter)
{
	return __atomic_load_n(&counter->value, __ATOMIC_RELAXED);
}

static inline void counter_add(counter_t *counter, uint64_t amount)
{
	__atomic_store_n(&counter->value, counter_read(counter) + amount, __ATOMIC_RELAXED);
}
