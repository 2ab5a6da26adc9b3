BUILD ?= build
LUA := lua5.4

.PHONY: all clean
all: $(BUILD)/fnserver ## Build build/fnserver

include scripts/build.mk

clean: ## Remove all that was built
	rm -rf build
