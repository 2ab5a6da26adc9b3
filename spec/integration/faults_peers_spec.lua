local Trial = require "spec.support.faults.trial"

describe("a container that", function() Trial.specify(it, require "spec.support.faults.containers") end)

describe("a client that", function() Trial.specify(it, require "spec.support.faults.clients") end)
