---@meta

---@class fn.core
---@field unicode fn.core.unicode

---@class fn.core.unicode
---@field is_letter_or_number fun(code_point: integer): boolean of the general category L or N
