/* Whether a call's outputs share memory in a way that its variant forbids. A part of dispatch.c.
 * The loader's overlap.py follows the same steps, to explain a refusal. */

enum { MAX_SEARCH_STEPS = 1 << 18, MAX_MOVES = 2 * MAX_RANK + 1 };

/* Up to `count` steps of `bytes` each. */
typedef struct {
  uint64_t bytes, count;
} Move;

/* The first and the last byte of a tensor. */
typedef struct {
  uint64_t first, last;
} Span;

static uint64_t element_size(const DLTensor* tensor) {
  return tensor->dtype.bits * tensor->dtype.lanes / 8;
}

static Span span_of(const DLTensor* tensor) {
  uint64_t size = element_size(tensor), address = address_of(tensor);
  Span span = {address, address + size - 1};
  for (int32_t i = 0; i < tensor->ndim; i++) {
    int64_t stride = stride_of(tensor, i);
    uint64_t reach = (uint64_t)stride * (tensor->shape[i] - 1) * size;
    if (stride < 0) span.first += reach;
    else span.last += reach;
  }
  return span;
}

/* Add a move for each dimension of more than one element, keeping the longest steps first. */
static int32_t add_moves(const DLTensor* tensor, Move* moves, int32_t length) {
  for (int32_t i = 0; i < tensor->ndim; i++) {
    if (tensor->shape[i] == 1) continue;
    int64_t stride = stride_of(tensor, i);
    uint64_t bytes = (stride < 0 ? -(uint64_t)stride : (uint64_t)stride) * element_size(tensor);
    int32_t at = length++;
    for (; at && moves[at - 1].bytes < bytes; at--) moves[at] = moves[at - 1];
    moves[at] = (Move){bytes, tensor->shape[i] - 1};
  }
  return length;
}

/* True unless each step is longer than all the shorter ones together, as in any slice. */
static bool overlaps_itself(const DLTensor* tensor) {
  Move moves[MAX_RANK];
  uint64_t covered = element_size(tensor);
  for (int32_t i = add_moves(tensor, moves, 0); i--;) {
    if (moves[i].bytes < covered) return true;
    covered += moves[i].bytes * moves[i].count;
  }
  return false;
}

/* Whether some of the moves add up to `distance`. Also true if the search takes too long. */
static bool can_reach(const Move* moves, int32_t length, uint64_t distance, int32_t* steps) {
  if (!length) return distance == 0;
  uint64_t bytes = moves->bytes, count = 0, rest = 0;
  for (; length && moves->bytes == bytes; length--) count += moves++->count;
  if (!bytes) return distance == 0;
  for (int32_t i = 0; i < length; i++) rest += moves[i].bytes * moves[i].count;
  uint64_t least = distance > rest ? (distance - rest - 1) / bytes + 1 : 0;
  for (uint64_t n = least; n <= count && n <= distance / bytes; n++)
    if (++*steps > MAX_SEARCH_STEPS || can_reach(moves, length, distance - n * bytes, steps))
      return true;
  return false;
}

/* Views may interleave and share nothing, as the two halves of a fused projection do. They share a
 * byte if moving up from the first byte of one can meet moving down from the last of the other. */
__attribute__((noinline)) static bool share_a_byte(const DLTensor* a, const DLTensor* b) {
  Move moves[MAX_MOVES];
  int32_t length = add_moves(b, moves, add_moves(a, moves, 0)), at = length, steps = 0;
  for (; at && moves[at - 1].bytes == 0; at--) moves[at] = moves[at - 1];
  moves[at] = (Move){1, element_size(a) + element_size(b) - 2};
  return can_reach(moves, length + 1, span_of(b).last - span_of(a).first, &steps);
}

/* Whether each of the kernel's loops over `a` moves through `b` in the same way. */
static bool moves_alike(const Arg* arg, const DLTensor* a, const Arg* other, const DLTensor* b) {
  for (int32_t i = 0; i < a->ndim; i++) {
    bool found = a->shape[i] == 1;
    for (int32_t j = 0; j < b->ndim; j++)
      found |= aot_dims[arg->dims + i].loop == aot_dims[other->dims + j].loop &&
               a->shape[i] == b->shape[j] && stride_of(a, i) == stride_of(b, j);
    if (!found) return false;
  }
  return true;
}

static bool is_in_place(const Arg* out, const DLTensor* a, const Arg* other, const DLTensor* b) {
  return out->overlap == IN_PLACE && !other->out && address_of(a) == address_of(b) &&
         element_size(a) == element_size(b) && moves_alike(out, a, other, b) &&
         moves_alike(other, b, out, a);
}

static bool has_forbidden_overlap(const Variant* variant, const TVMFFIAny* args, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    const Arg* out = arg_of(variant, i);
    const DLTensor* a = tensor_of(&args[i]);
    if (!out->out || is_empty(a)) continue;
    if (out->kind == STRIDED && overlaps_itself(a)) return true;
    Span written = span_of(a);
    for (int32_t j = 0; j < count; j++) {
      const Arg* other = arg_of(variant, j);
      if (j == i || other->overlap == ANY_OVERLAP) continue;
      const DLTensor* b = tensor_of(&args[j]);
      Span span = span_of(b);
      if (span.last < written.first || written.last < span.first || is_empty(b)) continue;
      if (!is_in_place(out, a, other, b) && share_a_byte(a, b)) return true;
    }
  }
  return false;
}
