"""The shuffle: how the pairs that a map yields reach a reducer, grouped by key and in order.

Pairs never travel as Python objects. They move in *blocks* (`block`): an Arrow column of keys beside an
Arrow column of values. `asyncmr.columns` makes those columns, and `asyncmr.task` drives the steps below.

On the map side:

- If the job has a combiner, blocks are cut to even sizes (`resizing`) and combined. The built-in reducers
  (`reducers`) combine whole columns at once (`fold`), and frequent keys go through a small hash table first
  (`hot_keys`).
- Blocks wait in memory (`buffer`) until they reach a limit within the task's memory budget.
- Each row gets the number of its reducer (`partition`, `hashing`), and is appended to that reducer's file
  (`spill`). A block on disk is called a *segment*, and has a checksum. A map does not sort.
  A sample of the rows shows which keys are so common that they will hold a reducer up (`common_keys`).

On the reduce side:

- The segments are read back and sorted by key: in memory if they fit (`ordering`), and otherwise by a merge
  sort on disk (`external_sort`). Values of many megabytes stay on disk meanwhile (`large_values`).
  For a dataset, keys are sorted by their hashes first (`hash_order`).
- The sorted blocks become the `(key, values)` that the reduce function is called with (`groups`).

Four rules hold throughout.

- One rule says which keys are equal and how they sort. `key_rule` turns any key into bytes that compare as
  the key does, so `1` and `1.0` are one key, and keys of different types have an order. Sorting, grouping
  and hashing use those bytes, or a column that compares in the same way (`keys`).
- Sorting is stable: the values of a key keep the order in which they were added.
- Where blocks are cut depends only on their rows, never on timing. Two attempts of a deterministic map
  therefore write the same bytes, which lets the master detect a map that is not deterministic.
- Memory is counted in bytes against the budget. A block's *footprint* is its size plus the room that
  joining and sorting it will need.
"""
