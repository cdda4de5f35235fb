/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/checksum.h"

#include "nvmfx/util.h"

#include <string.h>

/* Each sum_*() copies too unless `copy` is NULL, and is inlined so that the test costs nothing. */
static ALWAYS_INLINE uint64_t sum_word(uint8_t *copy, const uint8_t *bytes, size_t at, size_t size)
{
	union {
		uint64_t whole;
		uint32_t halves[2];
	} word = {0};

	memcpy(&word, bytes + at, size);
	if (copy)
		memcpy(copy + at, &word, size);
	return (uint64_t)word.halves[0] + word.halves[1];
}

static ALWAYS_INLINE uint64_t sum_portable(uint8_t *copy, const uint8_t *bytes, size_t length)
{
	uint64_t sum = 0;
	size_t at = 0;

	for (; length - at >= 16; at += 16)
		sum += sum_word(copy, bytes, at, 8) + sum_word(copy, bytes, at + 8, 8);
	for (; length - at >= 4; at += 4)
		sum += sum_word(copy, bytes, at, 4);
	if (length & 2)
		sum += sum_word(copy, bytes, at, 2);
	if (length & 1)
		sum += sum_word(copy, bytes, length - 1, 1);
	return sum;
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define VECTOR sizeof(__m256i)
#define VECTOR_RUN (64 * KIB) /* so short that the total of all lanes fits 31 bits */

static bool use_avx2;

void checksum_allow_vectors(bool allow)
{
	__builtin_cpu_init();
	use_avx2 = allow && __builtin_cpu_supports("avx2");
}

__attribute__((constructor)) static void choose_code(void)
{
	checksum_allow_vectors(true);
}

static AVX2 ALWAYS_INLINE __m256i load_vector(uint8_t *copy, const uint8_t *bytes, size_t at)
{
	__m256i words = _mm256_loadu_si256((const void *)(bytes + at));

	if (copy)
		_mm256_storeu_si256((void *)(copy + at), words);
	return words;
}

/* One instruction adds pairs of 16-bit words, but only signed ones: each is 0x8000 too low. */
static AVX2 ALWAYS_INLINE __m256i add_vector(__m256i lanes, __m256i words)
{
	return _mm256_add_epi32(
		lanes, _mm256_madd_epi16(_mm256_xor_si256(words, _mm256_set1_epi16(INT16_MIN)),
					 _mm256_set1_epi16(1)));
}

static AVX2 ALWAYS_INLINE __m256i first_bytes_mask(size_t count)
{
	static const uint8_t ones_then_zeros[2 * VECTOR] = {[0 ... VECTOR - 1] = 0xff};

	return _mm256_loadu_si256((const void *)(ones_then_zeros + VECTOR - count));
}

/*
 * For an even length, from VECTOR to VECTOR_RUN. The first and last vectors overlap their
 * neighbours and are masked, so that those between can be aligned: a store that straddles two cache
 * lines costs twice as much.
 */
static AVX2 ALWAYS_INLINE uint64_t sum_vectors(uint8_t *copy, const uint8_t *bytes, size_t length)
{
	size_t at = VECTOR - ((uintptr_t)(copy ? copy : bytes) & (VECTOR - 2));
	size_t vectors = (length - at) / VECTOR + 2;
	__m256i head = _mm256_and_si256(first_bytes_mask(at), load_vector(copy, bytes, 0));
	__m256i even = add_vector(_mm256_setzero_si256(), head), odd = _mm256_setzero_si256();

	for (; at + 4 * VECTOR <= length; at += 4 * VECTOR) {
		even = add_vector(even, load_vector(copy, bytes, at));
		odd = add_vector(odd, load_vector(copy, bytes, at + VECTOR));
		even = add_vector(even, load_vector(copy, bytes, at + 2 * VECTOR));
		odd = add_vector(odd, load_vector(copy, bytes, at + 3 * VECTOR));
	}
	for (; at + VECTOR <= length; at += VECTOR)
		even = add_vector(even, load_vector(copy, bytes, at));
	odd = add_vector(odd, _mm256_andnot_si256(first_bytes_mask(at + VECTOR - length),
						  load_vector(copy, bytes, length - VECTOR)));
	even = _mm256_add_epi32(even, odd);

	__m128i lanes =
		_mm_add_epi32(_mm256_castsi256_si128(even), _mm256_extracti128_si256(even, 1));

	lanes = _mm_add_epi32(lanes, _mm_srli_si128(lanes, 8));
	lanes = _mm_add_epi32(lanes, _mm_srli_si128(lanes, 4));
	return (int64_t)(vectors * (VECTOR / 2) * 0x8000) + _mm_cvtsi128_si32(lanes);
}

static AVX2 uint64_t sum_avx2(uint8_t *copy, const uint8_t *bytes, size_t length)
{
	return copy ? sum_vectors(copy, bytes, length) : sum_vectors(NULL, bytes, length);
}

/* For at least VECTOR bytes. The ends overlap their neighbours, as in sum_vectors(). */
static AVX2 void copy_avx2(uint8_t *copy, const uint8_t *bytes, size_t length)
{
	size_t at = VECTOR - (uintptr_t)copy % VECTOR;

	load_vector(copy, bytes, 0);
	for (; at + 4 * VECTOR <= length; at += 4 * VECTOR) {
		load_vector(copy, bytes, at);
		load_vector(copy, bytes, at + VECTOR);
		load_vector(copy, bytes, at + 2 * VECTOR);
		load_vector(copy, bytes, at + 3 * VECTOR);
	}
	for (; at + VECTOR <= length; at += VECTOR)
		load_vector(copy, bytes, at);
	load_vector(copy, bytes, length - VECTOR);
}
#else
void checksum_allow_vectors(bool allow)
{
	(void)allow;
}
#endif

void payload_copy(void *destination, const void *bytes, size_t length)
{
#ifdef __x86_64__
	if (likely(length >= KIB && length <= VECTOR_RUN && use_avx2)) {
		copy_avx2(destination, bytes, length);
		return;
	}
#endif
	memcpy(destination, bytes, length);
}

static ALWAYS_INLINE uint64_t sum_any(uint8_t *copy, const uint8_t *bytes, size_t length)
{
#ifdef __x86_64__
	if (likely(length >= VECTOR && length <= VECTOR_RUN && use_avx2))
		return sum_avx2(copy, bytes, length & ~1) +
		       (length & 1 ? sum_word(copy, bytes, length - 1, 1) : 0);
#endif
	return sum_portable(copy, bytes, length);
}

static ALWAYS_INLINE void append(struct checksum *checksum, uint64_t sum, size_t length)
{
	/* After an odd number of bytes, the following ones swap halves within their words. */
	checksum->sum = checksum_fold(checksum->sum + (checksum->length & 1 ? sum << 8 : sum));
	checksum->length += length;
}

void checksum_add(struct checksum *checksum, const void *bytes, size_t length)
{
	append(checksum, sum_any(NULL, bytes, length), length);
}

void checksum_add_copying(struct checksum *checksum, void *destination, const void *bytes,
			  size_t length)
{
	append(checksum, sum_any(destination, bytes, length), length);
}
