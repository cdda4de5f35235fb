/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into nvmfxd, this makes a veth pass for other hardware. Each variable adds a trait:
 *
 *   DRIVER_NAME        what ethtool calls it. Its unfinished checksums then count as wrong.
 *   NATIVE_ANSWER      an errno, with which it refuses native XDP.
 *   ZERO_COPY_ANSWERS  an errno, or 0, for each request for zero-copy in turn. Later ones are
 *                      granted, by binding in copy mode. Each bind and attach is logged.
 *   NTUPLE_SLOTS       it has that many ntuple rules and an RSS table, and logs their changes.
 *   LOSES_WHILE        while this file exists, what a packet socket sends is lost.
 *   SEND_MILLISECONDS  how long a packet socket takes to return from a send.
 *   LOGS_SENDS         the number of frames in each send on a packet socket is logged.
 *   BIND_FAILS_WHILE   while this file exists, there is no memory to bind AF_XDP.
 *   CORES              how many the machine seems to have.
 */
#include <bpf/bpf.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/if_link.h>
#include <linux/if_xdp.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_SLOTS 16
#define RSS_SIZE 16
#define NOT_MINE (-1)
#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */

static int number(const char *variable)
{
	return (int)strtol(getenv(variable) ?: "0", NULL, 10);
}

static bool file_exists(const char *variable)
{
	return access(getenv(variable) ?: "", F_OK) == 0;
}

static int next_zero_copy_answer(void)
{
	static char *answers;

	if (!answers)
		answers = getenv("ZERO_COPY_ANSWERS") ?: "";
	return (int)strtol(answers, &answers, 10);
}

int bind(int fd, __CONST_SOCKADDR_ARG any, socklen_t size)
{
	const struct sockaddr_xdp *asked = (const struct sockaddr_xdp *)any.__sockaddr__;

	if (any.__sockaddr__->sa_family == AF_XDP && file_exists("BIND_FAILS_WHILE")) {
		errno = ENOMEM;
		return -1;
	}
	/* Interface 0 is a probe, and a sharing socket inherits the mode of its queue's first. */
	if (!getenv("ZERO_COPY_ANSWERS") || any.__sockaddr__->sa_family != AF_XDP ||
	    !asked->sxdp_ifindex || asked->sxdp_flags & XDP_SHARED_UMEM)
		return syscall(SYS_bind, fd, asked, size);

	struct sockaddr_xdp granted = *asked;

	fprintf(stderr, "bind queue %u flags %u\n", asked->sxdp_queue_id, asked->sxdp_flags);
	if (asked->sxdp_flags & XDP_ZEROCOPY) {
		errno = next_zero_copy_answer();
		if (errno)
			return -1;
		granted.sxdp_flags ^= XDP_ZEROCOPY | XDP_COPY;
	}
	return syscall(SYS_bind, fd, &granted, size);
}

int bpf_link_create(int program, int target, enum bpf_attach_type type,
		    const struct bpf_link_create_opts *options)
{
	if (type == BPF_XDP && getenv("ZERO_COPY_ANSWERS"))
		fputs("attach\n", stderr);
	if (type == BPF_XDP && options->flags & XDP_FLAGS_DRV_MODE && number("NATIVE_ANSWER"))
		return -number("NATIVE_ANSWER");
	return NEXT(bpf_link_create)(program, target, type, options);
}

int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
	if (number("LOGS_SENDS"))
		fprintf(stderr, "send %u\n", count);
	if (file_exists("LOSES_WHILE"))
		return count;

	int sent = syscall(SYS_sendmmsg, fd, messages, count, flags);

	if (sent > 0 && number("SEND_MILLISECONDS"))
		usleep(number("SEND_MILLISECONDS") * 1000);
	return sent;
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *cores)
{
	int result = NEXT(sched_getaffinity)(pid, size, cores);

	for (int core = 0; core < number("CORES"); core++)
		CPU_SET_S(core, size, cores);
	return result;
}

int pthread_attr_setaffinity_np(pthread_attr_t *attributes, size_t size, const cpu_set_t *cores)
{
	return number("CORES") ? 0 : NEXT(pthread_attr_setaffinity_np)(attributes, size, cores);
}

static int serve_rules(struct ethtool_rxnfc *request)
{
	static struct ethtool_rx_flow_spec rules[MAX_SLOTS]; /* an empty slot has no flow type */
	unsigned count = 0, slots = number("NTUPLE_SLOTS");
	struct ethtool_rx_flow_spec *rule = &rules[request->fs.location % slots];

	if (request->cmd == ETHTOOL_SRXCLSRLINS) {
		*rule = request->fs;
		fprintf(stderr, "rule for port %u to queue %llu\n",
			ntohs(rule->h_u.tcp_ip4_spec.psrc), rule->ring_cookie);
	} else if (request->cmd == ETHTOOL_SRXCLSRLDEL) {
		fprintf(stderr, "no rule for port %u\n", ntohs(rule->h_u.tcp_ip4_spec.psrc));
		rule->flow_type = 0;
	} else if (request->cmd == ETHTOOL_GRXCLSRULE) {
		request->fs = *rule;
		return rule->flow_type ? 0 : ENOENT;
	} else {
		for (unsigned slot = 0; slot < slots; slot++) {
			if (rules[slot].flow_type && request->cmd == ETHTOOL_GRXCLSRLALL)
				request->rule_locs[count] = slot;
			count += !!rules[slot].flow_type;
		}
		request->rule_cnt = count;
		request->data = slots;
	}
	return 0;
}

static int serve_rss(int fd, const struct ifreq *request, struct ethtool_rxfh_indir *table)
{
	static unsigned confined_to;
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
	struct ifreq question = *request;

	if (table->cmd == ETHTOOL_SRXFHINDIR) {
		confined_to = 0;
		for (unsigned i = 0; i < table->size; i++)
			if (table->ring_index[i] >= confined_to)
				confined_to = table->ring_index[i] + 1;
		fprintf(stderr, "RSS to %u queues\n", confined_to);
		return 0;
	}
	question.ifr_data = (void *)&channels;
	syscall(SYS_ioctl, fd, SIOCETHTOOL, &question);
	for (unsigned i = 0; i < table->size; i++)
		table->ring_index[i] = i % (confined_to ?: channels.rx_count ?: 1);
	table->size = RSS_SIZE;
	return 0;
}

/* Returns an errno or 0, or NOT_MINE. */
static int serve_ethtool(int fd, const struct ifreq *request)
{
	void *command = request->ifr_data;

	switch (*(uint32_t *)command) {
	case ETHTOOL_GDRVINFO:
		if (!getenv("DRIVER_NAME"))
			return NOT_MINE;
		snprintf(((struct ethtool_drvinfo *)command)->driver, 32, "%s",
			 getenv("DRIVER_NAME"));
		return 0;
	case ETHTOOL_GRXCLSRLCNT:
	case ETHTOOL_GRXCLSRLALL:
	case ETHTOOL_GRXCLSRULE:
	case ETHTOOL_SRXCLSRLINS:
	case ETHTOOL_SRXCLSRLDEL:
		return number("NTUPLE_SLOTS") ? serve_rules(command) : NOT_MINE;
	case ETHTOOL_GRXFHINDIR:
	case ETHTOOL_SRXFHINDIR:
		return number("NTUPLE_SLOTS") ? serve_rss(fd, request, command) : NOT_MINE;
	default:
		return NOT_MINE;
	}
}

int ioctl(int fd, unsigned long command, ...)
{
	va_list arguments;

	va_start(arguments, command);
	void *argument = va_arg(arguments, void *);
	va_end(arguments);

	int result = command == SIOCETHTOOL ? serve_ethtool(fd, argument) : NOT_MINE;

	if (result == NOT_MINE)
		return syscall(SYS_ioctl, fd, command, argument);
	errno = result;
	return result ? -1 : 0;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
