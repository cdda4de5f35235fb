/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into nvmfxd beside fake_driver.c, this makes a veth report what a zero-copy NIC can do
 * in sending. The kernel then does that in copy mode, and checks each descriptor as for a NIC.
 *
 *   PACKET_DESCRIPTORS  how many one packet may have.
 *   MAKES_CHECKSUMS     it takes requests for them in transmit metadata.
 *   UMEM_MIB            a larger UMEM cannot be locked.
 *   LACKS_METADATA      the kernel does not know the flag for it.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/genetlink.h>
#include <linux/if_xdp.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From <linux/netdev.h>. */
#define GET_DEVICE 1
#define XDP_FEATURES 3
#define ZERO_COPY_FRAMES 4
#define XSK_FEATURES 6
#define ALL_XDP_FEATURES 0x6f
#define TX_CHECKSUM 2

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */

static uint32_t number(const char *variable)
{
	return strtoul(getenv(variable) ?: "0", NULL, 10);
}

static struct nlattr *answer(uint32_t value)
{
	static __thread struct {
		struct nlattr header;
		uint32_t value;
	} attribute = {.header.nla_len = sizeof(attribute)};

	attribute.value = value;
	return &attribute.header;
}

struct nlattr *nlmsg_find_attr(struct nlmsghdr *message, int header_size, int type);
struct nlattr *nlmsg_find_attr(struct nlmsghdr *message, int header_size, int type)
{
	if (header_size == GENL_HDRLEN && message->nlmsg_type > GENL_ID_CTRL &&
	    message->nlmsg_type <= GENL_MAX_ID &&
	    ((struct genlmsghdr *)NLMSG_DATA(message))->cmd == GET_DEVICE) {
		if (type == XDP_FEATURES)
			return answer(ALL_XDP_FEATURES);
		if (type == ZERO_COPY_FRAMES)
			return answer(number("PACKET_DESCRIPTORS") ?: 1);
		if (type == XSK_FEATURES)
			return answer(number("MAKES_CHECKSUMS") ? TX_CHECKSUM : 0);
	}
	return ((__typeof__(&nlmsg_find_attr))dlsym(RTLD_NEXT, "nlmsg_find_attr"))(
		message, header_size, type);
}

static int refusal_of(const struct xdp_umem_reg *umem)
{
	if (number("UMEM_MIB") && umem->len >> 20 > number("UMEM_MIB"))
		return ENOBUFS;
	return number("LACKS_METADATA") && umem->flags ? EINVAL : 0;
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	int refusal = level == SOL_XDP && name == XDP_UMEM_REG ? refusal_of(value) : 0;

	if (!refusal)
		return syscall(SYS_setsockopt, fd, level, name, value, size);
	errno = refusal;
	return -1;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
