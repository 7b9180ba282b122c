/** The first index from `from` on whose entry passes. Those that pass must come last. */
export function firstWhere(list, passes, from = 0, to = list.length) {
  let low = from;
  let high = to;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(list[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The same, but quicker when the answer is near `from`. */
export function nextWhere(list, passes, from) {
  let reach = 1;
  while (from + reach < list.length && !passes(list[from + reach])) reach *= 4;
  return firstWhere(list, passes, from + (reach >> 2), Math.min(from + reach, list.length));
}
