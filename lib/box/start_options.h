/* Lists the options of abx_box_start() and abx_box_fork(), as shapes for abx__json_check(). */
#pragma once

#define ABX__COMMON_START_SHAPE                                                               \
  "name:string new:bool name_hint:string keep:bool folder:string allow_broad_workspace:bool " \
  "learn:bool audit:string pcap:string sync:bool vmm:string accel:string kernel:string "      \
  "hang_timeout_ms:int require_jail:bool dedicated:bool await_approval:bool "
#define ABX__START_SHAPE ABX__COMMON_START_SHAPE "login:string"
#define ABX__FORK_SHAPE ABX__COMMON_START_SHAPE "snapshot:string inherit:bool"
