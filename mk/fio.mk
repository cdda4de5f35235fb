# SPDX-License-Identifier: BSD-3-Clause
# The fio engine, which needs fio's source and so is no part of `make`.
# docs/reference/fio.md describes it.

FIO_ENGINE := $(BUILD)/lib/fio-nvmfx.so
FIO_OBJECTS := $(call objects,$(call sources,tools/fio))
FIO_STAMP := $(BUILD)/generated/fio-source

# Without FIO_SRC, the tests and the linter use Debian's source of the installed fio.
FIO_TREE := $(or $(FIO_SRC),build/fio-source)
# fio's headers count as the system's, and come last because some are named like the C library's.
FIO_FLAGS := -idirafter $(FIO_TREE) -include $(FIO_TREE)/config-host.h

.PHONY: fio-engine fio-source test-fio run-fio

ifeq ($(FIO_SRC),)
fio-engine:
	@echo "make fio-engine needs fio's source; add FIO_SRC=DIR. To get Debian's, run:" \
		"scripts/get-fio-source $(FIO_TREE)" >&2; exit 1

fio-source:
	@scripts/get-fio-source $(FIO_TREE)
else
fio-engine: $(FIO_ENGINE)

fio-source:
	@test -f $(FIO_SRC)/fio.h || { \
		echo "FIO_SRC: $(FIO_SRC) has no fio.h; name the top of fio's source" >&2; exit 1; }
	@test -f $(FIO_SRC)/config-host.h || { \
		echo "FIO_SRC: $(FIO_SRC) has no config-host.h; run ./configure there" >&2; exit 1; }
endif

# Changes only when the tree does, so that another FIO_SRC rebuilds the engine.
$(FIO_STAMP): fio-source
	@mkdir -p $(@D)
	@test "$$(cat $@ 2>/dev/null)" = "$(abspath $(FIO_TREE))" || echo "$(abspath $(FIO_TREE))" >$@

$(FIO_OBJECTS): $(FIO_STAMP)
$(FIO_OBJECTS): CODEGEN += -fPIC $(FIO_FLAGS)
$(FIO_OBJECTS): LTO :=

# The initiator is linked in, so the engine is one file. mk/library.mk compiles it.
FIO_INITIATOR = $(patsubst %.c,$(BUILD)/obj/shared/%.o,$(SHARED_SOURCES) nvme/signature.c \
	$(call sources,nvme/document) nvme/support/rpc_ignored.c nvme/support/rpc_params.c)

# It is never unloaded, since fio keeps the names that it registers.
$(FIO_ENGINE): $(FIO_OBJECTS) $$(FIO_INITIATOR) tools/fio/exports.map
	@mkdir -p $(@D)
	@echo "  LD   $@"
	@$(CC) $(CODEGEN) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o,$^) $(LIBRARIES) \
		-Wl,--version-script,$(filter %.map,$^),--gc-sections,-z,nodelete

tidy/tools/fio/%.c: tools/fio/%.c fio-source
	$(call tidy,$(LANGUAGE) $(FIO_FLAGS))

test-fio: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-fio
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) run-fio

guest-programs: $(FIO_ENGINE)

run-fio: $(BUILD)/bin/nvmfxd $(FIO_ENGINE)
	$(call run_pytest,tests/fio)
