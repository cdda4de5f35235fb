# SPDX-License-Identifier: BSD-3-Clause
# Installing and packaging. docs/guides/installing.md describes them.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/nvmfxd
DATADIR ?= $(PREFIX)/share/nvmfxd
UNITDIR ?= $(PREFIX)/lib/systemd/system
COMPLETIONDIR ?= $(PREFIX)/share/bash-completion/completions
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX:/=)),,$(PREFIX))/etc

MANUALS := nvmfxd.8 steerctl.8 nvmfxperf.1
INSTALLED_PROGRAMS := $(basename $(MANUALS))
UNITS := nvmfxd.service nvmfxd-bind.socket nvmfxd-bind@.service
# The template unit is the service, with these changes.
INSTANCE_UNIT = $(DESTDIR)$(UNITDIR)/nvmfxd@.service
INSTANCE_CHANGES = $(INSTANCE_UNIT).d/instance.conf
DOCUMENTS := $(patsubst docs/%,%,$(wildcard docs/*.md docs/*/*.md docs/*/plots/*.svg))
MONITORING_FILES := $(wildcard packaging/monitoring/*)
DEFAULTS_FILE = $(DESTDIR)$(SYSCONFDIR)/default/nvmfxd
CONFIG_FOLDER = $(DESTDIR)$(SYSCONFDIR)/nvmfxd
DEB_TREE := $(BUILD)/deb/nvmfxd

.PHONY: install uninstall deb test-install

# $(call install-template,FROM,TO) fills in the folders.
install-template = sed -e 's|@BINDIR@|$(BINDIR)|g' -e 's|@SYSCONFDIR@|$(SYSCONFDIR)|g' \
	-e 's|@DOCDIR@|$(DOCDIR)|g' -e 's|@DATADIR@|$(DATADIR)|g' $(1) |\
	 install -D -m 644 /dev/stdin "$(2)"
manual-path = $(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(1)))/$(1)

all: $(addprefix $(BUILD)/man/,$(MANUALS))

$(BUILD)/man/%: packaging/%.in $(BUILD)/bin/$$(basename $$*) scripts/make-manual
	@mkdir -p $(@D)
	@echo "  MAN  $@"
	@scripts/make-manual $(word 2,$^) $< >$@

install: all
	@install -D -t "$(DESTDIR)$(BINDIR)" $(addprefix $(BUILD)/bin/,$(INSTALLED_PROGRAMS))
	@$(foreach document,$(DOCUMENTS),\
		install -D -m 644 docs/$(document) "$(DESTDIR)$(DOCDIR)/$(document)" &&) true
	@$(foreach manual,$(MANUALS),\
		$(call install-template,$(BUILD)/man/$(manual),$(call manual-path,$(manual))) &&) true
	@$(foreach unit,$(UNITS),\
		$(call install-template,packaging/$(unit).in,$(DESTDIR)$(UNITDIR)/$(unit)) &&) true
	@$(call install-template,packaging/nvmfxd.service.in,$(INSTANCE_UNIT))
	@$(call install-template,packaging/instance.conf.in,$(INSTANCE_CHANGES))
	@install -D -m 644 -t "$(DESTDIR)$(DATADIR)" CHANGELOG.md $(MONITORING_FILES)
	@test $(SYSCONFDIR) != /etc || test -d "$(CONFIG_FOLDER)" || install -d "$(CONFIG_FOLDER)"
	@install -D -m 644 packaging/completion.bash "$(DESTDIR)$(COMPLETIONDIR)/nvmfxd"
	@$(foreach program,$(filter-out nvmfxd,$(INSTALLED_PROGRAMS)),\
		ln -sf nvmfxd "$(DESTDIR)$(COMPLETIONDIR)/$(program)" &&) true
	@test -e "$(DEFAULTS_FILE)" || install -D -m 644 packaging/nvmfxd.default "$(DEFAULTS_FILE)"
	@echo "Installed in $(DESTDIR)$(PREFIX). The service's options are in $(DEFAULTS_FILE)."

uninstall:
	@rm -f $(foreach program,$(INSTALLED_PROGRAMS),\
		"$(DESTDIR)$(BINDIR)/$(program)" "$(DESTDIR)$(COMPLETIONDIR)/$(program)") \
		$(foreach manual,$(MANUALS),"$(call manual-path,$(manual))") \
		$(foreach document,$(DOCUMENTS),"$(DESTDIR)$(DOCDIR)/$(document)") \
		$(foreach unit,$(UNITS),"$(DESTDIR)$(UNITDIR)/$(unit)") \
		"$(INSTANCE_UNIT)" "$(INSTANCE_CHANGES)" "$(DESTDIR)$(DATADIR)/CHANGELOG.md" \
		$(foreach file,$(notdir $(MONITORING_FILES)),"$(DESTDIR)$(DATADIR)/$(file)")
	@for folder in "$(DESTDIR)$(DATADIR)" "$(INSTANCE_UNIT).d" "$(CONFIG_FOLDER)"; do \
		! test -d "$$folder" || rmdir --ignore-fail-on-non-empty "$$folder"; done
	@! test -d "$(DESTDIR)$(DOCDIR)" || find "$(DESTDIR)$(DOCDIR)" -type d -empty -delete
	@if cmp -s packaging/nvmfxd.default "$(DEFAULTS_FILE)"; then rm "$(DEFAULTS_FILE)"; \
	elif test -e "$(DEFAULTS_FILE)"; then echo "Keeping $(DEFAULTS_FILE), which was edited."; fi

# In a copy, since debhelper writes into the tree and beside it, and apart from this make's flags.
deb:
	@scripts/install-deps deb
	@rm -rf $(dir $(DEB_TREE)) && mkdir -p $(DEB_TREE)
	@cp -R Makefile LICENSE CHANGELOG.md bpf daemon debian docs include mk nvme packaging scripts \
		tools $(DEB_TREE)
	@cd $(DEB_TREE) && env -u MAKEFLAGS -u MFLAGS -u MAKELEVEL -u BUILD -u SANITIZE -u WERROR \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean --jobs-try=$(JOBS)
	@mv $(dir $(DEB_TREE))*.deb $(BUILD)
	@echo "Install it with: sudo apt-get install $(abspath $(BUILD))/nvmfxd_*.deb"

test-install: test-packages
	$(PYTEST) tests/install $(PYTEST_FLAGS)
