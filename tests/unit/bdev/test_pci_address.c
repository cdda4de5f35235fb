/* SPDX-License-Identifier: BSD-3-Clause */
/* PCI addresses and I/O virtual addresses. */
#include "nvme/pci/binding.h"
#include "nvme/pci/iova.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define GIB (1024 * (uint64_t)MIB)

static void addresses_are_normalized(void **state)
{
	static const char *const cases[][2] = {
		{"0000:17:00.0", "0000:17:00.0"}, {"0000.01.00.0", "0000:01:00.0"},
		{"d8.00.1", "0000:d8:00.1"},	  {"AF:1F.7", "0000:af:1f.7"},
		{"1:2:3.4", "0001:02:03.4"},	  {"10000:01:00.0", "10000:01:00.0"},
	};
	char address[PCI_ADDRESS_SIZE];
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(pci_address_normalize(cases[i][0], address, &error), 0);
		assert_string_equal(address, cases[i][1]);
	}
}

static void other_text_is_refused(void **state)
{
	static const char *const cases[] = {
		"",	      "17",	   "17:00",	  "17:20.0",
		"17:00.8",    "117:00.0",  "-1:00.0",	  " 17:00.0",
		"17:00.0/..", "0x17:00.0", "0:0:17:00.0", "123456789:17:00.0",
	};
	char address[PCI_ADDRESS_SIZE];
	struct error error;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(pci_address_normalize(cases[i], address, &error), -EINVAL);
}

static void iovas_avoid_reserved_ranges_and_fit_39_bits(void **state)
{
	static const struct vfio_iova_range usable[] = {
		{0, 0xfedfffff},
		{0xfef00000, 5 * GIB - 1},
		{6 * GIB + 4096, UINT64_MAX},
	};
	const struct iova_windows none = {0};

	(void)state;
	assert_int_equal(iova_choose(usable, 3, &none, 0, GIB), 4 * GIB);
	assert_int_equal(iova_choose(usable, 3, &none, 4 * GIB + 4096, MIB), 4 * GIB + 2 * MIB);
	assert_int_equal(iova_choose(usable, 3, &none, 0, GIB + 4096), 6 * GIB + 2 * MIB);
	assert_int_equal(iova_choose(usable, 3, &none, 511 * GIB, GIB), 511 * GIB);
	assert_int_equal(iova_choose(usable, 3, &none, 511 * GIB, GIB + 4096), 0);
	assert_int_equal(iova_choose(usable, 1, &none, 0, 4096), 0);
}

static void read_windows(struct iova_windows *windows, const char *text)
{
	int fd = memfd_create("windows", 0);
	char path[32];

	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	assert_int_equal(iova_read_windows(windows, path), 0);
	close(fd);
}

static void iovas_avoid_the_windows_of_pci(void **state)
{
	static const struct vfio_iova_range all = {0, UINT64_MAX};
	struct iova_windows windows = {0};

	(void)state;
	assert_int_equal(iova_read_windows(&windows, "/proc/self/none/*"), 0);
	read_windows(&windows, "00000000-00000000 : PCI Bus 0000:00\n"); /* as a user sees it */
	assert_int_equal(iova_choose(&all, 1, &windows, 0, GIB), 4 * GIB);
	read_windows(&windows, "0x0000000140000000 0x000000017fffffff 0x0000000000102201\n"
			       "0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
			       "0x0000000100000000 0x0000000100003fff 0x0000000000140204\n");
	assert_int_equal(iova_choose(&all, 1, &windows, 0, GIB - 2 * MIB), 4 * GIB + 2 * MIB);
	assert_int_equal(iova_choose(&all, 1, &windows, 0, GIB), 6 * GIB);
	read_windows(&windows, "100000000-8ffffffff : PCI Bus 0000:00\n"
			       "  100000000-100003fff : 0000:00:10.0\n"
			       "900000000-9ffffffff : System RAM\n");
	assert_int_equal(iova_choose(&all, 1, &windows, 0, MIB), 36 * GIB);
	read_windows(&windows, "900000000-ffffffffffffffff : PCI Bus 0000:80\n");
	assert_int_equal(iova_choose(&all, 1, &windows, 0, MIB), 0);
	free(windows.ranges);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(addresses_are_normalized),
		cmocka_unit_test(other_text_is_refused),
		cmocka_unit_test(iovas_avoid_reserved_ranges_and_fit_39_bits),
		cmocka_unit_test(iovas_avoid_the_windows_of_pci),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
