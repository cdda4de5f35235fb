/* SPDX-License-Identifier: BSD-3-Clause */
/* nvmetcli's hosts, whose DH-HMAC-CHAP keys are in the file itself. */
#include "daemon/config/keys.h"
#include "daemon/config/nvmetcli.h"
#include "nvme/auth/crypto.h"
#include "nvme/support/atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <uuid/uuid.h>

struct saved_host {
	const char *nqn;
	const char *keys[KEY_ROLE_COUNT];
	const char *hash, *group; /* as nvmf_subsystem_add_host names them */
};

/* Not RPC_TEXT, since Linux keeps the end of the line on which it was given a key. */
static int decode_key(const struct rpc_param *param, json_object *value, void *field,
		      struct error *error)
{
	const char **kept = field;
	/* A key that has been moved to the keyring is wiped, and so reads as empty. */
	const char *text =
		json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;

	(void)param;
	if (!text)
		return error_set(error, -EINVAL, "must be a string");
	if (!text[strspn(text, " \t\r\n")])
		return 0;
	if (*kept)
		return error_set(error, -EINVAL, "the host has this key twice; keep one");
	*kept = text;
	return 0;
}

/* Linux calls a hash hmac(sha256), and says "none" where there is no choice. */
static int choose_algorithm(json_object *value, const char *const *names, size_t count,
			    const char **chosen)
{
	char word[32] = "", wrapped[sizeof(word)], rest;
	const char *text = rpc_plain_string(value);

	if (!text || sscanf(text, "%31s %c", word, &rest) > 1)
		return -EINVAL;
	if (!word[0] || strcasecmp(word, "none") == 0)
		return 0;
	for (size_t i = 0; i < count; i++) {
		if (!names[i])
			continue;
		snprintf(wrapped, sizeof(wrapped), "hmac(%s)", names[i]);
		if (strcasecmp(word, names[i]) != 0 && strcasecmp(word, wrapped) != 0)
			continue;
		if (*chosen && *chosen != names[i])
			return -EEXIST;
		*chosen = names[i];
		return 0;
	}
	return -EINVAL;
}

static int explain_choice(int code, const char *choices, struct error *error)
{
	if (code == -EEXIST)
		return error_set(error, -EINVAL, "the host has another one too; keep one");
	return code ? error_set(error, -EINVAL, "must be %s", choices) : 0;
}

static int decode_hash(const struct rpc_param *param, json_object *value, void *field,
		       struct error *error)
{
	(void)param;
	return explain_choice(choose_algorithm(value, dhchap_hash_names, DHCHAP_HASH_COUNT, field),
			      "hmac(sha256), hmac(sha384) or hmac(sha512)", error);
}

static int decode_group(const struct rpc_param *param, json_object *value, void *field,
			struct error *error)
{
	(void)param;
	return explain_choice(
		choose_algorithm(value, dhchap_group_names, DHCHAP_GROUP_COUNT, field),
		"\"null\", ffdhe2048, ffdhe3072, ffdhe4096, ffdhe6144 or ffdhe8192", error);
}

#define INLINE_KEY(role) RPC_FIELD(decode_key, struct saved_host, keys[role])

static const struct rpc_param dhchap_members[] = {
	{"key", INLINE_KEY(HOST_KEY)},
	{"ctrl_key", INLINE_KEY(CONTROLLER_KEY)},
	{"hash", RPC_FIELD(decode_hash, struct saved_host, hash)},
	{"dhgroup", RPC_FIELD(decode_group, struct saved_host, group)},
	{0},
};

static const struct rpc_param host_members[] = {
	{"nqn", RPC_TEXT(struct saved_host, nqn), .required = true},
	{"dhchap", RPC_OBJECT(dhchap_members)},
	{"dhchap_key", INLINE_KEY(HOST_KEY)},
	{"dhchap_ctrl_key", INLINE_KEY(CONTROLLER_KEY)},
	{"dhchap_hash", RPC_FIELD(decode_hash, struct saved_host, hash)},
	{"dhchap_dhgroup", RPC_FIELD(decode_group, struct saved_host, group)},
	{0},
};

static void name_inline_key(char name[KEY_NAME_SIZE], enum key_role role, const char *host_nqn)
{
	snprintf(name, KEY_NAME_SIZE, "%s of %s", key_roles[role].name_prefix, host_nqn);
}

/*
 * atomic_file_write() keeps the mode of the file that it replaces, so a private one is made first.
 */
static int write_key_file(const char *folder, const char *name, const char *text,
			  const struct dhchap_key *key, char path[PATH_MAX], struct error *error)
{
	static const uuid_t no_namespace;
	char file_name[UUID_STR_LEN];
	struct dhchap_key present;
	uuid_t hash;

	uuid_generate_sha1(hash, no_namespace, name, strlen(name));
	uuid_unparse_lower(hash, file_name);
	snprintf(path, PATH_MAX, "%s/key-%s", folder, file_name);

	bool is_there =
		dhchap_key_read(&present, path, error) == 0 && dhchap_key_equals(&present, key);

	explicit_bzero(&present, sizeof(present));
	if (is_there)
		return 0;
	unlink(path);

	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || close(fd) < 0)
		return error_set(error, -errno, "%s: cannot create it: %m", path);
	return atomic_file_write(path, text, strlen(text), error);
}

static int take_inline_key(struct config *config, const struct saved_host *host, enum key_role role,
			   struct error *error)
{
	char *text = (char *)host->keys[role], name[KEY_NAME_SIZE], path[PATH_MAX];
	struct secret key = {0};

	if (!text)
		return 0;
	name_inline_key(name, role, host->nqn);

	int result = dhchap_key_parse(&key.dhchap, text, strlen(text), error);

	if (result == 0 && config->key_folder)
		result = write_key_file(config->key_folder, name, text, &key.dhchap, path, error);
	if (result == 0)
		result = keyring_add(&config->keys, name, config->key_folder ? path : NULL, &key,
				     error);
	explicit_bzero(&key, sizeof(key));
	explicit_bzero(text, strlen(text));
	return result < 0 ? error_prefix(error, "DH-HMAC-CHAP %s", name) : 0;
}

int nvmetcli_read_host(struct config *config, json_object *object, struct error *error)
{
	struct saved_host host = {0};

	if (config_decode(config, object, host_members, &host, error) < 0)
		return error->code;
	if (host.keys[CONTROLLER_KEY] && !host.keys[HOST_KEY])
		return config_fail(config, object, error,
				   "there is a DH-HMAC-CHAP key for the controller and none for "
				   "the host; add that, or remove this one");
	if (!host.keys[HOST_KEY])
		return 0;
	if (key_file_check(config->path, error) < 0) {
		error_prefix(error, "the file holds a DH-HMAC-CHAP key");
		return config_blame(config, object, error);
	}
	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++)
		if (take_inline_key(config, &host, role, error) < 0)
			return config_blame(config, object, error);
	return 0;
}

static json_object *find_host(const struct config *config, const char *nqn)
{
	json_object *hosts = json_get(config->root, "hosts");

	for (size_t i = 0; i < json_count(hosts); i++)
		if (strcmp(json_get_text(json_at(hosts, i), "nqn"), nqn) == 0)
			return json_at(hosts, i);
	return NULL;
}

int nvmetcli_name_host_keys(const struct config *config, json_object *params, struct error *error)
{
	const char *host = json_get_text(params, "host");
	json_object *object = find_host(config, host);
	struct saved_host saved = {0};

	if (!list_is_empty(&config->keys.keys) && !object)
		return error_set(error, -EINVAL,
				 "\"%.250s\" is not among \"hosts\", so it would be let in without "
				 "a key; spell it as there, or add it there",
				 host);
	for (enum key_role role = 0; role < KEY_ROLE_COUNT; role++) {
		char name[KEY_NAME_SIZE];
		struct error missing;

		name_inline_key(name, role, host);
		if (keyring_find(&config->keys, name, &missing))
			json_set_text(params, key_roles[role].parameter, name);
	}
	if (object && rpc_params_decode(host_members, object, &saved, error) < 0)
		return error->code;
	if (saved.hash)
		json_set_text(params, "nvmfx_dhchap_digest", saved.hash);
	if (saved.group)
		json_set_text(params, "nvmfx_dhchap_dhgroup", saved.group);
	return 0;
}
