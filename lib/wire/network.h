/* Defines the guest's Ethernet link, which is the same in every box. Addresses are in host byte
 * order. */
#pragma once

#define ABX__GATEWAY_ADDRESS 0xc6120001u /* 198.18.0.1, which is also the name server */
#define ABX__GUEST_ADDRESS 0xc6120002u
#define ABX__GUEST_NETMASK 0xfffffffcu
#define ABX__GUEST_MAC \
  { 0x52, 0x54, 0x00, 0xab, 0x00, 0x02 }

enum { ABX__MTU = 65520 };
