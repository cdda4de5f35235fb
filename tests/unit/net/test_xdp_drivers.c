/* SPDX-License-Identifier: BSD-3-Clause */
/* What each driver is asked for, how queues are planned, and the system calls of a pass. */
#include "daemon/net/xdp/drivers.h"
#include "daemon/net/xdp/queue_set.h"

#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include <cmocka.h>

static const char *kernel_release;
static char calls[16]; /* a letter for each */

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
int uname(struct utsname *system)
{
	snprintf(system->release, sizeof(system->release), "%s", kernel_release);
	return 0;
}

static int note_call(char letter)
{
	calls[strlen(calls)] = letter;
	return 0;
}

ssize_t sendto(int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG to,
	       socklen_t to_size)
{
	(void)fd, (void)bytes, (void)size, (void)flags, (void)to, (void)to_size;
	return note_call('s');
}

ssize_t recvfrom(int fd, void *bytes, size_t size, int flags, __SOCKADDR_ARG from,
		 socklen_t *from_size) /* NOLINT(readability-non-const-parameter) */
{
	(void)fd, (void)bytes, (void)size, (void)flags, (void)from, (void)from_size;
	return note_call('r');
}

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	(void)fds, (void)count, (void)timeout;
	return note_call('p');
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* With the features that the driver advertises. */
static struct xdp_device device_of(const char *driver, unsigned mtu)
{
	struct xdp_device device = {.name = "eth3",
				    .ifindex = 3,
				    .is_ethernet = true,
				    .is_up = true,
				    .mtu = mtu,
				    .queue_count = 8,
				    .max_queue_count = 16,
				    .ring_size = 1024,
				    .has_features = true};

	snprintf(device.driver, sizeof(device.driver), "%s", driver);
	device.features = (struct xdp_features){
		.native = true,
		.zero_copy = !strstr("bnxt_en ena", driver),
		.multi_buffer = strstr("virtio_net mlx5_core ice i40e bnxt_en", driver),
		.zero_copy_frames = strstr("ice i40e", driver) ? 8 : 1,
	};
	return device;
}

static const char *expected_mode(const struct xdp_device *device)
{
	struct xdp_shortfall shortfall;

	if (xdp_find_native_obstacle(device, &shortfall))
		return "off";
	if (xdp_find_zero_copy_hazard(device, &shortfall) || !device->features.zero_copy)
		return "copy";
	return xdp_zero_copy_needs_multi_buffer(device) ? "multi-buffer" : "zero-copy";
}

static void each_driver_gets_the_mode_of_the_manual(void **state)
{
	static const struct {
		const char *driver, *kernel;
		unsigned mtu;
		const char *mode;
	} rows[] = {
		{"igb", "6.18.15", 3046, "zero-copy"},
		{"igb", "7.3.8", 3047, "off"},
		{"igc", "7.3.8", 1501, "off"},
		{"ixgbe", "6.12.95", 3046, "zero-copy"},
		{"ixgbe", "7.3.8", 9000, "off"},
		{"virtio_net", "6.18.15", 3814, "zero-copy"},
		{"virtio_net", "7.3.8", 3815, "copy"},
		{"mlx5_core", "6.18.15", 3814, "zero-copy"},
		{"mlx5_core", "7.3.8", 9000, "copy"},
		{"ice", "6.12.95+deb12-amd64", 1500, "zero-copy"},
		{"ice", "6.18.15", 1501, "copy"},
		{"ice", "7.3.4", 9000, "copy"},
		{"ice", "7.3.8+deb13-amd64", 9000, "multi-buffer"},
		{"i40e", "6.18.15", 9000, "copy"},
		{"i40e", "7.10.0", 9000, "multi-buffer"},
		{"bnxt_en", "7.3.8", 1500, "copy"},
		{"bnxt_en", "7.3.8", 9000, "copy"},
		{"ena", "7.3.8", 3498, "copy"},
		{"ena", "7.3.8", 9001, "off"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct xdp_device device = device_of(rows[i].driver, rows[i].mtu);

		kernel_release = rows[i].kernel;
		if (strcmp(expected_mode(&device), rows[i].mode) != 0)
			fail_msg("%s at MTU %u on %s gets %s", rows[i].driver, rows[i].mtu,
				 rows[i].kernel, expected_mode(&device));
	}
}

static void assert_cure(const struct xdp_device *device, int refusal, const char *command)
{
	struct xdp_shortfall shortfall;

	xdp_explain_native_refusal(device, refusal, &shortfall);
	assert_string_equal(shortfall.command, command);
}

static void a_refusal_names_its_cure(void **state)
{
	struct xdp_device mlx5 = device_of("mlx5_core", 1500), ena = device_of("ena", 1500);
	struct xdp_device ixgbe = device_of("ixgbe", 9000), ice = device_of("ice", 1500);

	(void)state;
	mlx5.coalesces = true;
	mlx5.features = (struct xdp_features){0};
	assert_cure(&mlx5, -EINVAL, "sudo ethtool -K eth3 lro off rx-gro-hw off");
	ena.queue_count = 16;
	ena.features = (struct xdp_features){0};
	assert_cure(&ena, -EINVAL, "sudo ethtool -L eth3 combined 8");
	snprintf(ixgbe.name, sizeof(ixgbe.name), "a;b");
	assert_cure(&ixgbe, -EINVAL, "sudo ip link set 'a;b' mtu 1500");
	assert_cure(&ice, -ENOMEM, "sudo ethtool -L eth3 combined 4");
	assert_cure(&ice, -EOPNOTSUPP, "");
}

static struct queue_set plan(unsigned workers, unsigned queues, unsigned zero_copy_queues,
			     const char *driver, unsigned mtu)
{
	struct queue_set set = {
		.worker_count = workers, .near_count = workers, .zero_copy_end = zero_copy_queues};
	struct xdp_device device = device_of(driver, mtu);

	for (unsigned i = 0; i < workers; i++)
		set.near_workers[i] = i;
	device.queue_count = queues;
	queue_set_plan(&set, &device, XDP_TRANSMIT_AUTO, true);
	return set;
}

static void generic_xdp_on_a_veth_has_a_whole_share_of_frames_on_the_first_queue(void **state)
{
	struct queue_set set = {.worker_count = 1, .near_count = 1, .is_generic = true};
	struct xdp_device device = device_of("veth", 1500);

	(void)state;
	device.is_virtual = true;
	queue_set_plan(&set, &device, XDP_TRANSMIT_AUTO, true);
	assert_int_equal(set.first_receive_frames * set.frame_size, 8 * MIB);
	assert_int_equal(queue_set_memory_size(&set), (8 + 7) * MIB);
}

static void zero_copy_has_large_frames_and_enough_of_them(void **state)
{
	const struct queue_set set = plan(2, 64, 64, "igb", 1500),
			       large = plan(64, 64, 64, "igb", 1500);
	const struct queue_set jumbo = plan(2, 2, 2, "ice", 9000);

	(void)state;
	assert_int_equal(set.frame_size, 4096);
	assert_int_equal(set.receive_frames, 2 * 1024 + 2048);
	assert_in_range(set.backlog_limit, 2048, set.receive_frames - 1024 - 1);
	assert_in_range(3 * jumbo.backlog_limit, 1024, jumbo.receive_frames - 1024 - 1);
	assert_int_equal(queue_set_memory_size(&large) - queue_set_memory_size(&set),
			 62 * XSK_TRANSMIT_FRAMES * 4096);
}

static void a_worker_sends_on_its_own_queue_if_that_can(void **state)
{
	const struct queue_set own = plan(2, 4, 4, "igb", 1500);
	const struct queue_set added = plan(2, 3, 1, "virtio_net", 1500);

	(void)state;
	assert_int_equal(own.sending_queues[1], 1);
	assert_int_equal(added.sending_queues[1], 0);
	assert_int_equal(added.transmit, XDP_TRANSMIT_SUPER_FRAMES);
	assert_int_equal(plan(2, 3, 1, "ice", 1500).transmit, XDP_TRANSMIT_RING);
	/* The frames of two workers' packets would be mixed. */
	assert_int_equal(plan(2, 1, 1, "ice", 9000).transmit, XDP_TRANSMIT_SUPER_FRAMES);
	assert_int_equal(plan(2, 2, 2, "ice", 9000).transmit, XDP_TRANSMIT_RING);
}

/* Returns the system calls of `passes` passes, in which the driver takes no frame. */
static const char *calls_of(unsigned passes, bool sends, bool refills, bool busy_polls)
{
	uint32_t taken = 0, asleep = XDP_RING_NEED_WAKEUP;
	struct xsk_queue queue = {.zero_copy = true, .fill.flags = &asleep};
	struct queue_socket socket = {
		.queue = &queue,
		.busy_polls = busy_polls,
		.transmit = {.ring = &taken,
			     .consumer = &taken,
			     .flags = &asleep,
			     .cached_prod = sends},
	};

	memset(calls, 0, sizeof(calls));
	while (passes--)
		queue_socket_run_driver(&socket, refills, true);
	return calls;
}

static void a_pass_makes_one_system_call_at_most(void **state)
{
	(void)state;
	assert_string_equal(calls_of(2, false, false, false), "");
	assert_string_equal(calls_of(2, true, false, false), "ss");
	assert_string_equal(calls_of(2, false, true, false), "rr");
	assert_string_equal(calls_of(2, true, true, false), "pp");
	assert_string_equal(calls_of(2, false, false, true), "rr");
	assert_string_equal(calls_of(2, true, true, true), "pp");
	/* Busy polling has not sent the frame, so the driver is woken. */
	assert_string_equal(calls_of(4, true, false, true), "spsp");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_driver_gets_the_mode_of_the_manual),
		cmocka_unit_test(a_refusal_names_its_cure),
		cmocka_unit_test(
			generic_xdp_on_a_veth_has_a_whole_share_of_frames_on_the_first_queue),
		cmocka_unit_test(zero_copy_has_large_frames_and_enough_of_them),
		cmocka_unit_test(a_worker_sends_on_its_own_queue_if_that_can),
		cmocka_unit_test(a_pass_makes_one_system_call_at_most),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
