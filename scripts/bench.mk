.PHONY: bench
bench: all ## Measure against nginx and, with PEER=path, Fn's server; CASE=word runs the cases that match
	@scripts/install-packages run test bench
	@PEER="$(abspath $(PEER))" CHART="$(CHART)" scripts/with-docker $(BUILD)/fnserver test --output=bench/report.lua \
		$(if $(CASE),--filter="$(CASE)") $(sort $(wildcard bench/*_bench.lua))
