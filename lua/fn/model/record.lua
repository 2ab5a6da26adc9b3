-- Internal. What apps, fns and triggers have in common.
local errors = require "fn.errors"
local unicode = require("fn.core").unicode

---The rules of one kind of record. Those that involve other records are the store's.
---@class fn.Model
---@field fields table<string, fn.FieldType> what a request may hold
---@field create fun(input: fn.Input): table?, fn.Error? a record that still lacks its ID and times
---@field update fun(old: table, input: fn.Input): table?, fn.Error? a patched copy
---@field id_mismatch fn.Error
---@field not_found fn.Error
---@field duplicate fn.Error
---@field missing_app_id? fn.Error

local M = {}

M.MAX_NAME_BYTES = 255

local MAX_COLUMN_CHARACTERS = 256

---@param message string
---@return nil, fn.Error
function M.refuse(message) return nil, errors.new(400, message) end

---To Fn, "" and 0 mean that a field was not given.
---@generic T
---@param value T?
---@return T?
function M.given(value) return value ~= "" and value ~= 0 and value or nil end

---@param source table
---@return table
function M.copy(source)
  local copy = {}
  for key, value in pairs(source) do
    copy[key] = value
  end
  return copy
end

---@param config table<string, string>
---@param patch table<string, string>? "" deletes a key
---@return table<string, string>
function M.merge_config(config, patch)
  local merged = M.copy(config)
  for key, value in pairs(patch or {}) do
    merged[key] = M.given(value)
  end
  return merged
end

---Whether `name`, which is UTF-8, holds only letters, numbers, `_` and `-`.
---@param name string
---@return boolean
function M.is_word(name)
  for _, code_point in utf8.codes((name:gsub("[_-]", ""))) do
    if not unicode.is_letter_or_number(code_point) then return false end
  end
  return true
end

---Whether every database can hold `text`.
---@param text string
---@return boolean
function M.is_storable(text) return utf8.len(text) ~= nil and not text:find("\0", 1, true) end

---Why a field's new value does not fit its column, if it does not.
---@param field string
---@param value string?
---@param stored string? is accepted as it is, since SQLite let Fn store any length
---@return fn.Error?
function M.column_fault(field, value, stored)
  if not value or value == stored then return nil end
  if not M.is_storable(value) then return errors.new(400, field .. " must not contain a NUL character") end
  if utf8.len(value) <= MAX_COLUMN_CHARACTERS then return nil end
  return errors.new(400, ("%s must be %d characters or less"):format(field, MAX_COLUMN_CHARACTERS))
end

return M
