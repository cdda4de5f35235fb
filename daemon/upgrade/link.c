/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/upgrade/link.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

union one_descriptor {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

int link_send(int link, enum link_message_type type, int value, const char *text, int fd)
{
	struct link_message message = {.type = type, .value = value};
	union one_descriptor control = {.room = {0}};

	snprintf(message.text, sizeof(message.text), "%s", text ?: "");

	struct iovec bytes = {&message, offsetof(struct link_message, text) + strlen(message.text)};
	struct msghdr packet = {.msg_iov = &bytes, .msg_iovlen = 1};

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		packet.msg_control = &control;
		packet.msg_controllen = sizeof(control);
	}
	return sendmsg(link, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int link_receive(int link, struct link_message *message, int *fd)
{
	union one_descriptor control = {.room = {0}};
	struct msghdr packet = {.msg_iov = &(struct iovec){message, sizeof(*message) - 1},
				.msg_iovlen = 1,
				.msg_control = fd ? &control : NULL,
				.msg_controllen = fd ? sizeof(control) : 0};

	memset(message, 0, sizeof(*message));

	ssize_t length = recvmsg(link, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (fd)
		*fd = -1;
	if (length <= 0)
		return length < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;
	if (fd && control.header.cmsg_len == CMSG_LEN(sizeof(*fd)))
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return 0;
}
