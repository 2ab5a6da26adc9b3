# Formatters and linters, for all code: the product, the specs, the examples and the scripts.

LINT_FOLDERS := $(wildcard csrc lua spec examples scripts bench deploy fuzz)
LINT_C := $(sort $(shell find $(LINT_FOLDERS) -name '*.[ch]'))
LINT_LUA := $(wildcard *.lua) $(sort $(shell find $(LINT_FOLDERS) -name '*.lua'))
TIDY_STAMPS := $(patsubst %.c,$(BUILD)/lint/%.tidy,$(filter %.c,$(LINT_C)))

.PHONY: lint format lint-clang-format lint-clang-tidy lint-stylua lint-luacheck lint-types

lint: ## Check all code with clang-format, clang-tidy, StyLua, luacheck and lua-language-server
	@scripts/install-packages build lint
	+@$(SUBMAKE) --keep-going --output-sync lint-stylua lint-types lint-luacheck lint-clang-format lint-clang-tidy docs-check
	@echo "Lint found nothing."

format: ## Format all C and Lua in place
	@scripts/install-packages lint
	@clang-format -i $(LINT_C)
	@scripts/lint-tool stylua $(LINT_LUA)

lint-clang-format:
	@clang-format --dry-run --Werror $(LINT_C)

lint-stylua:
	@scripts/lint-tool stylua --check $(LINT_LUA)

lint-luacheck:
	@luacheck --quiet --no-color $(LINT_LUA) $(wildcard *.rockspec)

# Its progress bar is noise unless it finds something.
lint-types:
	@mkdir -p $(BUILD)/lint
	@scripts/lint-tool lua-language-server --check=lua --checklevel=Warning --configpath=$(CURDIR)/.luarc.json \
		--logpath=$(abspath $(BUILD))/lint/log --metapath=$(abspath $(BUILD))/lint/meta >$(BUILD)/lint/types.txt \
		|| { tr '\r' '\n' <$(BUILD)/lint/types.txt | grep -v -e '^[ >=]*$$' -e '^[>=].* [0-9]*/[0-9]*'; false; }

lint-clang-tidy: $(TIDY_STAMPS)

$(BUILD)/lint/%.tidy: %.c $(wildcard .clang-tidy */.clang-tidy) | $(BUILD)/gen/bindings.h
	@mkdir -p $(@D)
	@$(CC) $(FN_CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
	@clang-tidy --quiet $< -- $(FN_CPPFLAGS) $(WARNINGS) -fno-caret-diagnostics
	@touch $@

-include $(TIDY_STAMPS:=.d)
