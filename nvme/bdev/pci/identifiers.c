/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A namespace's identifiers. They depend only on the drive, so they stay the same in another slot
 * or machine. One that looks bogus is only marked here: hosts may know the drive by it already, so
 * the state decides whether to use the fallback.
 */
#include "nvme/bdev/pci/drive.h"

#include <stdio.h>
#include <string.h>
#include <uuid/uuid.h>

/* Stored identities were derived from this text, so it must not change. */
static void derive_from_serial(uint8_t uuid[16], const struct nvme_id_ctrl *controller,
			       uint32_t nsid, const struct nvme_id_ns *data, const uint8_t own[16])
{
	char text[200], own_text[UUID_STR_LEN] = "";
	uint64_t eui64;

	if (!uuid_is_null(own))
		uuid_unparse_lower(own, own_text);
	memcpy(&eui64, data->eui64, sizeof(eui64));
	snprintf(text, sizeof(text), "nvme\n%04x\n%.*s\n%.*s\n%u\n%016llx%s", controller->vid,
		 (int)sizeof(controller->mn), controller->mn, (int)sizeof(controller->sn),
		 controller->sn, nsid, (unsigned long long)eui64, own_text);
	bdev_derive_uuid(uuid, text);
}

/* Such as 00...01 or ff...ff: it is not zero, and has at most one other value in its bytes. */
static bool is_placeholder(const uint8_t *identifier, size_t size)
{
	uint8_t value = 0;

	for (size_t i = 0; i < size; i++) {
		if (identifier[i] && value && identifier[i] != value)
			return false;
		value |= identifier[i];
	}
	return value != 0;
}

void drive_identify_namespace(struct drive_namespace *namespace,
			      const struct nvme_id_ctrl *controller, const struct nvme_id_ns *data,
			      const uint8_t uuid[16])
{
	const uint8_t *own = uuid_is_null(uuid) ? data->nguid : uuid;
	struct bdev *bdev = &namespace->bdev;

	derive_from_serial(bdev->fallback_uuid, controller, bdev->drive_nsid, data, own);
	uuid_copy(bdev->uuid, uuid_is_null(own) ? bdev->fallback_uuid : own);
	uuid_copy(bdev->nguid, uuid_is_null(data->nguid) ? bdev->uuid : data->nguid);
	memcpy(bdev->eui64, data->eui64, sizeof(bdev->eui64));
	bdev->has_bogus_identifiers =
		!namespace->drive->keeps_identifiers &&
		((namespace->drive->pci.quirks & PCI_QUIRK_BOGUS_IDENTIFIERS) ||
		 is_placeholder(uuid, sizeof(uuid_t)) ||
		 is_placeholder(data->nguid, sizeof(data->nguid)) ||
		 is_placeholder(data->eui64, sizeof(data->eui64)));
	bdev_identify_drive(bdev, controller);
}

void drive_tell_from_siblings(struct bdev *bdev, struct bdev *const *siblings, unsigned count)
{
	static const uint8_t none[sizeof(bdev->eui64)];

	for (unsigned i = 0; i < count; i++) {
		const struct bdev *other = siblings[i];

		/* The state would take these two for the same storage. */
		if (uuid_compare(bdev->uuid, other->uuid) == 0)
			bdev_use_fallback_uuid(bdev);
		else if (uuid_compare(bdev->nguid, other->nguid) == 0 ||
			 (memcmp(bdev->eui64, none, sizeof(none)) != 0 &&
			  memcmp(bdev->eui64, other->eui64, sizeof(none)) == 0))
			bdev->has_bogus_identifiers = true;
	}
}
