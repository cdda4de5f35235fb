/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/directory.h"

#include "daemon/config/backing.h"
#include "nvme/support/rpc_client.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define WAY_OUT "choose another place with --state-dir"
#define LONGEST_FILE_NAME 64 /* of those that we put in it */

static const char *absolute_variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] == '/' ? value : NULL;
}

static int append(char path[PATH_MAX], const char *tail, struct error *error)
{
	size_t length = strlen(path);

	if (length + strlen(tail) + LONGEST_FILE_NAME >= PATH_MAX)
		return error_set(error, -ENAMETOOLONG,
				 "%.100s...: the state directory's path is too long; " WAY_OUT,
				 length ? path : tail);
	memcpy(path + length, tail, strlen(tail) + 1);
	return 0;
}

static int choose_root(struct state_directory *directory, struct error *error)
{
	const char *service = absolute_variable("STATE_DIRECTORY");
	const char *xdg = absolute_variable("XDG_STATE_HOME"), *home = absolute_variable("HOME");
	char *path = directory->path;

	if (service) {
		/* systemd puts a colon between a unit's directories. */
		snprintf(directory->service_path, PATH_MAX, "%.*s", (int)strcspn(service, ":"),
			 service);
		return append(path, directory->service_path, error);
	}
	if (geteuid() == 0)
		return append(path, STATE_ROOT_DIRECTORY, error);

	const struct passwd *user = xdg || home ? NULL : getpwuid(geteuid());

	if (user && user->pw_dir[0] == '/')
		home = user->pw_dir;
	if (!xdg && !home)
		return error_set(error, -ENOENT, "this user has no home directory; " WAY_OUT);
	if (append(path, xdg ?: home, error) < 0)
		return error->code;
	return append(path, xdg ? "/nvmfxd" : "/.local/state/nvmfxd", error);
}

/* Gives the socket's real path, so that each spelling leads to the same state directory. */
static bool name_socket(const char *path, char name[PATH_MAX])
{
	struct sockaddr_un address, copy;
	struct error ignored;

	if (rpc_socket_address(path, &address, &ignored) < 0)
		return false;
	copy = address;
	return realpath(dirname(copy.sun_path), name) && append(name, "/", &ignored) == 0 &&
	       append(name, basename(address.sun_path), &ignored) == 0;
}

static int choose_default(struct state_directory *directory, const char *rpc_socket,
			  struct error *error)
{
	char own[PATH_MAX], usual[PATH_MAX];

	if (choose_root(directory, error) < 0)
		return error->code;
	if (!rpc_socket)
		return 0;
	if (!name_socket(rpc_socket, own))
		return error_set(error, -ENOENT, "%s: cannot resolve this path; " WAY_OUT,
				 rpc_socket);
	if (name_socket(NULL, usual) && strcmp(own, usual) == 0)
		return 0;
	if (append(directory->path, "/sockets", error) < 0)
		return error->code;
	return append(directory->path, own, error);
}

/* A new folder's entry must be durable before anything in the folder counts as such. */
static int make_folder(int parent, const char *name)
{
	if (mkdirat(parent, name, 0700) == 0) {
		int readable = openat(parent, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		if (readable >= 0) {
			fsync(readable);
			close(readable);
		}
	} else if (errno != EEXIST) {
		return -errno;
	}

	int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static int make_folders(const char *path)
{
	char copy[PATH_MAX], *rest = NULL;
	int fd = open("/", O_PATH | O_CLOEXEC);

	snprintf(copy, sizeof(copy), "%s", path);
	for (char *name = strtok_r(copy, "/", &rest); name && fd >= 0;
	     name = strtok_r(NULL, "/", &rest)) {
		int parent = fd;

		fd = make_folder(parent, name);
		close(parent);
	}
	if (fd < 0)
		return fd;
	close(fd);
	return 0;
}

static int make_writable(struct state_directory *directory, struct error *error)
{
	const char *path = directory->path;
	int result = make_folders(path);

	if (result == 0 && (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0 ||
			    (directory->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0))
		result = -errno;
	if (result < 0)
		return error_set(error, result,
				 "%s: cannot write the state directory: %s; " WAY_OUT, path,
				 strerror(-result));
	return 0;
}

/* Whoever can write the state can have any disk exported, so the directory must be ours alone. */
static int check_and_lock(const struct state_directory *directory, struct error *error)
{
	struct stat status;

	if (fstat(directory->fd, &status) < 0 || status.st_mode & S_IWOTH ||
	    (status.st_uid != geteuid() && status.st_uid != 0))
		return error_set(error, -EPERM,
				 "%s: another user may write this state directory; make it yours "
				 "alone, or " WAY_OUT,
				 directory->path);
	if (flock(directory->fd, LOCK_EX | LOCK_NB) == 0)
		return 0;
	if (errno != EWOULDBLOCK)
		return error_set(error, -errno, "%s: cannot lock the state directory: %m; " WAY_OUT,
				 directory->path);
	return error_set(error, -EBUSY,
			 "%s: another daemon uses this state directory; stop that, or " WAY_OUT,
			 directory->path);
}

int state_directory_open(struct state_directory *directory, const char *given,
			 const char *rpc_socket, struct error *error)
{
	char absolute[PATH_MAX];

	*directory = (struct state_directory){.fd = -1};
	if (given) {
		if (!*given)
			return error_set(error, -EINVAL, "--state-dir is empty; name a directory");
		if (backing_absolute_path(given, absolute, error) < 0 ||
		    append(directory->path, absolute, error) < 0 ||
		    make_writable(directory, error) < 0)
			return error->code;
	} else if (choose_default(directory, rpc_socket, &directory->why_none) < 0 ||
		   make_writable(directory, &directory->why_none) < 0) {
		directory->path[0] = '\0';
		return 0;
	}
	if (check_and_lock(directory, error) == 0)
		return 0;
	state_directory_close(directory);
	return error->code;
}

void state_directory_close(struct state_directory *directory)
{
	if (directory->fd >= 0)
		close(directory->fd);
	directory->fd = -1;
}
