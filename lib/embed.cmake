# Builds files into `target` as the array `symbol` of {name, start, end}, which ends with a NULL
# name. The remaining arguments are pairs of a name and a path.
function(agentbox_embed target symbol)
  set(blobs "")
  set(entries "")
  set(paths "")
  set(index 0)
  while(ARGN)
    list(POP_FRONT ARGN name path)
    set(label ${symbol}_${index})
    string(APPEND blobs
      "__asm__(\".pushsection .rodata\\n${label}: .incbin \\\"${path}\\\"\\n\"\n"
      "        \"${label}_end: .byte 0\\n.popsection\");\n"
      "extern const unsigned char ${label}[], ${label}_end[];\n")
    string(APPEND entries "  {\"${name}\", ${label}, ${label}_end},\n")
    list(APPEND paths ${path})
    math(EXPR index "${index} + 1")
  endwhile()

  set(template ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c.in)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  file(CONFIGURE OUTPUT ${template} @ONLY CONTENT
    "#pragma GCC visibility push(hidden)\n@blobs@
const struct abx__embedded { const char *name; const unsigned char *start, *end; } @symbol@[] = {
@entries@  {0, 0, 0}};\n")
  add_custom_command(OUTPUT ${source} COMMAND ${CMAKE_COMMAND} -E copy ${template} ${source}
                     COMMAND ${CMAKE_COMMAND} -E touch ${source} DEPENDS ${template} ${paths})
  # Link-time optimisation would part the labels from their uses.
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -fno-lto)
  target_sources(${target} PRIVATE ${source})
endfunction()

# Sets `out` to name and path pairs for the Lua files beneath `folder`, named relative to it.
function(agentbox_lua_files out folder prefix)
  file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/*.lua)
  set(pairs "")
  foreach(name ${names})
    list(APPEND pairs ${prefix}${name} ${folder}/${name})
  endforeach()
  set(${out} ${pairs} PARENT_SCOPE)
endfunction()
