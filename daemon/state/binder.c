/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/binder.h"

#include "daemon/state/identity.h"
#include "nvme/bdev/controller/controller.h"
#include "nvme/pci/topology.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_VARIABLE "NVMFXD_BIND_SOCKET"
/* The kernel shuts the drive down first. This is less than a client waits for its call. */
#define TIMEOUT_SECONDS 50

static const char *socket_path(void)
{
	return getenv(SOCKET_VARIABLE) ?: "";
}

static bool is_bound(const char *address)
{
	char driver[PCI_DRIVER_NAME_SIZE];

	pci_driver_name(address, driver);
	return strcmp(driver, VFIO_DRIVER) == 0;
}

void binder_prepare(struct bind_request *request, const struct state *state, json_object *params,
		    ino_t *last_bound)
{
	char address[PCI_ADDRESS_SIZE], path[sizeof(PCI_DEVICES) + PCI_ADDRESS_SIZE];
	struct error ignored;
	struct stat device;

	*request = (struct bind_request){0};
	/* Opening says what is wrong with a drive that is absent or has no IOMMU. */
	if (!state || !*socket_path() ||
	    pci_find_drive(model_source_of(params).text, address, &ignored) < 0 ||
	    pci_iommu_group(address, &ignored) < 0)
		return;
	/* A device's folder gets a new inode number each time that it appears. */
	snprintf(path, sizeof(path), PCI_DEVICES "/%s", address);
	if (stat(path, &device) < 0 || (last_bound && *last_bound == device.st_ino))
		return;
	if (!is_bound(address)) {
		memcpy(request->address, address, sizeof(address));
		identity_find_storage(state, params, request->storage_id);
	} else if (last_bound) {
		*last_bound = device.st_ino;
	}
}

/* PCI addresses can shift when hardware changes, and the machine may want the drive that is there.
 */
static int check_is_on_record(const struct bind_request *request, struct error *error)
{
	char serial[PCI_SERIAL_SIZE];
	int result = pci_read_serial(request->address, serial, error);

	if (result <= 0 || !*request->storage_id || bdev_id_has_serial(request->storage_id, serial))
		return MIN(result, 0);
	return error_set(error, -ESTALE,
			 "%s: another drive than before is there, with the serial number %s, so it "
			 "stays with the kernel; if it is the right one, run `nvmfxd bind %s`",
			 request->address, serial, request->address);
}

/* Sends the address, and reads what `nvmfxd bind` prints until it exits. */
static int converse(int fd, const char *address, char *answer, size_t size)
{
	const struct timeval limit = {.tv_sec = TIMEOUT_SECONDS};
	struct sockaddr_un binder = {.sun_family = AF_UNIX};
	char line[PCI_ADDRESS_SIZE + 1];
	int length = snprintf(line, sizeof(line), "%s\n", address);
	size_t used = 0;
	ssize_t count;

	snprintf(binder.sun_path, sizeof(binder.sun_path), "%s", socket_path());
	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) < 0 ||
	    connect(fd, (struct sockaddr *)&binder, sizeof(binder)) < 0 ||
	    send(fd, line, length, MSG_NOSIGNAL) < 0)
		return -errno;
	do {
		count = TEMP_FAILURE_RETRY(recv(fd, answer + used, size - 1 - used, 0));
		if (count < 0)
			return errno == EAGAIN ? -ETIMEDOUT : -errno;
		used += count;
	} while (count && used < size - 1);
	answer[used] = '\0';
	return used ? 0 : -ENODATA;
}

int binder_request(const struct bind_request *request, struct error *error)
{
	const char *address = request->address;
	char answer[sizeof(error->text)] = "";

	if (!*address)
		return 0;
	if (check_is_on_record(request, error) < 0)
		return error->code;

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int result = fd < 0 ? -errno : converse(fd, address, answer, sizeof(answer));

	if (fd >= 0)
		close(fd);
	if (is_bound(address)) {
		log_info("%s is now bound to vfio-pci", address);
		return 0;
	}
	if (result < 0)
		return error_set(error, -ENODEV,
				 "%s: cannot have it bound to vfio-pci: %.200s: %s; start "
				 "nvmfxd-bind.socket, or run `nvmfxd bind %s`",
				 address, socket_path(), strerror(-result), address);
	error_set(error, -EBUSY, "%.*s", (int)strcspn(answer, "\n"), answer);
	return error_drop_prefix(error, "nvmfxd: error");
}

void binder_request_all(const struct state *state, json_object *model)
{
	struct bind_request request;
	struct error ignored;

	model_for_each(name, controller, model_section(model, MODEL_CONTROLLERS)) {
		binder_prepare(&request, state, json_get(controller, "params"), NULL);
		binder_request(&request, &ignored);
	}
}
