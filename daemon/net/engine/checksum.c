/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/engine/checksum.h"

#include "nvmfx/util.h"

#include <string.h>

#define ALWAYS_INLINE inline __attribute__((always_inline))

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

static ALWAYS_INLINE uint64_t sum_portable(uint8_t *copy, const uint8_t *bytes, size_t at,
					   size_t length)
{
	uint64_t sum = 0;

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
#define VECTOR_STEP 64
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

/* One instruction adds pairs of 16-bit words, but only signed ones: each is 0x8000 too low. */
static AVX2 ALWAYS_INLINE __m256i sum_vector(uint8_t *copy, const uint8_t *bytes, size_t at)
{
	__m256i words = _mm256_loadu_si256((const void *)(bytes + at));

	if (copy)
		_mm256_storeu_si256((void *)(copy + at), words);
	return _mm256_madd_epi16(_mm256_xor_si256(words, _mm256_set1_epi16(INT16_MIN)),
				 _mm256_set1_epi16(1));
}

static AVX2 ALWAYS_INLINE uint64_t sum_vectors(uint8_t *copy, const uint8_t *bytes, size_t length)
{
	uint64_t sum = 0;
	size_t at = 0;

	while (length - at >= VECTOR_STEP) {
		size_t run = MIN(length - at, VECTOR_RUN) / VECTOR_STEP * VECTOR_STEP;
		__m256i even = _mm256_setzero_si256(), odd = even;

		for (size_t end = at + run; at < end; at += VECTOR_STEP) {
			even = _mm256_add_epi32(even, sum_vector(copy, bytes, at));
			odd = _mm256_add_epi32(odd, sum_vector(copy, bytes, at + 32));
		}
		even = _mm256_add_epi32(even, odd);

		__m128i lanes = _mm_add_epi32(_mm256_castsi256_si128(even),
					      _mm256_extracti128_si256(even, 1));

		lanes = _mm_hadd_epi32(lanes, lanes);
		lanes = _mm_hadd_epi32(lanes, lanes);
		sum += (int64_t)(run / 2 * 0x8000) + _mm_cvtsi128_si32(lanes);
	}
	return sum + sum_portable(copy, bytes, at, length);
}

static AVX2 uint64_t sum_avx2(uint8_t *copy, const uint8_t *bytes, size_t length)
{
	return copy ? sum_vectors(copy, bytes, length) : sum_vectors(NULL, bytes, length);
}
#else
void checksum_allow_vectors(bool allow)
{
	(void)allow;
}
#endif

static ALWAYS_INLINE uint64_t sum_any(uint8_t *copy, const uint8_t *bytes, size_t length)
{
#ifdef __x86_64__
	if (length >= VECTOR_STEP && use_avx2)
		return sum_avx2(copy, bytes, length);
#endif
	return sum_portable(copy, bytes, 0, length);
}

static void append(struct checksum *checksum, uint64_t sum, size_t length)
{
	uint16_t piece = checksum_fold(sum);

	/* After an odd length, each byte belongs in the other half of its word. */
	if (checksum->length & 1)
		piece = __builtin_bswap16(piece);
	checksum->sum = checksum_fold((uint64_t)checksum->sum + piece);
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
