/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded: fails the allocation of json-c's that the counter in the file $FAILING_JSON counts
 * down to. Its parser is spared, since that cannot survive one.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEXT(function)                                                                             \
	({                                                                                         \
		static typeof(function) *next;                                                     \
		next ?: (next = dlsym(RTLD_NEXT, #function));                                      \
	})
#define FAILS() fails(__builtin_return_address(0))

void *json_tokener_parse_ex(void *parser, const char *text, int length);

static volatile uint32_t *countdown;
static __thread bool is_parsing __attribute__((tls_model("initial-exec")));

__attribute__((constructor)) static void share(void)
{
	int fd = open(getenv("FAILING_JSON") ?: "", O_RDWR | O_CLOEXEC);

	countdown = mmap(NULL, sizeof(*countdown), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (countdown == MAP_FAILED)
		abort();
	close(fd);
}

static bool fails(void *caller)
{
	Dl_info place;

	if (!countdown || !*countdown || is_parsing || !dladdr(caller, &place) ||
	    !strstr(place.dli_fname, "libjson-c") || --*countdown)
		return false;
	errno = ENOMEM;
	return true;
}

void *json_tokener_parse_ex(void *parser, const char *text, int length)
{
	is_parsing = true;

	void *value = NEXT(json_tokener_parse_ex)(parser, text, length);

	is_parsing = false;
	return value;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t size)
{
	return FAILS() ? NULL : NEXT(malloc)(size);
}

void *realloc(void *memory, size_t size)
{
	return FAILS() ? NULL : NEXT(realloc)(memory, size);
}

char *strdup(const char *text)
{
	return FAILS() ? NULL : NEXT(strdup)(text);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
