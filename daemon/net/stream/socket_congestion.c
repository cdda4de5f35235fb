/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/stream/socket_congestion.h"

#include "daemon/net/socket_option.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define OPTION_RTO_MIN_US 45 /* Linux 6.15 */
#define NAME_SIZE 16	     /* TCP_CA_NAME_MAX */
#define MAX_NAMED_CONTROLS 16
#define LACKING "its congestion control is %s, and the engine has only cubic, reno, dctcp and bbr"

/* From Linux 7.0, tcp_info tells Accurate ECN from that of RFC 3168. Earlier ones never agree to
 * it. */
#define ECN_MODE_OFFSET 276
#define ECN_MODE_ACCURATE 2

union socket_info {
	struct tcp_info known;
	struct {
		uint8_t earlier_fields[ECN_MODE_OFFSET];
		uint32_t ecn_mode : 2;
	};
};

static _Atomic bool kernel_forgets_ecn;

static bool read_info(int fd, union socket_info *info)
{
	socklen_t size = sizeof(*info);

	memset(info, 0, sizeof(*info));
	return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &size) == 0;
}

static bool read_control(int fd, char name[NAME_SIZE], enum congestion_control *control)
{
	socklen_t size = NAME_SIZE - 1;

	memset(name, 0, NAME_SIZE);
	return getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &size) == 0 &&
	       congestion_control_find(name, control);
}

static uint32_t read_rto_min_us(int fd)
{
	uint32_t value = 0;
	socklen_t size = sizeof(value);

	getsockopt(fd, IPPROTO_TCP, OPTION_RTO_MIN_US, &value, &size);
	return value;
}

/* Other threads read a flow's reason at any time, so each text is made once and kept. */
static const char *describe_lacking(const char *name)
{
	static char texts[MAX_NAMED_CONTROLS][sizeof(LACKING) + NAME_SIZE];
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	char text[sizeof(*texts)];
	const char *found = NULL;

	snprintf(text, sizeof(text), LACKING, name);
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < ARRAY_SIZE(texts) && !found; i++) {
		if (!texts[i][0])
			memcpy(texts[i], text, strlen(text));
		if (!strcmp(texts[i], text))
			found = texts[i];
	}
	pthread_mutex_unlock(&lock);
	return found ?: "the engine lacks its congestion control";
}

const char *socket_congestion_check(int fd)
{
	enum congestion_control control;
	union socket_info info;
	char name[NAME_SIZE];

	if (!read_control(fd, name, &control))
		return describe_lacking(name);
	if (!read_info(fd, &info) || !(info.known.tcpi_options & TCPI_OPT_ECN))
		return NULL;
	if (info.ecn_mode == ECN_MODE_ACCURATE)
		return "it uses Accurate ECN, which the engine lacks";
	if (kernel_forgets_ecn)
		return "it uses ECN, which this kernel cannot restore in a hand-back";
	return NULL;
}

bool socket_congestion_read(int fd, struct tcp_saved_state *saved)
{
	union socket_info info;
	char name[NAME_SIZE];

	if (!read_info(fd, &info) || !read_control(fd, name, &saved->congestion_control))
		return false;
	saved->has_ecn = info.known.tcpi_options & TCPI_OPT_ECN;
	saved->metrics.rto_min_us = read_rto_min_us(fd);
	/* Without a loss or a mark, a threshold is only HyStart's or the route's guess. */
	if (info.known.tcpi_total_retrans || info.known.tcpi_delivered_ce)
		saved->slow_start_threshold = info.known.tcpi_snd_ssthresh;
	return true;
}

void socket_congestion_park(int fd)
{
	const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
	uint32_t rto_min_us = read_rto_min_us(fd);

	/* A disconnection resets rto_min, and leaves an error that the next connect() clears. */
	if (connect(fd, &nowhere, sizeof(nowhere)) == 0 && rto_min_us)
		set_option(fd, IPPROTO_TCP, OPTION_RTO_MIN_US, (int)rto_min_us);
}

bool socket_congestion_kept_ecn(int fd)
{
	union socket_info info;

	if (read_info(fd, &info) && !(info.known.tcpi_options & TCPI_OPT_ECN))
		kernel_forgets_ecn = true;
	return info.known.tcpi_options & TCPI_OPT_ECN;
}
