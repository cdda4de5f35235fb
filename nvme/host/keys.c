/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/host/keys.h"

#include "nvme/support/undumped.h"

#include <errno.h>
#include <string.h>

struct nvmfx_keys *nvmfx_keys_read(const struct nvmfx_key_files *files, struct error *error)
{
	if (files->dhchap_ctrlr_key && !files->dhchap_key) {
		error_set(error, -EINVAL,
			  "a controller proves its key only to a host that has one; give the "
			  "host's DH-HMAC-CHAP key too");
		return NULL;
	}

	struct nvmfx_keys *keys = undumped_zalloc(sizeof(*keys));

	if (!keys) {
		error_set(error, -ENOMEM, "no memory for keys");
		return NULL;
	}
	if ((!files->psk || !tls_key_read(&keys->tls, files->psk, error)) &&
	    (!files->dhchap_key || !dhchap_key_read(&keys->host, files->dhchap_key, error)) &&
	    (!files->dhchap_ctrlr_key ||
	     !dhchap_key_read(&keys->controller, files->dhchap_ctrlr_key, error)))
		return keys;
	nvmfx_keys_free(keys);
	return NULL;
}

void nvmfx_keys_free(struct nvmfx_keys *keys)
{
	if (keys)
		explicit_bzero(keys, sizeof(*keys));
	undumped_free(keys);
}

int host_keys_check(const struct nvmfx_keys *keys, const struct nvmfx_address *address,
		    struct error *error)
{
	if (!keys || (!keys->tls.size && !keys->host.size))
		return 0;
	if (keys->tls.size && address->trtype != NVMF_TRTYPE_TCP)
		return error_set(error, -EINVAL,
				 "TLS is only for TCP; use trtype:TCP, or leave its key out");
	if (!address->hostnqn[0])
		return error_set(error, -EINVAL,
				 "a key belongs to one host; name that with hostnqn");
	return 0;
}
