/* Records what each TMA descriptor describes, since its encoding is the driver's secret. */
#include "recorder.h"

enum { MAX_RANK = 5 };

ON_SUCCESS(on_encode_tensor_map) {
  struct {
    char encoded[128];
    Word base, type, rank, extents[MAX_RANK], strides[MAX_RANK], box[MAX_RANK];
  } map = {.base = call->arguments[3], .type = (uint32_t)call->arguments[1], .rank = (uint32_t)call->arguments[2]};
  Word *a = call->arguments;
  if (map.rank > MAX_RANK) return;
  memcpy(map.encoded, (void *)a[0], sizeof map.encoded);
  for (size_t n = 0; n < map.rank; n++) {
    map.extents[n] = ((Word *)a[4])[n], map.box[n] = ((uint32_t *)a[6])[n];
    if (n + 1 < map.rank) map.strides[n] = ((Word *)a[5])[n];
  }
  Event event = event_here(TENSOR_MAP, 0);
  LOCKED(append(&event, &map, sizeof map));
}
