# Keeps the table of settings in the manual in step with the schema.

SETTINGS_PAGE := docs/configuration.md

.PHONY: docs docs-check
docs: $(BUILD)/gen/configuration.md ## Rewrite the manual's table of settings
	@cp $< $(SETTINGS_PAGE)

docs-check: $(BUILD)/gen/configuration.md ## Fail if that table is out of date
	@diff -u $(SETTINGS_PAGE) $< || { echo "$(SETTINGS_PAGE) is out of date: run make docs"; exit 1; }

$(BUILD)/gen/configuration.md: $(BUILD)/fnserver $(SETTINGS_PAGE)
	@sed '/^<!-- settings: /q' $(SETTINGS_PAGE) >$@.new
	@cd $(@D) && env -i $(abspath $<) config --markdown >>$(@F).new
	@sed -n '/^<!-- end of settings/,$$p' $(SETTINGS_PAGE) >>$@.new
	@mv $@.new $@
