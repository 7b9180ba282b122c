/** The first index from `from` on whose entry passes. Those that pass must come last. */
export function firstWhere(list, passes, from = 0) {
  let low = from;
  let high = list.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(list[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}
