/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_SECONDS 60

static int default_path(char path[PATH_MAX], struct error *error)
{
	const char *runtime = getenv("XDG_RUNTIME_DIR");
	uid_t user = geteuid();
	struct stat status;

	if (user == 0)
		snprintf(path, PATH_MAX, RPC_ROOT_DIRECTORY);
	else if (runtime && stat(runtime, &status) == 0 && status.st_uid == user)
		snprintf(path, PATH_MAX, "%s/nvmfxd", runtime);
	else
		snprintf(path, PATH_MAX, "/tmp/nvmfxd-%u", user);
	/* Whoever owns the directory could put a socket of their own in place of ours. */
	if (user != 0 && lstat(path, &status) == 0 && status.st_uid != user)
		return error_set(error, -EPERM,
				 "%s belongs to another user; choose a path with --rpc-socket",
				 path);

	size_t length = strlen(path);

	snprintf(path + length, PATH_MAX - length, "/rpc.sock");
	return 0;
}

int rpc_socket_address(const char *path, struct sockaddr_un *address, struct error *error)
{
	char fallback[PATH_MAX];

	if (!path) {
		if (default_path(fallback, error) < 0)
			return error->code;
		path = fallback;
	}
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	if (strlen(path) >= sizeof(address->sun_path))
		return error_set(error, -ENAMETOOLONG,
				 "%.200s: a socket's path has at most %zu bytes; choose a shorter "
				 "one with --rpc-socket",
				 path, sizeof(address->sun_path) - 1);
	memcpy(address->sun_path, path, strlen(path));
	return 0;
}

static int explain_connect_failure(const char *path, int cause, struct error *error)
{
	if (cause == ENOENT || cause == ECONNREFUSED)
		return error_set(error, -cause,
				 "%s: no daemon is listening; run `nvmfxd start`, or name its "
				 "socket with --rpc-socket%s",
				 path, geteuid() ? " (use sudo if root started it)" : "");
	return error_set(error, -cause, "%s: cannot connect: %s; %s", path, strerror(cause),
			 cause == EACCES ? "run this as the daemon's user or with sudo"
					 : "check --rpc-socket");
}

int rpc_client_connect(struct rpc_client *client, const char *path, struct error *error)
{
	return rpc_client_connect_within(client, path, DEFAULT_TIMEOUT_SECONDS, error);
}

int rpc_client_connect_within(struct rpc_client *client, const char *path, unsigned seconds,
			      struct error *error)
{
	const struct timeval limit = {.tv_sec = seconds};

	*client = (struct rpc_client){.fd = -1};
	if (rpc_socket_address(path, &client->address, error) < 0)
		return error->code;
	client->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (client->fd < 0 ||
	    setsockopt(client->fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) < 0 ||
	    setsockopt(client->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
	    connect(client->fd, (struct sockaddr *)&client->address, sizeof(client->address)) < 0) {
		explain_connect_failure(client->address.sun_path, errno, error);
		rpc_client_close(client);
		return error->code;
	}
	return 0;
}

void rpc_client_close(struct rpc_client *client)
{
	if (client->fd >= 0)
		close(client->fd);
	client->fd = -1;
}

static ssize_t send_text(const struct rpc_client *client, const char *text, size_t size)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){(char *)text, size}, .msg_iovlen = 1};

	if (client->passes_fd) {
		message.msg_control = control;
		message.msg_controllen = sizeof(control);

		struct cmsghdr *header = CMSG_FIRSTHDR(&message);

		header->cmsg_level = SOL_SOCKET;
		header->cmsg_type = SCM_RIGHTS;
		header->cmsg_len = CMSG_LEN(sizeof(int));
		memcpy(CMSG_DATA(header), &client->passed_fd, sizeof(int));
	}
	return TEMP_FAILURE_RETRY(sendmsg(client->fd, &message, MSG_NOSIGNAL));
}

static int send_request(struct rpc_client *client, const char *method, json_object *params)
{
	json_object *request = json_object_new_object();
	size_t left;
	int result = 0;

	json_set_text(request, "jsonrpc", "2.0");
	json_set_number(request, "id", ++client->last_id);
	json_set_text(request, "method", method);
	if (params)
		json_set(request, "params", params);

	const char *text =
		json_object_to_json_string_length(request, JSON_C_TO_STRING_PLAIN, &left);

	while (left && result == 0) {
		ssize_t sent = send_text(client, text, left);

		if (sent < 0) {
			result = -errno;
		} else {
			text += sent;
			left -= sent;
		}
	}
	json_object_put(request);
	return result;
}

static int receive_reply(struct rpc_client *client, json_object **reply)
{
	json_tokener *parser = json_tokener_new();
	char buffer[16 * KIB];
	int result = parser ? 0 : -ENOMEM;

	while (result == 0 && !*reply) {
		ssize_t length = TEMP_FAILURE_RETRY(recv(client->fd, buffer, sizeof(buffer), 0));

		if (length <= 0) {
			result = length ? -errno : -ECONNRESET;
			break;
		}
		*reply = json_tokener_parse_ex(parser, buffer, (int)length);
		if (!*reply && json_tokener_get_error(parser) != json_tokener_continue)
			result = -EBADMSG;
	}
	if (parser)
		json_tokener_free(parser);
	return result;
}

int rpc_client_call(struct rpc_client *client, const char *method, json_object *params,
		    json_object **result, struct error *error)
{
	json_object *reply = NULL, *value;
	int status = send_request(client, method, params);

	if (status == 0)
		status = receive_reply(client, &reply);
	if (status < 0)
		return error_set(error, status, "%s: no answer to %s: %s; see the daemon's log",
				 client->address.sun_path, method,
				 strerror(status == -EAGAIN ? ETIMEDOUT : -status));
	if (json_object_object_get_ex(reply, "result", &value)) {
		if (result)
			*result = json_object_get(value);
	} else if (json_object_object_get_ex(reply, "error", &value)) {
		status = error_set(error, MIN(json_object_get_int(json_get(value, "code")), -1),
				   "%s", json_get_text(value, "message"));
	} else {
		status = error_set(error, -EBADMSG,
				   "%s: the answer is not JSON-RPC; check --rpc-socket",
				   client->address.sun_path);
	}
	json_object_put(reply);
	return status;
}
