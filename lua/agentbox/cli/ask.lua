-- Tells the user of `run` or `exec` that a question waits.
--
-- It is never put on their terminal: the command writes there and reads from it, so it could forge
-- the question or swallow the answer. Only `watch` takes answers.
local api = require "agentbox.api"
local loop = require "agentbox.loop"
local traffic = require "agentbox.cli.traffic"

local ask = {}

-- The guest causes questions at will, so only so many are announced in each period of seconds.
local BURST, PERIOD = 5, 30

---A listener for the box's questions.
---@param name string  the box's
---@return fun(question: table)
function ask.announcer(name)
  local told, count, period_ends = {}, 0, 0
  return function(question)
    if question.hook ~= "ask" then return end
    if loop.now() > period_ends then told, count, period_ends = {}, 0, loop.now() + PERIOD end
    local subject = traffic.subject(question):sub(1, 300)
    if told[subject] or count == BURST then return end
    told[subject], count = true, count + 1
    local words = ("waiting: %s   answer with: agentbox watch %s"):format(api.escape(subject), name)
    api.report("notice", { topic = "question", text = words })
  end
end

return ask
