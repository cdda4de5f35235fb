/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Small blocks are cut from slabs that are never unmapped, and have a free list for each power of
 * two. A large block is a mapping of its own. A few of those are kept as spares, since each
 * munmap() interrupts every worker and a TLS handshake frees several. Under ASan all come from the
 * heap, which it checks.
 */
#include "nvme/support/undumped.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#define MIN_ORDER 6
#define MAX_ORDER 11 /* hosts' data comes in larger blocks, which must go back to the system */
#define SPARE_COUNT 16
#define MAX_SPARE_SIZE (32 * KIB)
#define SLAB_SIZE MIB
#define HUGE_PAGE_SIZE (2 * MIB)
#define STACK_SCRUB_SIZE (24 * KIB)

#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1 /* NOLINT: clang 14 lacks it */
#endif
#endif

struct block {
	size_t capacity;
	struct block *next_free;
	_Alignas(CACHE_LINE) uint8_t bytes[];
};

void *undumped_map(size_t size, int flags)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags,
			    -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	if (madvise(memory, size, MADV_DONTDUMP) == 0)
		return memory;
	munmap(memory, size);
	return NULL;
}

/* Anonymous with a negative `fd`. */
static void *map_shared(int fd, size_t size)
{
	size_t room = align_up(size, getpagesize()) + HUGE_PAGE_SIZE;
	uint8_t *reserved = mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (reserved == MAP_FAILED)
		return NULL;

	size_t lead = -(uintptr_t)reserved & (HUGE_PAGE_SIZE - 1);
	uint8_t *memory =
		mmap(reserved + lead, size, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_FIXED | (fd < 0 ? MAP_ANONYMOUS : 0), MAX(fd, -1), 0);

	if (memory == MAP_FAILED || madvise(memory, size, MADV_DONTDUMP) < 0) {
		munmap(reserved, room);
		return NULL;
	}
	if (lead)
		munmap(reserved, lead);
	munmap(reserved + room - (HUGE_PAGE_SIZE - lead), HUGE_PAGE_SIZE - lead);
	return memory;
}

void *undumped_map_shared(const char *name, size_t size, int *fd)
{
	int made = memfd_create(name, MFD_CLOEXEC);

	*fd = made >= 0 && ftruncate(made, (off_t)size) == 0 ? made : -errno;

	void *memory = map_shared(*fd, size);

	if (made >= 0 && (*fd < 0 || !memory))
		close(made);
	if (!memory)
		*fd = -ENOMEM;
	return memory;
}

void *undumped_map_shared_anonymous(size_t size)
{
	return map_shared(-1, size);
}

void *undumped_map_file(int fd, size_t size)
{
	struct stat status;

	if (fstat(fd, &status) < 0)
		return NULL;
	errno = EINVAL;
	return (size_t)status.st_size < size ? NULL : map_shared(fd, size);
}

#ifdef __SANITIZE_ADDRESS__
static struct block *get_block(size_t size)
{
	void *block;

	if (posix_memalign(&block, CACHE_LINE, sizeof(struct block) + size))
		return NULL;
	((struct block *)block)->capacity = size;
	return block;
}

static void put_block(struct block *block)
{
	free(block);
}
#else
static struct {
	pthread_mutex_t lock;
	struct block *free[MAX_ORDER + 1];
	uint8_t *slab;
	size_t slab_left;
	struct block *spares[SPARE_COUNT];
	unsigned next_spare;
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct block *cut_block(size_t capacity)
{
	size_t size = sizeof(struct block) + capacity;

	if (store.slab_left < size) {
		store.slab = undumped_map(SLAB_SIZE, 0);
		store.slab_left = store.slab ? SLAB_SIZE : 0;
	}
	if (!store.slab)
		return NULL;
	store.slab_left -= size;
	return (struct block *)(store.slab + store.slab_left);
}

static struct block *take_spare(size_t capacity)
{
	struct block *block = NULL;

	pthread_mutex_lock(&store.lock);
	for (unsigned i = 0; i < SPARE_COUNT && !block; i++) {
		if (store.spares[i] && store.spares[i]->capacity == capacity) {
			block = store.spares[i];
			store.spares[i] = NULL;
		}
	}
	pthread_mutex_unlock(&store.lock);
	return block;
}

/* Returns the spare that it has pushed out, or NULL. */
static struct block *keep_spare(struct block *block)
{
	unsigned i = 0;

	pthread_mutex_lock(&store.lock);
	while (i < SPARE_COUNT && store.spares[i])
		i++;
	if (i == SPARE_COUNT)
		i = store.next_spare++ % SPARE_COUNT;

	struct block *old = store.spares[i];

	store.spares[i] = block;
	pthread_mutex_unlock(&store.lock);
	return old;
}

static struct block *get_block(size_t size)
{
	struct block *block;

	if (size > 1U << MAX_ORDER) {
		block = take_spare(size) ?: undumped_map(sizeof(*block) + size, 0);
	} else {
		size = round_up_to_power_of_two(MAX(size, 1U << MIN_ORDER));

		struct block **list = &store.free[__builtin_ctzl(size)];

		pthread_mutex_lock(&store.lock);
		block = *list;
		if (block)
			*list = block->next_free;
		else
			block = cut_block(size);
		pthread_mutex_unlock(&store.lock);
	}
	if (block)
		block->capacity = size;
	return block;
}

static void put_block(struct block *block)
{
	if (block->capacity > 1U << MAX_ORDER) {
		if (block->capacity <= MAX_SPARE_SIZE)
			block = keep_spare(block);
		if (block)
			munmap(block, sizeof(*block) + block->capacity);
		return;
	}

	struct block **list = &store.free[__builtin_ctzl(block->capacity)];

	pthread_mutex_lock(&store.lock);
	block->next_free = *list;
	*list = block;
	pthread_mutex_unlock(&store.lock);
}
#endif

static struct block *block_of(void *memory)
{
	return (struct block *)memory - 1;
}

void *undumped_alloc(size_t size)
{
	struct block *block = size <= SIZE_MAX / 2 ? get_block(size) : NULL;

	return block ? block->bytes : NULL;
}

void *undumped_zalloc(size_t size)
{
	void *memory = undumped_alloc(size);

	return memory ? memset(memory, 0, size) : NULL;
}

void *undumped_realloc(void *memory, size_t size)
{
	void *moved = undumped_alloc(size);

	if (moved && memory) {
		memcpy(moved, memory, MIN(size, block_of(memory)->capacity));
		undumped_free(memory);
	}
	return moved;
}

void undumped_free(void *memory)
{
	if (memory)
		put_block(block_of(memory));
}

#ifdef __x86_64__
#define XSTATE_VECTORS 0xe6 /* SSE, AVX and the three parts of AVX-512 */

static bool has_xsave;

__attribute__((constructor)) static void detect_xsave(void)
{
	unsigned eax, ebx, ecx, edx;

	has_xsave = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_OSXSAVE);
}

/* An XSAVE area whose header names no state makes XRSTOR reset the registers, all but MXCSR. */
__attribute__((noinline)) static void clear_vector_registers(void)
{
	_Alignas(64) struct {
		uint32_t x87[6], mxcsr;
		uint8_t rest[4 * KIB];
	} area = {.mxcsr = __builtin_ia32_stmxcsr()};

	if (has_xsave)
		__asm__ volatile("xrstor %0"
				 :
				 : "m"(area), "a"(XSTATE_VECTORS), "d"(0)
				 : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
				   "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
				   "xmm15");
}

/* OpenSSL's code for AVX-512 clears the registers that this does not. */
__attribute__((noinline)) void undumped_clear_registers(void)
{
	if (__builtin_cpu_supports("avx"))
		__asm__ volatile("vzeroall"
				 :
				 :
				 : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
				   "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
				   "xmm15");
	else
		clear_vector_registers();
}
#else
static void clear_vector_registers(void)
{
}

void undumped_clear_registers(void)
{
}
#endif

/* Registers are cleared first: the dynamic linker saves them on the stack when it binds a call. */
__attribute__((noinline)) void undumped_scrub_thread(void)
{
	uint8_t below[STACK_SCRUB_SIZE];

	clear_vector_registers();
	explicit_bzero(below, sizeof(below));
}
