/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/rpc/socket_file.h"

#include "nvme/support/process.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define WAY_OUT "choose another path with --rpc-socket"
#define LOCK_ATTEMPTS 20
#define KILLED_DAEMON_WAIT_MS 10000
#define LOCK_RETRY_MICROSECONDS 10000

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/*
 * Between bind() and listen() a socket looks stale, so daemons that start together take a lock.
 * Anyone who can read the directory can hold that lock, so we wait briefly and then go on without
 * it.
 */
static int lock_directory(const char *directory)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	for (int i = 0; fd >= 0 && i < LOCK_ATTEMPTS; i++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
			break;
		usleep(LOCK_RETRY_MICROSECONDS);
	}
	return fd;
}

/* Returns 0 if a connection succeeds, or else why it does not. */
static int probe(const struct sockaddr_un *address, pid_t *peer)
{
	int fd = new_socket();

	if (fd < 0)
		return -errno;

	int result = connect(fd, (const struct sockaddr *)address, sizeof(*address)) ? -errno : 0;

	*peer = result ? 0 : process_of_peer(fd);
	close(fd);
	return result;
}

/* A daemon outlives a parent that is killed, for as long as the kernel takes to end it. */
static int probe_for_live_daemon(const struct sockaddr_un *address)
{
	pid_t peer = 0;
	int result = probe(address, &peer);

	if (result < 0)
		return result;

	int process = process_is_being_killed(peer) ? pidfd_open(peer, 0) : -1;

	if (process >= 0) {
		poll(&(struct pollfd){process, POLLIN, 0}, 1, KILLED_DAEMON_WAIT_MS);
		close(process);
	}
	return probe(address, &peer);
}

static int remove_if_stale(const struct sockaddr_un *address, struct error *error)
{
	const char *path = address->sun_path;
	struct stat status;

	if (lstat(path, &status) < 0)
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return error_set(error, -EEXIST, "%s exists and is not a socket; " WAY_OUT, path);

	int result = probe_for_live_daemon(address);

	if (result == 0 || result == -EAGAIN)
		return error_set(
			error, -EADDRINUSE,
			"%s: a daemon is already running; end it with `nvmfxd stop`, or " WAY_OUT,
			path);
	if (result == -ECONNREFUSED)
		result = unlink(path) < 0 ? -errno : 0;
	if (result < 0)
		return error_set(error, result, "%s: cannot replace this socket: %s; " WAY_OUT,
				 path, strerror(-result));
	return 0;
}

static int start_listening(struct socket_file *file, struct error *error)
{
	const char *path = file->address.sun_path;
	struct stat status;

	file->fd = new_socket();
	/* bind() gives the file the socket's own mode, so it is never open to others. */
	if (file->fd < 0 || fchmod(file->fd, 0600) < 0 ||
	    bind(file->fd, (struct sockaddr *)&file->address, sizeof(file->address)) < 0 ||
	    lstat(path, &status) < 0)
		return error_set(error, -errno,
				 "%s: cannot create the control socket: %s; " WAY_OUT, path,
				 strerror(errno));
	file->device = status.st_dev;
	file->inode = status.st_ino;
	if (listen(file->fd, SOMAXCONN) < 0)
		return error_set(error, -errno, "%s: cannot listen: %s; " WAY_OUT, path,
				 strerror(errno));
	return 0;
}

static int make_directory(struct socket_file *file, struct error *error)
{
	struct sockaddr_un copy = file->address;

	snprintf(file->directory, sizeof(file->directory), "%s", dirname(copy.sun_path));
	file->made_directory = mkdir(file->directory, 0700) == 0;
	if (!file->made_directory && errno != EEXIST)
		return error_set(error, -errno,
				 "%s: cannot make the control socket's directory: %s; " WAY_OUT,
				 file->directory, strerror(errno));
	return 0;
}

int socket_file_open(struct socket_file *file, const char *path, struct error *error)
{
	*file = (struct socket_file){.fd = -1};
	if (rpc_socket_address(path, &file->address, error) < 0 || make_directory(file, error) < 0)
		return error->code;

	int lock = lock_directory(file->directory);
	/* This checks the directory's owner, which is known only now that the directory exists. */
	int result = rpc_socket_address(path, &file->address, error);

	if (result == 0)
		result = remove_if_stale(&file->address, error);
	if (result == 0)
		result = start_listening(file, error);
	if (lock >= 0)
		close(lock);
	if (result < 0)
		socket_file_close(file);
	return result;
}

void socket_file_close(struct socket_file *file)
{
	struct stat status;

	if (lstat(file->address.sun_path, &status) == 0 && status.st_dev == file->device &&
	    status.st_ino == file->inode)
		unlink(file->address.sun_path);
	if (file->made_directory)
		rmdir(file->directory);
	if (file->fd >= 0)
		close(file->fd);
}
