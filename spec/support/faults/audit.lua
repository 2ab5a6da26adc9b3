-- Holds what clients saw against the server's journal and the functions' notes.
local M = {}

-- The calls in a journal, by tag. Those that were under way at a line `killed` have no end to show.
local function read_journal(text, complain)
  local by_tag, by_id = {}, {}
  for event, id, value in text:gmatch "(%a+) ?(%w*) ?([^\n]*)\n" do
    if event == "began" then
      if by_tag[value] then complain("%s was accepted twice", value) end
      by_id[id] = { id = id, ends = {} }
      by_tag[value] = by_id[id]
    elseif event == "ended" and by_id[id] then
      table.insert(by_id[id].ends, tonumber(value))
    elseif event == "ended" then
      complain("%s ended, but never began", id)
    else
      for _, call in pairs(by_id) do
        call.killed = call.killed or not call.ends[1]
      end
    end
  end
  return by_tag
end

local function judge(tag, sent, accepted, runs, complain)
  local reply, outcome = sent.reply, accepted and accepted.ends[1]
  if runs > 1 then complain("%s ran %d times", tag, runs) end
  if not accepted then
    if runs > 0 or reply and reply.status < 300 then complain("%s was served, but never accepted", tag) end
    return
  end
  if #accepted.ends ~= (accepted.killed and 0 or 1) then
    complain("%s ended %d times", tag, #accepted.ends)
  end
  if outcome == 200 and runs == 0 then complain("%s succeeded without running", tag) end
  if not reply then
    if not (sent.abandoned or sent.doomed) then complain("%s got no answer: %s", tag, sent.failure) end
    return
  end
  if reply.headers["fn-call-id"] ~= accepted.id then complain("%s got the answer to another call", tag) end
  if reply.status ~= 202 and reply.status ~= outcome then
    complain("%s was answered with %d, but ended with %s", tag, reply.status, outcome)
  end
  if reply.status == 200 and not sent.echoed then complain("%s got another body than it sent", tag) end
end

-- `calls` are by tag: { reply or failure, echoed, abandoned (by the client), doomed (its server was killed) }.
-- Returns a list of what is wrong.
function M.complaints(calls, journal, notes)
  local found, runs = {}, {}
  local function complain(text, ...) found[#found + 1] = text:format(...) end
  local accepted = read_journal(journal, complain)
  for tag in notes:gmatch "[^\n]+" do
    runs[tag] = (runs[tag] or 0) + 1
  end
  for tag, sent in pairs(calls) do
    judge(tag, sent, accepted[tag], runs[tag] or 0, complain)
  end
  for tag in pairs(accepted) do
    if not calls[tag] then complain("%s was accepted, but never sent", tag) end
  end
  return found
end

return M
