MINUTES ?= 20

.PHONY: soak
soak: all ## Run calls, faults and reloads for MINUTES (20), and fail unless the server stays flat
	@scripts/install-packages run test
	@MINUTES="$(MINUTES)" scripts/with-docker $(BUILD)/fnserver test --output=bench/report.lua bench/soak.lua
