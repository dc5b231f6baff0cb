/* Recording the distinct calls that a variant has served. A part of dispatch.c, which includes it
 * so that a repeated call is recognised with no function call. */

/* List what `note` was told of a call, with its fixed sizes too. */
static void summarise(const Variant* variant, const TVMFFIAny* args, int32_t count,
                      int64_t* words) {
  for (int32_t i = 0; i < count; i++) {
    const Arg* arg = arg_of(variant, i);
    const DLTensor* tensor = tensor_of(&args[i]);
    for (int32_t axis = 0; axis < arg->rank; axis++) *words++ = tensor->shape[axis];
    for (int32_t axis = 0; arg->kind == STRIDED && axis < arg->rank; axis++)
      *words++ = stride_of(tensor, axis);
    *words++ = arg->rank ? alignment_of(arg, address_of(tensor)) : range_of(&args[i]);
    if (arg->name >= 0) *words++ = args[i].v_int64;
  }
}

/* Put `fresh` in an empty place, or free it if another thread was first. */
static bool publish(void* place, void* fresh) {
  void* empty = NULL;
  bool won = __atomic_compare_exchange_n((void**)place, &empty, fresh, false, __ATOMIC_ACQ_REL,
                                         __ATOMIC_ACQUIRE);
  if (!won) free(fresh);
  return won;
}

/* False if another thread took the slot first. */
__attribute__((noinline, cold)) static bool add_call(Seen* seen, uint64_t slot, uint64_t hash,
                                                     const Variant* variant, const TVMFFIAny* args,
                                                     int32_t count) {
  /* Counted first, so that the slots never fill and a search always ends. */
  if (__atomic_add_fetch(&seen->count, 1, __ATOMIC_RELAXED) > SEEN_CALLS) return true;
  size_t length = 1;
  for (int32_t i = 0; i < count; i++) length += 2 * arg_of(variant, i)->rank + 2;
  int64_t* call = malloc(length * sizeof *call);
  if (!call) return __atomic_store_n(&seen->count, SEEN_CALLS + 1, __ATOMIC_RELAXED), true;
  call[0] = hash;
  summarise(variant, args, count, call + 1);
  return publish(&seen->slots[slot], call);
}

static inline void record(Seen** place, uint64_t hash, const Variant* variant,
                          const TVMFFIAny* args, int32_t count) {
  if (!__atomic_load_n(place, __ATOMIC_ACQUIRE)) publish(place, calloc(1, sizeof(Seen)));
  Seen* seen = __atomic_load_n(place, __ATOMIC_ACQUIRE);
  if (!seen || __atomic_load_n(&seen->count, __ATOMIC_RELAXED) > SEEN_CALLS) return;
  for (uint64_t slot = hash >> 56;;) {
    const int64_t* known = __atomic_load_n(&seen->slots[slot], __ATOMIC_ACQUIRE);
    if (known ? (uint64_t)known[0] == hash : add_call(seen, slot, hash, variant, args, count))
      return;
    if (known) slot = (slot + 1) % SEEN_SLOTS;
  }
}
