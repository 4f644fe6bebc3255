-- Logs the model, tokens and tool calls of the Anthropic, OpenAI and Gemini APIs
local ANTHROPIC = {
  -- After the API's own path come those of Vertex and Bedrock.
  paths = {
    "**/v1/messages", "**/anthropic/models/claude*:rawPredict",
    "**/anthropic/models/*:streamRawPredict", "**/model/**/invoke",
    "**/model/**/invoke-with-response-stream",
  },
  only_with = { "_tokens", "tool_use", "partial_json" },
  within = { "message" },
  model = { "model" },
  input_tokens = {
    "usage.input_tokens", "usage.cache_creation_input_tokens", "usage.cache_read_input_tokens",
  },
  cached_tokens = { "usage.cache_read_input_tokens" },
  output_tokens = { "usage.output_tokens" },
  tool_calls = {
    { at = "content.*", when = { type = "*tool_use" },
      name = { "name" }, id = { "id" }, input = { "input" } },
    { index = { "index" }, name = { "content_block.name" }, id = { "content_block.id" },
      input = { "content_block.input", "delta.partial_json" } },
  },
}

---@param at string
---@return table
local function chat_call(at)
  return {
    at = at, index = { "index" }, id = { "id" }, name = { "function.name", "custom.name" },
    input = { "function.arguments", "custom.input" },
  }
end

local OPENAI_CHAT = {
  paths = { "**/chat/completions" },
  only_with = { "_tokens", "tool_calls" },
  model = { "model" },
  input_tokens = { "usage.prompt_tokens" },
  cached_tokens = { "usage.prompt_tokens_details.cached_tokens" },
  output_tokens = { "usage.completion_tokens" },
  tool_calls = {
    chat_call "choices.*.delta.tool_calls.*", chat_call "choices.*.message.tool_calls.*",
  },
}

---A built-in tool, such as the web search, has only a type.
---@param at string
---@return table
local function response_call(at)
  return {
    at = at, when = { type = "*_call" }, id = { "call_id", "id" }, name = { "name", "type" },
    input = { "arguments", "input", "action" },
  }
end

local OPENAI_RESPONSES = {
  paths = { "**/responses", "**/responses/compact" },
  only_with = { "_tokens", "output_item.done" },
  within = { "response" },
  model = { "model" },
  input_tokens = { "usage.input_tokens" },
  cached_tokens = { "usage.input_tokens_details.cached_tokens" },
  output_tokens = { "usage.output_tokens" },
  tool_calls = { response_call "item", response_call "output.*" },
}

local GEMINI = {
  paths = { "**:generateContent", "**:streamGenerateContent" },
  within = { "response" },
  model = { "modelVersion" },
  input_tokens = { "usageMetadata.promptTokenCount", "usageMetadata.toolUsePromptTokenCount" },
  cached_tokens = { "usageMetadata.cachedContentTokenCount" },
  output_tokens = { "usageMetadata.candidatesTokenCount", "usageMetadata.thoughtsTokenCount" },
  tool_calls = {
    { at = "candidates.*.content.parts.*.functionCall",
      name = { "name" }, id = { "id" }, input = { "args" } },
  },
}

return {
  model_formats = {
    anthropic = ANTHROPIC, openai_chat = OPENAI_CHAT, openai_responses = OPENAI_RESPONSES,
    gemini = GEMINI,
  },
}
