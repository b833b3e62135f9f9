"""How a dataset's counts, sums, means and other aggregates are computed, a column at a time.

An aggregate is made from one or two *measures* (`measures`): a mean from a sum and a count, for instance.
Each record becomes one row of the shuffle, with a column for each measure. So any number of aggregates take
one pass and one shuffle.

A map *shrinks* the rows of a key to fewer rows that give the same results. Mostly one is left. A sum of
floats may need a few, because nothing is rounded before the end (`sums`). That makes it the same however the
rows were divided among tasks. A reducer shrinks too, while a key goes on from one block to the next, and
*finishes* each key that has ended (`finishing`).

A distinct count and a quantile need a key's values in order. The reducer sorts its rows once more for each
such measure, on disk if need be, and reads the result alongside (`sorted_values`).
"""
