/* Tests what a policy's code can reach, its budgets, and the library functions that we replace. */
#include <lualib.h>
#include <stdlib.h>

#include "core/text.h"
#include "policy/lua/sandbox.h"
#include "support/policy_fixture.h"

static void there_is_no_way_out(void **state) {
  abx__policy_free(TEST_POLICY(*state,
                               "for name in ('io os load loadfile dofile require package debug "
                               "coroutine collectgarbage warn')"
                               ":gmatch('%a+') do assert(_G[name] == nil, name) end "
                               "assert(string.dump == nil and ('').dump == nil)"
                               "assert(not pcall(setmetatable, {}, { __gc = print }))"
                               "return {}"));
}

static void json_is_decoded_strictly(void **state) {
  abx__policy_free(TEST_POLICY(
      *state,
      "local t = json.decode [[{\"\\u0061\": [1, null, 2.5], \"1\": false, \"n\": null}]]"
      "assert(t.a[1] == 1 and t.a[2] == nil and t.a[3] == 2.5 and t['1'] == false and t.n == nil)"
      "for _, text in ipairs { '', '{} {}', [[{\"a\": 1, \"\\u0061\": 2}]], [[\"\\u0000\"]],"
      "  '\"\\xff\"', ('['):rep(1e5), '1' .. (' '):rep(1 << 20) } do"
      "  assert(not pcall(json.decode, text), text) end "
      "assert(json.decode(('['):rep(2000) .. (']'):rep(2000)))"
      "return {}"));
}

static void budgets_bind_and_cannot_be_caught(void **state) {
  static const char *const cases[][2] = {
      {"while true do end", "1.lua:1: ran out of its time"},
      {"while true do pcall(function() while true do end end) end", "time"},
      {"local function spin() while true do end end xpcall(spin, spin)", "time"},
      {"local x <close> = setmetatable({}, { __close = function() while 1 do end end })", "time"},
      {"pcall(string.find, ('a'):rep(40), ('a*'):rep(40) .. 'b')", "time"},
      {"(' '):rep(1e6):gsub('%s+x', '')", "time"},
      {"for _ in ('('):rep(1e6):gmatch('%b()') do end", "time"},
      {"local s = '[' .. ('1,'):rep(1e4) .. '1]' while 1 do pcall(json.decode, s) end", "time"},
      {"table.move({}, 1, 1e15, 2)", "time"},
      {"table.insert(setmetatable({}, { __len = function() return 1e15 end }), 1, 1)", "time"},
      {"local t = {} for i = 50, 0, -1 do t[1 << i] = 1 end while 1 do table.remove(t, 1) end",
       "time"},
      {"table.concat(setmetatable({}, { __index = table.concat }), '', 1, 1e15)", "time"},
      {"local s, t = ('a'):rep(4e6), {} for i = 1, 1e5 do t[i] = s end table.sort(t)", "time"},
      {"pcall(string.rep, 'a', 1e9)", "memory"},
      {"pcall(function() local s = 'a' while true do s = s .. s end end)", "budget"},
      {"local function f() return f() + 1 end f()", "on_request failed"},
  };
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    char *source = abx__format(
        "return { allow = { 'a.test' }, on_request = function(r) if r.path == '/' then do %s end "
        "end"
        " assert(('').rep('', 1e18) == '') return 'allow' end }",
        cases[i][0]);
    char *expected = abx__format("~%s", cases[i][1]);
    abx__policy *policy = TEST_POLICY(*state, source);
    test_policy_expect(policy, "a.test/", expected);
    test_policy_expect(policy, "a.test/next", "allow");
    abx__policy_free(policy);
    free(expected);
    free(source);
  }
  test_policy_refused(*state, TEST_CONFIG("\nwhile true do end"), ABX_EPOLICY,
                      "1.lua:2: ran out of");
}

static void garbage_does_not_use_up_the_memory_budget(void **state) {
  abx__policy *policy = TEST_POLICY(*state,
                                    "return { allow = { '*' }, on_request = function()"
                                    " local _ = ('aaaaaaaa'):rep(1e5):rep(10) end }");
  for (int i = 0; i < 30; i++) test_policy_expect(policy, "a.test", "allow");
  abx__policy_free(policy);
}

/* Runs in a state with Lua's own libraries, and with ours as `ours`. */
static const char comparison[] =
    "math.randomseed(7) "
    "local function pick(list) return list[math.random(#list)] end "
    "local function text(parts, most) local out = '' "
    "  for _ = 1, math.random(0, most) do out = out .. pick(parts) end return out end "
    "local items = { 'a', 'b', '.', '%a', '%D', '%s', '%p', '[ab]', '[^a]', '[a-c%d]', '[]]', '*', "
    "'+',"
    "  '-', '?', '(', ')', '()', '(.)', '^', '$', '%1', '%b()', '%f[%w]', '%', '[', '%.', '\\0', "
    "'%u' } "
    "local letters = { 'a', 'a', 'b', 'B', '1', ' ', '(', ')', '.', ']', '\\0', '\\xff' } "
    "local function show(ok, ...) if not ok then return 'error' end local out = table.pack(...) "
    "  for i = 1, out.n do out[i] = type(out[i]) == 'table' and '{}' or tostring(out[i]) end "
    "  return table.concat(out, '|') end "
    "local function all(lib, s, p, at) local out = {} "
    "  for a, b in lib.gmatch(s, p, at) do out[#out + 1] = show(true, a, b) end "
    "  return table.concat(out, ',') end "
    "local function both(name, ...) "
    "  local a, b = show(pcall(string[name], ...)), show(pcall(ours.string[name], ...)) "
    "  assert(a == b, name .. ' ' .. show(true, ...) .. ': ' .. a .. ' but ' .. b) end "
    "for _ = 1, 20000 do "
    "  local s, p, at = text(letters, 8), text(items, 5), math.random(-10, 10) "
    "  both('find', s, p) both('find', s, p, at, pick { true, false }) both('match', s, p, at) "
    "  both('gsub', s, p, pick { 'x', '%0%1', '%2', '%%', '%', 7, { a = 1, b = true }, "
    "string.upper },"
    "       pick { 1, 99, 0 }) "
    "  assert(show(pcall(all, string, s, p, at)) == show(pcall(all, ours.string, s, p, at)), p) "
    "  local name, results = pick { 'insert', 'remove', 'move' }, {} "
    "  local arguments = { math.random(-1, 5), math.random(-1, 5), math.random(-1, 5) } "
    "  local size, count = math.random(0, 4), math.random(0, 3) "
    "  for i, lib in ipairs { table, ours.table } do "
    "    local t = { table.unpack({ 'a', 'b', 'c', 'd' }, 1, size) } "
    "    results[i] = show(pcall(lib[name], t, table.unpack(arguments, 1, count))) "
    "      .. show(true, table.unpack(t, -2, 12)) end "
    "  assert(results[1] == results[2], name .. ': ' .. results[1] .. ' but ' .. results[2]) "
    "end "
    "assert(show(true, ours.xpcall(error, string.upper, 'x', 0)) == 'false|X') "
    "assert(show(true, ours.xpcall(math.max, print, 1, 2)) == 'true|2')";

static int compare(lua_State *L) {
  abx__sandbox_push_globals(L);
  lua_newtable(L);
  lua_setfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  luaL_openlibs(L);
  lua_setglobal(L, "ours");
  if (luaL_loadstring(L, comparison)) return lua_error(L);
  lua_call(L, 0, 0);
  return 0;
}

static void our_library_functions_agree_with_luas(void **state) {
  (void)state;
  abx__sandbox sandbox = {0};
  assert_int_equal(abx__sandbox_open(&sandbox, NULL), 0);
  abx__sandbox_arm(&sandbox, 200000);
  if (!abx__sandbox_call(&sandbox, compare, NULL))
    fail_msg("%s", abx__sandbox_error_text(sandbox.main));
  abx__sandbox_close(&sandbox);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(there_is_no_way_out),
      env_test(json_is_decoded_strictly),
      env_test(budgets_bind_and_cannot_be_caught),
      env_test(garbage_does_not_use_up_the_memory_budget),
      env_test(our_library_functions_agree_with_luas),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
