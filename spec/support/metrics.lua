-- A server's /metrics, parsed.
local wait = require "spec.support.wait"

local M = {}

local Scrape = {}
Scrape.__index = Scrape

-- The samples of that name whose labels include these, each { labels, value }.
function Scrape:samples(name, labels)
  local found = {}
  for _, sample in ipairs(self.by_name[name] or {}) do
    local matches = true
    for label, value in pairs(labels or {}) do
      matches = matches and sample.labels[label] == value
    end
    if matches then table.insert(found, sample) end
  end
  return found
end

-- The sum of those samples; nil if there are none.
function Scrape:value(name, labels)
  local sum
  for _, sample in ipairs(self:samples(name, labels)) do
    sum = (sum or 0) + sample.value
  end
  return sum
end

-- Returns { text, types (by name) }, with the methods above.
function M.scrape(server)
  local reply = server:request("GET", "/metrics")
  assert(reply.status == 200, reply.body)
  local scrape = setmetatable({ text = reply.body, types = {}, by_name = {} }, Scrape)
  for name, kind in reply.body:gmatch "# TYPE (%S+) (%S+)" do
    scrape.types[name] = kind
  end
  for name, rest, value in reply.body:gmatch "\n([%w_:]+)([^\n]*) (%S+)%f[\n]" do
    local labels = {}
    for label, text in rest:gmatch '([%w_]+)="(.-)"[,}]' do
      labels[label] = text
    end
    scrape.by_name[name] = scrape.by_name[name] or {}
    table.insert(scrape.by_name[name], { labels = labels, value = tonumber(value) })
  end
  return scrape
end

-- Waits until a metric has that value, or with nil until it has no sample. Returns that scrape.
function M.reaches(server, name, labels, value)
  return wait.eventually(function()
    local scrape = M.scrape(server)
    local seen = scrape:value(name, labels)
    return seen == value and scrape or error("it is " .. tostring(seen), 0)
  end, ("%s to be %s"):format(name, value))
end

return M
