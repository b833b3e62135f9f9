"""Tables in folders named `column=value`, as Hive, Spark, DuckDB and Arrow lay them out.

In `sales/year=2024/part-00000.parquet`, `year` is a *partition column*. Its value is in the folder's name
and not in the file. These partitions have nothing to do with those of the shuffle. This is not a format of
its own, but a layer over Parquet, CSV, TSV and JSON Lines.

- `names` turns a value into a folder's name, and back.
- `writing` finds each record's folder, and removes the partition columns from it.
- `columns` finds the partition columns of an input, and their types. A name is only text, so the types come
  from the *receipt*, the `_SUCCESS` file that asyncmr writes with an output. Without one they are guessed.
- `where` chooses the folders to read.
- `reading` wraps a reader so that `fields` and `arrays` put the partition columns back into its records.
"""
