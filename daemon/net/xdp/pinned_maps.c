/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/net/xdp/pinned_maps.h"

#include "nvme/support/log.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define BPFFS "/sys/fs/bpf"
#define PARENT BPFFS "/nvmfxd"

static int lock_folder(const char *path, int flags)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd >= 0 && flock(fd, LOCK_EX | flags) < 0) {
		close(fd);
		return -1;
	}
	return fd;
}

static void for_each_entry(const char *folder, void (*visit)(const char *path))
{
	DIR *directory = opendir(folder);
	char path[PATH_MAX];

	if (!directory)
		return;
	for (const struct dirent *entry; (entry = readdir(directory));) {
		snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name);
		if (entry->d_name[0] != '.')
			visit(path);
	}
	closedir(directory);
}

static void unpin(const char *path)
{
	unlink(path);
}

static void remove_folder(const char *path)
{
	for_each_entry(path, unpin);
	rmdir(path);
}

static void remove_if_abandoned(const char *path)
{
	int fd = lock_folder(path, LOCK_NB);

	if (fd < 0)
		return;
	remove_folder(path);
	close(fd);
}

/* Interfaces in different network namespaces may share a name. bpffs allows no dot in one. */
static bool make_folder(struct pinned_maps *pinned, const char *name)
{
	size_t length = snprintf(pinned->folder, sizeof(pinned->folder), PARENT "/%s", name);

	for (char *dot; (dot = strchr(pinned->folder, '.'));)
		*dot = '_';
	if (mkdir(pinned->folder, 0700) < 0) {
		snprintf(pinned->folder + length, sizeof(pinned->folder) - length, "-%d", getpid());
		if (mkdir(pinned->folder, 0700) < 0)
			return false;
	}
	pinned->lock_fd = lock_folder(pinned->folder, LOCK_NB);
	pinned->exists = pinned->lock_fd >= 0;
	return pinned->exists;
}

static bool pin_all(const struct pinned_maps *pinned, struct bpf_object *object)
{
	char path[PATH_MAX];

	for (struct bpf_map *map = NULL; (map = bpf_object__next_map(object, map));) {
		snprintf(path, sizeof(path), "%s/%s", pinned->folder, bpf_map__name(map));
		if (!bpf_map__is_internal(map) && bpf_obj_pin(bpf_map__fd(map), path) < 0)
			return false;
	}
	return true;
}

void pinned_maps_create(struct pinned_maps *pinned, struct bpf_object *object, const char *name)
{
	struct statfs mounted;

	if (statfs(BPFFS, &mounted) < 0 || mounted.f_type != BPF_FS_MAGIC)
		return;
	mkdir(PARENT, 0700);

	/* So that no starting daemon takes another's new folder for an abandoned one. */
	int parent_fd = lock_folder(PARENT, 0);

	if (parent_fd >= 0)
		for_each_entry(PARENT, remove_if_abandoned);
	if (parent_fd < 0 || !make_folder(pinned, name) || !pin_all(pinned, object))
		log_warning("cannot pin the maps under " PARENT
			    ": %s; bpftool still finds them by name",
			    strerror(errno));
	if (parent_fd >= 0)
		close(parent_fd);
}

void pinned_maps_remove(struct pinned_maps *pinned)
{
	if (!pinned->exists)
		return;
	remove_folder(pinned->folder);
	close(pinned->lock_fd);
	pinned->exists = false;
}
