/* SPDX-License-Identifier: BSD-3-Clause */
/* What `nvmfxd check` says of an interface's XDP, without attaching or binding anything. */
#include "daemon/cli/check.h"

#include "daemon/net/xdp/interface.h"
#include "daemon/nic/xdp_features.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OUR_PROGRAM "nvmfx_steer"
#define LARGEST_FRAME 4096
#define OLD_KERNEL "drivers do not say before Linux 6.3; `nvmfxd start` prints what it gets"

struct survey {
	struct xdp_interface interface;
	struct xdp_features driver;
	bool driver_known;
	int socket_error; /* of opening an AF_XDP socket */
	const char *word;
};

static int try_xdp_socket(void)
{
	int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	close(fd);
	return 0;
}

static bool needs_multi_buffer(const struct survey *survey)
{
	return survey->interface.mtu > xdp_frame_mtu(LARGEST_FRAME);
}

static bool gets_native(const struct survey *survey)
{
	return survey->driver.native &&
	       (survey->driver.multi_buffer || !needs_multi_buffer(survey));
}

/* Many drivers stop short of the largest frame, so the advice is the MTU that all of them take. */
static void advise_lower_mtu(struct check *check, const struct survey *survey)
{
	check_advise(check, "sudo ip link set %s mtu 1500", survey->word);
}

static bool read_program_name(uint32_t id, struct bpf_prog_info *info)
{
	uint32_t size = sizeof(*info);
	int fd = bpf_prog_get_fd_by_id(id);

	if (fd < 0)
		return false;

	bool read = bpf_obj_get_info_by_fd(fd, info, &size) == 0;

	close(fd);
	return read;
}

static void check_program(struct check *check, const struct survey *survey)
{
	LIBBPF_OPTS(bpf_xdp_query_opts, attached);
	struct bpf_prog_info info = {0};
	int result = bpf_xdp_query(survey->interface.ifindex, 0, &attached);
	uint32_t id = attached.drv_prog_id ?: attached.skb_prog_id;
	const char *mode = attached.drv_prog_id ? "native" : "generic";

	if (result < 0) {
		check_add(check, "xdp-program", VERDICT_UNKNOWN, "cannot ask: %s",
			  strerror(-result));
	} else if (!id) {
		check_add(check, "xdp-program", VERDICT_OK, "none is attached");
	} else if (!read_program_name(id, &info)) {
		check_add(check, "xdp-program", VERDICT_UNKNOWN,
			  "program %u is attached; only root can see whether it is nvmfxd's", id);
	} else if (!strcmp(info.name, OUR_PROGRAM)) {
		check_add(check, "xdp-program", VERDICT_OK, "nvmfxd is running here, in %s mode",
			  mode);
	} else {
		check_add(check, "xdp-program", VERDICT_BLOCKED,
			  "program %u (%s) is attached; stop its owner, or detach it", id,
			  info.name);
		check_advise(check, "sudo ip link set %s %s off", survey->word,
			     attached.drv_prog_id ? "xdpdrv" : "xdpgeneric");
	}
}

static void check_mode(struct check *check, const struct survey *survey)
{
	if (survey->socket_error == -EAFNOSUPPORT) {
		check_add(check, "xdp-mode", VERDICT_BLOCKED,
			  "AF_XDP is not available; use a kernel with CONFIG_XDP_SOCKETS");
	} else if (!survey->driver_known) {
		check_add(check, "xdp-mode", VERDICT_UNKNOWN, OLD_KERNEL);
	} else if (gets_native(survey)) {
		check_add(check, "xdp-mode", VERDICT_OK, "native");
	} else if (survey->driver.native) {
		check_add(check, "xdp-mode", VERDICT_LIMITED,
			  "generic, which is slower: the driver has no native XDP at MTU %u",
			  survey->interface.mtu);
		advise_lower_mtu(check, survey);
	} else {
		check_add(check, "xdp-mode", VERDICT_LIMITED,
			  "generic, which is slower: the driver has no native XDP");
	}
}

static void check_zero_copy(struct check *check, const struct survey *survey)
{
	unsigned frames = howmany(survey->interface.mtu, xdp_frame_mtu(LARGEST_FRAME));

	if (!survey->driver_known) {
		check_add(check, "zero-copy", VERDICT_UNKNOWN, OLD_KERNEL);
	} else if (!survey->driver.zero_copy) {
		check_add(check, "zero-copy", VERDICT_LIMITED,
			  "the driver has none, so the kernel copies each frame");
	} else if (!gets_native(survey) || frames > MAX(survey->driver.zero_copy_frames, 1)) {
		check_add(check, "zero-copy", VERDICT_LIMITED,
			  "the driver has it, but not at MTU %u", survey->interface.mtu);
		advise_lower_mtu(check, survey);
	} else {
		check_add(check, "zero-copy", VERDICT_OK, "the driver has it");
	}
}

static void check_multi_buffer(struct check *check, const struct survey *survey)
{
	unsigned mtu = survey->interface.mtu;

	if (!needs_multi_buffer(survey)) {
		check_add(check, "multi-buffer", VERDICT_OK, "not needed at MTU %u", mtu);
	} else if (survey->socket_error) {
		check_add(check, "multi-buffer", VERDICT_UNKNOWN,
			  "MTU %u needs it (Linux 6.6 or later); cannot ask the kernel: %s", mtu,
			  strerror(-survey->socket_error));
	} else if (!xdp_kernel_has_multi_buffer()) {
		check_add(check, "multi-buffer", VERDICT_BLOCKED,
			  "MTU %u needs it, and it needs Linux 6.6 or later", mtu);
		advise_lower_mtu(check, survey);
	} else if (survey->driver.native && !survey->driver.multi_buffer) {
		check_add(check, "multi-buffer", VERDICT_LIMITED,
			  "MTU %u needs it, and the driver has none", mtu);
		advise_lower_mtu(check, survey);
	} else {
		check_add(check, "multi-buffer", VERDICT_OK, "available, as MTU %u needs", mtu);
	}
}

void check_xdp(struct check *check, const struct nic *nic, const char *word)
{
	struct survey survey = {.socket_error = try_xdp_socket(), .word = word};
	struct error error;

	if (xdp_interface_probe(&survey.interface, nic->name, &error) < 0) {
		check_add(check, "xdp-mode", VERDICT_BLOCKED, "%s", error.text);
		return;
	}
	survey.driver_known = xdp_features_query(nic->ifindex, &survey.driver) == 0;
	check_program(check, &survey);
	check_mode(check, &survey);
	check_zero_copy(check, &survey);
	check_multi_buffer(check, &survey);
}
