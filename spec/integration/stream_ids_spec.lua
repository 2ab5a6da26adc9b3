local Server = require "spec.support.server"
local cluster = require "spec.support.cluster"
local expect = require "spec.support.expect"
local files = require "spec.support.files"
local process = require "spec.support.process"

describe("an lb's connection to a runner", function()
  if Server.sanitized then return pending "cannot have a library loaded ahead of the sanitizer's" end

  it("is replaced when its stream ids run out, and no call fails", function()
    local library, source = files.scratch() .. "/ids.so", "spec/support/late_stream_ids.c"
    process.output { "cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source }
    local runner = cluster.fake_runner(function(stream, attempt)
      local head = { result_start = { http = { status_code = 200 } } }
      cluster.answer(stream, head, { data = { data = attempt.body } }, { finished = { success = true } })
    end)
    local api <close> = cluster.api()
    local lb <close> = cluster.lb(api, { runner }, { env = { LD_PRELOAD = library } })
    local fn = api:deploy { image = "any:1" }
    for i = 1, 8 do
      expect.body(lb:invoke(fn, { body = "call " .. i }), "call " .. i)
    end
    assert.equal(8, #runner.attempts)
    lb:stop() -- which completes its log
    assert.equal(3, select(2, lb:log():gsub("connected to a runner", "")))
  end)
end)
