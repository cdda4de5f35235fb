/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/cli/report.h"

#include "daemon/cli/progress_meter.h"
#include "daemon/config/listeners.h"
#include "nvme/support/log.h"
#include "nvme/support/parse.h"
#include "nvme/support/table.h"

#include <stdio.h>
#include <string.h>

#define INDENT "  "
#define MAX_CONNECT_LINES 16

int report_fetch(struct report *report, report_call_t *call, void *context, struct error *error)
{
	*report = (struct report){0};
	if (call(context, "nvmfx_get_status", &report->status, error) < 0 ||
	    call(context, "nvmf_get_subsystems", &report->subsystems, error) < 0)
		return error->code;
	return call(context, "bdev_get_bdevs", &report->bdevs, error);
}

void report_release(struct report *report)
{
	json_object_put(report->status);
	json_object_put(report->subsystems);
	json_object_put(report->bdevs);
}

static void print_line(const char *label, const char *text)
{
	char escaped[KIB];

	log_escape(escaped, sizeof(escaped), text);
	printf("%s%s\n", label, escaped);
}

static void print_process(json_object *status)
{
	json_object *cores = json_get(status, "cores");

	printf("nvmfxd %s, pid %s, %s", json_get_text(status, "version"),
	       json_get_text(status, "pid"),
	       json_count(cores) == 1 ? "a worker on core " : "workers on cores ");
	for (size_t i = 0; i < json_count(cores); i++)
		printf("%s%d", i ? "," : "", json_object_get_int(json_at(cores, i)));
	putchar('\n');
}

static void print_shortfall(json_object *interface)
{
	char text[KIB];

	if (!json_get(interface, "reason"))
		return;
	snprintf(text, sizeof(text), "%s: %s: %s", json_get_text(interface, "name"),
		 json_get(interface, "transmit") ? "no zero-copy" : "flows stay on sockets",
		 json_get_text(interface, "reason"));
	print_line("note: ", text);
	if (json_get(interface, "command"))
		print_line(INDENT "$ ", json_get_text(interface, "command"));
}

static void print_role(json_object *interface)
{
	char text[KIB];

	if (!json_get(interface, "master"))
		return;
	snprintf(text, sizeof(text), "%s is an %s port of %s", json_get_text(interface, "name"),
		 json_get_flag(interface, "active") ? "active" : "inactive",
		 json_get_text(interface, "master"));
	print_line(INDENT, text);
}

static void print_path(json_object *interfaces)
{
	static const struct column columns[] = {
		{"INTERFACE", COLUMN_TEXT, .key = "name"},
		{"XDP MODE", COLUMN_TEXT, .key = "xdp_mode"},
		{"TRANSMIT", COLUMN_TEXT, .key = "transmit"},
		{"ZERO-COPY", COLUMN_TEXT, .key = "zero_copy"},
		{"MULTI-BUFFER", COLUMN_TEXT, .key = "multi_buffer"},
		{"RX QUEUES", COLUMN_TEXT, .key = "rx_queues"},
		{"MTU", COLUMN_TEXT, .key = "mtu"},
		{0},
	};

	if (!json_count(interfaces)) {
		puts("path: socket (start with --iface for the fast path)");
		return;
	}

	bool has_xdp = false;

	for (size_t i = 0; i < json_count(interfaces); i++)
		has_xdp = has_xdp || json_get(json_at(interfaces, i), "transmit");
	puts(has_xdp ? "path: xdp" : "path: socket");
	table_write(stdout, INDENT, columns, interfaces);
	for (size_t i = 0; i < json_count(interfaces); i++)
		print_role(json_at(interfaces, i));
	for (size_t i = 0; i < json_count(interfaces); i++)
		print_shortfall(json_at(interfaces, i));
}

static bool is_volume(json_object *bdev)
{
	return json_get(json_get(bdev, "driver_specific"), "lvol");
}

static const char *source_of(json_object *bdev)
{
	json_object *driver = json_get(bdev, "driver_specific");
	json_object *file = json_get(driver, "aio") ?: json_get(driver, "uring");
	json_object *drive = json_at(json_get(driver, "nvme"), 0);

	if (is_volume(bdev))
		return json_object_get_string(json_at(json_get(bdev, "aliases"), 0)) ?: "";
	if (file)
		return json_get_text(file, "filename");
	return drive ? json_get_text(drive, "pci_address") : json_get_text(bdev, "product_name");
}

static json_object *make_namespace_row(json_object *namespace, json_object *bdevs_by_name)
{
	const char *name = json_get_text(namespace, "bdev_name");
	json_object *bdev = json_get(bdevs_by_name, name), *row = json_object_new_object();
	uint64_t bytes = json_get_number(bdev, "block_size") * json_get_number(bdev, "num_blocks");
	char size[SIZE_TEXT_SIZE], backend[KIB];

	snprintf(backend, sizeof(backend), "%s%s%s%s%s", is_volume(bdev) ? "volume:" : "",
		 source_of(bdev), json_get_flag(namespace, "nvmfx_read_only") ? ", read-only" : "",
		 json_get_flag(namespace, "nvmfx_shared") ? ", shared" : "",
		 json_get_flag(namespace, "no_auto_visible") ? ", masked" : "");
	json_set_text(row, "nsid", json_get_text(namespace, "nsid"));
	json_set_text(row, "bdev", name);
	json_set_text(row, "size", bytes ? format_size(bytes, size) : NULL);
	json_set_text(row, "block", json_get_text(bdev, "block_size"));
	json_set_text(row, "backend", backend);
	return row;
}

static void print_namespaces(json_object *namespaces, json_object *bdevs_by_name)
{
	static const struct column columns[] = {
		{"NSID", COLUMN_TEXT, .key = "nsid"},	    {"BDEV", COLUMN_TEXT, .key = "bdev"},
		{"SIZE", COLUMN_TEXT, .key = "size"},	    {"BLOCK", COLUMN_TEXT, .key = "block"},
		{"BACKEND", COLUMN_TEXT, .key = "backend"}, {0},
	};
	json_object *rows = json_object_new_array();

	for (size_t i = 0; i < json_count(namespaces); i++)
		json_append(rows, make_namespace_row(json_at(namespaces, i), bdevs_by_name));
	if (json_count(rows))
		table_write(stdout, INDENT, columns, rows);
	else
		puts(INDENT "no namespaces");
	json_object_put(rows);
}

static bool has_address(json_object *addresses, json_object *address)
{
	for (size_t i = 0; i < json_count(addresses); i++)
		if (json_object_equal(json_at(addresses, i), address))
			return true;
	return false;
}

static const char *describe_tls(json_object *subsystem, json_object *address)
{
	if (has_address(json_get(subsystem, "nvmfx_tls_required"), address))
		return ", TLS required";
	return has_address(json_get(subsystem, "nvmfx_tls_optional"), address) ? ", TLS optional"
									       : "";
}

static void print_listeners(json_object *subsystem)
{
	json_object *addresses = json_get(subsystem, "listen_addresses");

	for (size_t i = 0; i < json_count(addresses); i++) {
		json_object *address = json_at(addresses, i);
		const char *host = json_get_text(address, "traddr");
		bool is_rdma = strcmp(json_get_text(address, "trtype"), "RDMA") == 0;

		printf(strchr(host, ':') ? INDENT "listens on %s[%s]:%s%s\n"
					 : INDENT "listens on %s%s:%s%s\n",
		       is_rdma ? "rdma://" : "", host, json_get_text(address, "trsvcid"),
		       describe_tls(subsystem, address));
	}
	if (!json_count(addresses))
		puts(INDENT "listens nowhere");
}

static void print_host(json_object *host)
{
	const char *label =
		json_get(host, "dhchap_key") ? INDENT "allows, with a key, " : INDENT "allows ";

	if (json_get(host, "psk"))
		label = json_get(host, "dhchap_key") ? INDENT
				"allows, with a TLS key and a DH-HMAC-CHAP key, "
						     : INDENT "allows, with a TLS key, ";
	print_line(label, json_get_text(host, "nqn"));
}

static void print_lack_of_tls_keys(json_object *subsystem)
{
	json_object *hosts = json_get(subsystem, "hosts");

	for (size_t i = 0; i < json_count(hosts); i++)
		if (json_get(json_at(hosts, i), "psk"))
			return;
	if (json_get(subsystem, "nvmfx_tls_required"))
		puts(INDENT
		     "no host has a TLS key yet; give one with --tls-key, to `nvmfxd start` or "
		     "`nvmfxd host`");
}

static void print_hosts(json_object *subsystem)
{
	json_object *hosts = json_get(subsystem, "hosts");
	const char *first_address =
		json_object_get_string(json_get(subsystem, "nvmfx_first_address"));

	if (json_get_flag(subsystem, "allow_any_host")) {
		puts(INDENT "allows any host");
		for (size_t i = 0; i < json_count(hosts); i++)
			if (json_get(json_at(hosts, i), "psk"))
				print_host(json_at(hosts, i));
		return;
	}
	if (first_address)
		print_line(*first_address ? INDENT "belongs to "
					  : INDENT "belongs to the first address that connects",
			   first_address);
	for (size_t i = 0; i < json_count(hosts); i++)
		print_host(json_at(hosts, i));
	if (!json_count(hosts) && !first_address)
		puts(INDENT "allows no host");
}

void report_print_subsystems(const struct report *report)
{
	json_object *bdevs_by_name = json_object_new_object();
	bool any = false;

	for (size_t i = 0; i < json_count(report->bdevs); i++) {
		json_object *bdev = json_at(report->bdevs, i);

		json_set(bdevs_by_name, json_get_text(bdev, "name"), json_object_get(bdev));
	}
	for (size_t i = 0; i < json_count(report->subsystems); i++) {
		json_object *subsystem = json_at(report->subsystems, i);

		if (strcmp(json_get_text(subsystem, "subtype"), "NVMe") != 0)
			continue;
		print_line("subsystem: ", json_get_text(subsystem, "nqn"));
		print_listeners(subsystem);
		print_hosts(subsystem);
		print_lack_of_tls_keys(subsystem);
		print_namespaces(json_get(subsystem, "namespaces"), bdevs_by_name);
		any = true;
	}
	if (!any)
		puts("subsystems: none");
	json_object_put(bdevs_by_name);
}

void report_print_stores(json_object *stores, const char *indent)
{
	static const struct column columns[] = {
		{"STORE", COLUMN_TEXT, .key = "name"},
		{"SIZE", COLUMN_SIZE, .key = "size"},
		{"USED", COLUMN_SIZE, .key = "used"},
		{"FREE", COLUMN_SIZE, .key = "free"},
		{"PROVISIONED", COLUMN_SIZE, .key = "provisioned"},
		{"VOLUMES", COLUMN_NUMBER, .key = "volumes"},
		{"STATE", COLUMN_TEXT, .key = "state"},
		{"BACKEND", COLUMN_TEXT, .key = "backend"},
		{0},
	};
	char text[2 * KIB];

	table_write(stdout, indent, columns, stores);
	for (size_t i = 0; i < json_count(stores); i++) {
		json_object *store = json_at(stores, i);

		snprintf(text, sizeof(text), "the store on bdev %s is not open: %s",
			 json_get_text(store, "bdev"), json_get_text(store, "cause"));
		if (json_get(store, "cause"))
			print_line("note: ", text);
	}
}

/* One that is being copied shows with the other long work. */
static void print_subsystem_moves(json_object *moves)
{
	static const struct {
		const char *phase, *label, *meaning;
	} lines[] = {
		{"preparing",
		 "moving: ", "has yet to be copied; run `nvmfxd subsystem move` again"},
		{"cancelled", "cancelled: ",
		 "may still have a part at the destination; run `nvmfxd subsystem move --cancel`"},
		{"given_up",
		 "given up: ", "may be served nowhere, until `nvmfxd subsystem move` is run again"},
		{"moved", "moved: ", "is another daemon's now, and is not served here"},
		{"arriving", "arriving: ", "is inaccessible here until its move switches"},
		{"accepted", "arrived: ",
		 "is served here; run `nvmfxd subsystem move` again to remove its link"},
		{"unknown", "moving: ", "is inaccessible, as a later nvmfxd began its move"},
	};
	char text[KIB];

	for (size_t i = 0; i < json_count(moves); i++) {
		for (size_t k = 0; k < ARRAY_SIZE(lines); k++) {
			if (strcmp(json_get_text(json_at(moves, i), "phase"), lines[k].phase) != 0)
				continue;
			snprintf(text, sizeof(text), "%s %s",
				 json_get_text(json_at(moves, i), "nqn"), lines[k].meaning);
			print_line(lines[k].label, text);
		}
	}
}

static void print_state(json_object *status)
{
	json_object *pending = json_get(status, "pending"),
		    *failed = json_get(status, "failed_bdevs");
	char label[2 * KIB], name[KIB];

	if (json_object_object_get_ex(status, "state_directory", NULL))
		print_line("state: ",
			   json_object_get_string(json_get(status, "state_directory"))
				   ?: "not kept, as no directory can be written; see --state-dir");
	if (json_get_flag(status, "drained"))
		puts("drained: hosts are told not to use this daemon, until `nvmfxd drain --undo`");
	print_subsystem_moves(json_get(status, "subsystem_moves"));
	if (json_get(status, "state_error"))
		print_line("not stored yet: ", json_get_text(status, "state_error"));
	for (size_t i = 0; i < json_count(pending); i++) {
		log_escape(name, sizeof(name), json_get_text(json_at(pending, i), "name"));
		snprintf(label, sizeof(label),
			 "pending: %.20s %s: ", json_get_text(json_at(pending, i), "kind"), name);
		print_line(label, json_get_text(json_at(pending, i), "cause"));
	}
	for (size_t i = 0; i < json_count(failed); i++)
		print_line("failed (the log says why): bdev ",
			   json_object_get_string(json_at(failed, i)));
}

static void print_progress(json_object *list)
{
	char text[KIB], amount[PROGRESS_TEXT_SIZE];

	for (size_t i = 0; i < json_count(list); i++) {
		json_object *each = json_at(list, i);

		snprintf(text, sizeof(text), "%s of %s: %s, %s", json_get_text(each, "kind"),
			 json_get_text(each, "name"), json_get_text(each, "state"),
			 progress_format(json_get_number(each, "done"),
					 json_get_number(each, "total"), amount));
		print_line("in progress: ", text);
	}
}

static void print_discovery(json_object *status)
{
	json_object *announcements = json_get(status, "mdns");
	char text[KIB];

	if (json_get(status, "discovery_port"))
		print_line("discovery: port ", json_get_text(status, "discovery_port"));
	for (size_t i = 0; i < json_count(announcements); i++) {
		json_object *each = json_at(announcements, i);
		bool is_announced = json_get_flag(each, "announced");

		snprintf(text, sizeof(text), "%s is %sannounced on %s%s%s",
			 json_get_text(each, "address"), is_announced ? "" : "not ",
			 json_get_text(each, "interface"), is_announced ? "" : ": ",
			 json_get_text(each, "reason"));
		print_line("mDNS: ", text);
	}
}

void report_print_configuration(const struct report *report)
{
	print_process(report->status);
	print_path(json_get(report->status, "interfaces"));
	report_print_subsystems(report);
	if (json_count(json_get(report->status, "stores")))
		puts("volume stores:");
	report_print_stores(json_get(report->status, "stores"), INDENT);
	if (json_count(json_get(report->status, "mirrors")))
		puts("mirrors:");
	report_print_mirrors(json_get(report->status, "mirrors"), INDENT);
	print_progress(json_get(report->status, "progress"));
	print_discovery(report->status);
	print_state(report->status);
}

void report_print_config_file(const struct config *config)
{
	char path[KIB];

	log_escape(path, sizeof(path), config->path);
	printf("configuration: %s, in %s's format\n", path, config->format);
}

void report_print_notes(const struct config *config)
{
	for (size_t i = 0; i < json_count(config->notes); i++)
		print_line("note: ", json_object_get_string(json_at(config->notes, i)));
}

void report_print_flows(const struct report *report)
{
	static const struct column columns[] = {
		{"ID", COLUMN_TEXT, .key = "id"},
		{"PEER", COLUMN_TEXT, .key = "peer"},
		{"SUBSYSTEM", COLUMN_TEXT, .key = "subsystem_nqn"},
		{"CNTLID", COLUMN_TEXT, .key = "cntlid"},
		{"QID", COLUMN_TEXT, .key = "qid"},
		{"CORE", COLUMN_TEXT, .key = "core"},
		{"COMMANDS", COLUMN_TEXT, .key = "commands"},
		{"PATH", COLUMN_TEXT, .key = "path"},
		{"WHY NOT XDP", COLUMN_TEXT, .key = "reason"},
		{0},
	};
	json_object *flows = json_get(report->status, "flows");

	if (!json_count(flows)) {
		puts("flows: none");
		return;
	}
	printf("flows: %zu\n", json_count(flows));
	table_write(stdout, INDENT, columns, flows);
}

/* Returns whether any of them is for TLS. */
static bool add_host_commands(struct server *server, const struct target_subsystem *subsystem,
			      json_object *lines)
{
	struct host_commands commands = {
		.lines = lines,
		.nqn = subsystem->nqn,
		.has_plain_hosts = subsystem->allow_any_host || subsystem->admits_first_address,
	};

	list_for_each(struct target_allowed_host, host, &subsystem->allowed_hosts, in_subsystem) {
		commands.has_tls_hosts |= host->tls_key != NULL;
		commands.has_plain_hosts |= host->tls_key == NULL;
	}
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem)
		if (!server_find_pending_address(server, &listener->address))
			host_commands_add(&commands, listener->address, listener->tls);
	return commands.has_tls_line;
}

void report_print_how_to_connect(struct server *server)
{
	struct list *subsystems = target_subsystems(server_target(server));
	json_object *lines = json_object_new_array();
	bool has_tls = false;

	list_for_each(struct target_subsystem, subsystem, subsystems, in_target)
		if (!subsystem->is_discovery)
			has_tls |= add_host_commands(server, subsystem, lines);
	if (json_count(lines))
		puts("connect with:");
	for (size_t i = 0; i < MIN(json_count(lines), MAX_CONNECT_LINES); i++)
		printf(INDENT "%s\n", json_object_get_string(json_at(lines, i)));
	if (json_count(lines) > MAX_CONNECT_LINES)
		printf(INDENT "and %zu more, which `nvme discover` lists\n",
		       json_count(lines) - MAX_CONNECT_LINES);
	if (has_tls)
		puts(HOST_TLS_NOTE);
	json_object_put(lines);
}
