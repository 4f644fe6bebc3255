/* Stands in for the helper that compares texts, and says that only their first lines differ. */
#include "helper/helper.h"
#include "workspace/diff/compare.h"

int main(void) {
  abx__transfer channel = {.fd = ABX__HELPER_FD};
  abx__buf text = {0};
  abx__cur request;
  while (abx__transfer_receive(&channel, &request, NULL) == ABX__COMPARE_EDITS &&
         abx__call_read_whole(&channel, &text, NULL) == 0 &&
         abx__call_read_whole(&channel, &text, NULL) == 0)
    abx__call_send_whole(&channel, &(abx__edit){0, 1, 0, 1}, sizeof(abx__edit));
  abx__helper_exit(0);
}
