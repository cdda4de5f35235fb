/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/fio/names.h"

#include "tools/fio/spdk_config.h"

/* These bring fio.h, which must follow our own headers. */
#include "tools/fio/options.h"

#include <smalloc.h>

static const char *config_path(const struct thread_data *td)
{
	const struct engine_options *options = td->eo;

	return options->spdk_json_conf ?: options->spdk_conf;
}

static struct disk_name default_name(const struct thread_data *td)
{
	const struct engine_options *options = td->eo;

	return (struct disk_name){
		.options = engine_options_for_host(options),
		.key_files = {options->psk_path, options->dhchap_key, options->dhchap_ctrlr_key},
		.controller = "",
	};
}

static int add_hostnqn(const struct thread_data *td, struct disk_name *name, struct error *error)
{
	const struct engine_options *options = td->eo;

	if (!options->hostnqn || name->path.address.hostnqn[0])
		return 0;
	return host_path_set(&name->path, "hostnqn", options->hostnqn, error);
}

static int parse_address(const struct thread_data *td, const char *filename, struct host_path *path,
			 struct error *error)
{
	if (host_path_parse(path, filename, error) == 0) {
		if (path->address.traddr[0])
			return 0;
		error_set(error, -EINVAL, "traddr is missing; add one like traddr=0000.01.00.0");
	}

	const struct error cause = *error;

	return error_set(error, cause.code,
			 "\"%s\": %s. A filename reads trtype=TCP traddr=ADDRESS ns=1, or Nvme0n1 "
			 "with spdk_json_conf%s",
			 filename, cause.text,
			 td->files_index > 1 ? "; fio splits it at colons, so write those of an "
					       "NQN or an IPv6 address as \\:"
					     : "");
}

int name_resolve(const struct thread_data *td, const char *filename, struct disk_name *name,
		 struct error *error)
{
	const struct spdk_config *config = NULL;

	*name = default_name(td);
	if (config_path(td) && !(config = spdk_config_get(config_path(td), error)))
		return error->code;
	if (config && !strcasestr(filename, "trtype")
		    ? spdk_config_find(config, filename, name, error)
		    : parse_address(td, filename, &name->path, error))
		return error->code;
	return add_hostnqn(td, name, error);
}

static bool is_wildcard(const struct thread_data *td)
{
	return td->files_index == 1 && strcmp(td->files[0]->file_name, "*") == 0;
}

/* The first takes the place of the *. */
static int add_namespace(struct thread_data *td, const char *controller, uint32_t nsid,
			 struct error *error)
{
	char filename[NAME_MAX];

	if (snprintf(filename, sizeof(filename), "%sn%u", controller, nsid) >=
	    (int)sizeof(filename))
		return error_set(error, -EINVAL, "%.40s...: the name is too long", controller);
	if (!is_wildcard(td)) {
		add_file(td, filename, 0, 1);
		return 0;
	}

	char *copy = smalloc_strdup(filename);

	if (!copy)
		return error_set(error, -ENOMEM, "no memory for a filename; raise --alloc-size");
	sfree(td->files[0]->file_name);
	td->files[0]->file_name = copy;
	return 0;
}

static int add_namespaces(struct thread_data *td, struct engine_session *session,
			  const struct disk_name *name, struct error *error)
{
	const struct connection *connection = session_connect(session, name, error);
	uint32_t nsid = 0;

	while (connection && !session_next_namespace(session, connection, &nsid, error)) {
		if (!nsid)
			return 0;
		if (add_namespace(td, name->controller, nsid, error))
			break;
	}
	return error_prefix(error, "%s", name->controller);
}

static int expand_wildcard(struct thread_data *td, struct engine_session *session,
			   struct error *error)
{
	const struct spdk_config *config = spdk_config_get(config_path(td), error);

	if (!config)
		return error->code;
	for (size_t position = 0;;) {
		struct disk_name name = default_name(td);
		int found = spdk_config_next(config, &position, &name, error);

		if (!found)
			break;
		if (found < 0 || add_hostnqn(td, &name, error) ||
		    add_namespaces(td, session, &name, error))
			return error->code;
	}
	if (is_wildcard(td))
		return error_set(error, -ENOENT, "*: %s attaches no namespace; add one",
				 config_path(td));
	return 0;
}

/* The first part of a name that fio has split may be valid. */
int names_prepare(struct thread_data *td, struct engine_session *session, struct error *error)
{
	struct disk_name name;

	if (!td->files_index)
		return error_set(error, -EINVAL, "the job has no file; give it a filename");
	if (config_path(td) && is_wildcard(td))
		return expand_wildcard(td, session, error);
	for (unsigned i = 0; i < td->files_index; i++) {
		if (name_resolve(td, td->files[i]->file_name, &name, error))
			return error->code;
	}
	return 0;
}
