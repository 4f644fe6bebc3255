/* Implements string.find, match, gmatch and gsub as the Lua manual defines them, but within the
 * time budget. Lua's own backtrack in C where no debug hook sees them, and the guest chooses the
 * subject. Every function here may raise. */
#include "core/ascii.h"
#include "policy/lua/sandbox.h"

enum { MAX_CAPTURES = 32, MAX_DEPTH = 200, WORK_PER_CHECK = 4096 };

typedef struct capture {
  const char *start, *end; /* `end` is NULL while it is open */
  bool is_position;
} capture;

typedef struct matcher {
  lua_State *L;
  const char *subject, *subject_end, *pattern, *pattern_end;
  size_t work;
  int depth, count;
  capture captures[MAX_CAPTURES];
} matcher;

static const char *match_here(matcher *m, const char *s, const char *p);

static void spend(matcher *m, size_t work) {
  m->work += work;
  if (m->work < WORK_PER_CHECK) return;
  m->work = 0;
  abx__sandbox_check(m->L);
}

/* %a and the like; any other escaped character stands for itself. */
static bool in_class(char name, char c) {
  bool graphic = c > ' ' && c < 0x7f, member;
  switch (abx__ascii_lower(name)) {
    // clang-format off
    case 'a': member = abx__ascii_letter(c); break;
    case 'c': member = (uint8_t)c < ' ' || c == 0x7f; break;
    case 'd': member = abx__ascii_digit(c); break;
    case 'g': member = graphic; break;
    case 'l': member = c >= 'a' && c <= 'z'; break;
    case 'p': member = graphic && !abx__ascii_alnum(c); break;
    case 's': member = c == ' ' || (c >= '\t' && c <= '\r'); break;
    case 'u': member = c >= 'A' && c <= 'Z'; break;
    case 'w': member = abx__ascii_alnum(c); break;
    case 'x': member = abx__ascii_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'f'); break;
    case 'z': member = c == '\0'; break;
    default: return name == c;
      // clang-format on
  }
  return member == (name >= 'a');
}

/* `p` is just after the "[", and `close` at the "]". */
static bool in_set(const char *p, const char *close, char c) {
  bool wanted = *p != '^';
  for (p += !wanted; p < close; p++) {
    if (*p == '%') {
      if (in_class(*++p, c)) return wanted;
    } else if (p + 2 < close && p[1] == '-') {
      if ((uint8_t)c >= (uint8_t)p[0] && (uint8_t)c <= (uint8_t)p[2]) return wanted;
      p += 2;
    } else if (*p == c) {
      return wanted;
    }
  }
  return !wanted;
}

/* The end of the item at `p` that matches one character. */
static const char *item_end(const matcher *m, const char *p) {
  if (*p == '%' && p + 1 == m->pattern_end) luaL_error(m->L, "malformed pattern (ends with '%%')");
  if (*p != '[') return p + (*p == '%' ? 2 : 1);
  const char *first = p + (p[1] == '^' ? 2 : 1);
  for (p = first; p < m->pattern_end; p++) {
    if (*p == ']' && p > first) return p + 1;
    if (*p == '%') p++;
  }
  luaL_error(m->L, "malformed pattern (missing ']')");
  return m->pattern_end;
}

static bool item_matches(matcher *m, const char *s, const char *p, const char *end) {
  spend(m, (size_t)(end - p));
  if (s == m->subject_end) return false;
  if (*p == '[') return in_set(p + 1, end - 1, *s);
  return *p == '%' ? in_class(p[1], *s) : *p == '.' || *p == *s;
}

static const char *match_repeated(matcher *m, const char *s, const char *p, const char *end) {
  const char *result;
  if (*end == '-') {
    while (!(result = match_here(m, s, end + 1)) && item_matches(m, s, p, end)) s++;
    return result;
  }
  size_t least = *end == '+', most = *end == '?' ? 1 : SIZE_MAX, count = 0;
  while (count < most && item_matches(m, s + count, p, end)) count++;
  for (count++; count-- > least;)
    if ((result = match_here(m, s + count, end + 1))) return result;
  return NULL;
}

static const char *open_capture(matcher *m, const char *s, const char *p) {
  if (m->count == MAX_CAPTURES) return luaL_error(m->L, "too many captures"), NULL;
  bool is_position = p[1] == ')';
  m->captures[m->count++] = (capture){s, is_position ? s : NULL, is_position};
  const char *result = match_here(m, s, p + 1 + is_position);
  if (!result) m->count--;
  return result;
}

static const char *close_capture(matcher *m, const char *s, const char *p) {
  int open = m->count - 1;
  while (open >= 0 && m->captures[open].end) open--;
  if (open < 0) return luaL_error(m->L, "invalid pattern capture"), NULL;
  m->captures[open].end = s;
  const char *result = match_here(m, s, p + 1);
  if (!result) m->captures[open].end = NULL;
  return result;
}

static const char *match_balanced(matcher *m, const char *s, const char *pair) {
  if (m->pattern_end - pair < 2) luaL_error(m->L, "malformed pattern (missing arguments to '%%b')");
  if (s == m->subject_end || *s != pair[0]) return NULL;
  for (size_t open = 1; ++s < m->subject_end; spend(m, 1)) {
    if (*s != pair[1])
      open += *s == pair[0];
    else if (--open == 0)
      return s + 1;
  }
  return NULL;
}

static const char *match_again(matcher *m, const char *s, int index) {
  if (index < 0 || index >= m->count || !m->captures[index].end)
    return luaL_error(m->L, "invalid capture index %%%d in pattern", index + 1), NULL;
  const capture *earlier = &m->captures[index];
  size_t len = (size_t)(earlier->end - earlier->start);
  spend(m, len);
  if (earlier->is_position || len > (size_t)(m->subject_end - s)) return NULL;
  return memcmp(earlier->start, s, len) == 0 ? s + len : NULL;
}

static bool at_frontier(matcher *m, const char *s, const char **p) {
  const char *set = *p + 2;
  if (*set != '[') return luaL_error(m->L, "missing '[' after '%%f' in pattern");
  *p = item_end(m, set);
  spend(m, (size_t)(*p - set));
  return !in_set(set + 1, *p - 1, (char)(s > m->subject ? s[-1] : 0)) &&
         in_set(set + 1, *p - 1, *s);
}

/* Both strings end in a NUL, so one character past an item may always be read. */
static const char *match_items(matcher *m, const char *s, const char *p) {
  while (s && p < m->pattern_end) {
    spend(m, 1);
    if (*p == '(') return open_capture(m, s, p);
    if (*p == ')') return close_capture(m, s, p);
    if (*p == '$' && p + 1 == m->pattern_end) return s == m->subject_end ? s : NULL;
    if (*p == '%' && p[1] == 'b') {
      s = match_balanced(m, s, p + 2);
      p += 4;
    } else if (*p == '%' && p[1] == 'f') {
      if (!at_frontier(m, s, &p)) return NULL;
    } else if (*p == '%' && abx__ascii_digit(p[1])) {
      s = match_again(m, s, p[1] - '1');
      p += 2;
    } else {
      const char *end = item_end(m, p);
      if (*end && strchr("*+-?", *end)) return match_repeated(m, s, p, end);
      s = item_matches(m, s, p, end) ? s + 1 : NULL;
      p = end;
    }
  }
  return s;
}

/* The end of the match of the pattern from `p` at `s`, or NULL. */
static const char *match_here(matcher *m, const char *s, const char *p) {
  if (++m->depth > MAX_DEPTH) luaL_error(m->L, "pattern too complex");
  spend(m, 1);
  s = match_items(m, s, p);
  m->depth--;
  return s;
}

static const char *attempt(matcher *m, const char *s) {
  m->count = m->depth = 0;
  return match_here(m, s, m->pattern);
}

static void push_capture(const matcher *m, int index, const char *start, const char *end) {
  const capture whole = {start, end, false};
  const capture *chosen = index < m->count ? &m->captures[index] : &whole;
  if (index > 0 && index >= m->count) luaL_error(m->L, "invalid capture index %%%d", index + 1);
  if (!chosen->end) luaL_error(m->L, "unfinished capture");
  if (chosen->is_position)
    lua_pushinteger(m->L, chosen->start - m->subject + 1);
  else
    lua_pushlstring(m->L, chosen->start, (size_t)(chosen->end - chosen->start));
}

static int push_captures(const matcher *m, const char *start, const char *end) {
  int count = m->count ? m->count : 1;
  luaL_checkstack(m->L, count, "too many captures");
  for (int i = 0; i < count; i++) push_capture(m, i, start, end);
  return count;
}

static void prepare(matcher *m, lua_State *L, int subject_at, int pattern_at) {
  size_t subject_len, pattern_len;
  m->L = L;
  m->work = 0;
  m->subject = luaL_checklstring(L, subject_at, &subject_len);
  m->pattern = luaL_checklstring(L, pattern_at, &pattern_len);
  m->subject_end = m->subject + subject_len;
  m->pattern_end = m->pattern + pattern_len;
}

static bool take_anchor(matcher *m) {
  bool anchored = *m->pattern == '^';
  m->pattern += anchored;
  return anchored;
}

/* The third argument as an offset, which may lie past the end. */
static lua_Integer start_offset(const matcher *m) {
  lua_Integer start = luaL_optinteger(m->L, 3, 1), len = m->subject_end - m->subject;
  if (start > 0) return start - 1;
  return start == 0 || start < -len ? 0 : len + start;
}

static bool is_plain(const matcher *m) {
  for (const char *p = m->pattern; p < m->pattern_end; p++)
    if (*p && strchr("^$*+?.([%-", *p)) return false;
  return true;
}

static int search(lua_State *L, bool wants_positions) {
  matcher m;
  prepare(&m, L, 1, 2);
  lua_Integer offset = start_offset(&m);
  if (offset > m.subject_end - m.subject) return lua_pushnil(L), 1;
  const char *s = m.subject + offset, *end;
  if (wants_positions && (lua_toboolean(L, 4) || is_plain(&m))) {
    size_t len = (size_t)(m.pattern_end - m.pattern);
    s = memmem(s, (size_t)(m.subject_end - s), m.pattern, len);
    end = s ? s + len : NULL;
    m.count = 0;
  } else {
    bool anchored = take_anchor(&m);
    while (!(end = attempt(&m, s)) && !anchored && s < m.subject_end) s++;
  }
  if (!end) return lua_pushnil(L), 1;
  if (!wants_positions) return push_captures(&m, s, end);
  lua_pushinteger(L, s - m.subject + 1);
  lua_pushinteger(L, end - m.subject);
  return 2 + (m.count ? push_captures(&m, s, end) : 0);
}

static int string_find(lua_State *L) { return search(L, true); }
static int string_match(lua_State *L) { return search(L, false); }

/* Upvalues: the subject, the pattern, where to go on, and whether a match ended there. */
static int next_match(lua_State *L) {
  matcher m;
  prepare(&m, L, lua_upvalueindex(1), lua_upvalueindex(2));
  lua_Integer from = lua_tointeger(L, lua_upvalueindex(3));
  for (lua_Integer at = from; at <= m.subject_end - m.subject; at++) {
    const char *end = attempt(&m, m.subject + at);
    if (!end || (end == m.subject + from && lua_toboolean(L, lua_upvalueindex(4)))) continue;
    lua_pushinteger(L, end - m.subject);
    lua_replace(L, lua_upvalueindex(3));
    lua_pushboolean(L, true);
    lua_replace(L, lua_upvalueindex(4));
    return push_captures(&m, m.subject + at, end);
  }
  return 0;
}

static int string_gmatch(lua_State *L) {
  matcher m;
  prepare(&m, L, 1, 2);
  lua_Integer offset = start_offset(&m);
  lua_settop(L, 2);
  lua_pushinteger(L, offset);
  lua_pushboolean(L, false);
  lua_pushcclosure(L, next_match, 4);
  return 1;
}

static void add_template(matcher *m, luaL_Buffer *out, const char *start, const char *end) {
  size_t len;
  const char *text = lua_tolstring(m->L, 3, &len);
  for (size_t i = 0; i < len; i++, spend(m, 1)) {
    if (text[i] != '%' || text[++i] == '%') {
      luaL_addchar(out, text[i]);
    } else if (text[i] == '0') {
      luaL_addlstring(out, start, (size_t)(end - start));
    } else if (abx__ascii_digit(text[i])) {
      push_capture(m, text[i] - '1', start, end);
      luaL_addvalue(out);
    } else {
      luaL_error(m->L, "invalid use of '%%' in replacement string");
    }
  }
}

static void add_replacement(matcher *m, luaL_Buffer *out, const char *start, const char *end) {
  lua_State *L = m->L;
  if (lua_isfunction(L, 3)) {
    lua_pushvalue(L, 3);
    lua_call(L, push_captures(m, start, end), 1);
  } else if (lua_istable(L, 3)) {
    push_capture(m, 0, start, end);
    lua_gettable(L, 3);
  } else {
    add_template(m, out, start, end);
    return;
  }
  if (lua_isstring(L, -1)) {
    luaL_addvalue(out);
    return;
  }
  if (lua_toboolean(L, -1)) luaL_error(L, "invalid replacement value (a %s)", luaL_typename(L, -1));
  lua_pop(L, 1);
  luaL_addlstring(out, start, (size_t)(end - start));
}

static int string_gsub(lua_State *L) {
  matcher m;
  prepare(&m, L, 1, 2);
  lua_Integer most = luaL_optinteger(L, 4, LUA_MAXINTEGER), count = 0;
  luaL_argexpected(L, lua_isstring(L, 3) || lua_isfunction(L, 3) || lua_istable(L, 3), 3,
                   "string/function/table");
  bool anchored = take_anchor(&m);
  const char *s = m.subject, *last_end = NULL;
  luaL_Buffer out;
  luaL_buffinit(L, &out);
  while (count < most) {
    const char *end = attempt(&m, s);
    if (end && end != last_end) {
      add_replacement(&m, &out, s, end);
      s = last_end = end;
      count++;
    } else if (s < m.subject_end) {
      luaL_addchar(&out, *s++);
    } else {
      break;
    }
    if (anchored) break;
  }
  luaL_addlstring(&out, s, (size_t)(m.subject_end - s));
  luaL_pushresult(&out);
  lua_pushinteger(L, count);
  return 2;
}

const luaL_Reg abx__pattern_functions[] = {{"find", string_find},
                                           {"match", string_match},
                                           {"gmatch", string_gmatch},
                                           {"gsub", string_gsub},
                                           {0}};
