-- Internal. The rules of each kind of record.

---@alias fn.Kind "app"|"fn"|"trigger"

---@type table<fn.Kind, fn.Model>
return {
  app = require "fn.model.app",
  fn = require "fn.model.fn",
  trigger = require "fn.model.trigger",
}
