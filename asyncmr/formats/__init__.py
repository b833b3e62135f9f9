"""File formats: how a file is cut into splits, read as records, and written.

A format is one class, in a module or a folder named after it: `lines`, `documents`, `files`, `fixed`,
`pairs`, `csv/`, `tsv/`, `jsonl/` and `parquet/`. `mr.csv(...)` is the class `csv.Csv`. An instance holds
only options. It is pickled and sent with the job, and may be a reader, a writer or both. The interfaces are
in `base`, and a user's own format implements the same ones.

Reading. The client calls `Reader.split` to cut each file into `Split`s, and a map task reads each split
without the others. Every record must belong to exactly one split. Records come in three forms, which must
agree: one at a time (`read`), in short Python lists (`chunks`, for `map`), and as Arrow data (`batches`,
for `map_batches`). Bad input raises an `InputError` that names the file, the place and what to do.

Writing. A task gives `Writer.write` its records and an open file. Naming the file, retrying and committing
are not the format's business. A record that cannot be written raises `base.unwritable(...)`.

To add a format `foo`:

- Write a frozen dataclass `Foo` in `foo.py`. Derive it from `base.BuiltInFormat`, and from what fits in the
  list below. Import Arrow and NumPy inside its methods: the client imports the class, and must start
  quickly.
- In `asyncmr/__init__.py`, add its name to `_FORMATS`, and an import and an alias for type checkers.
- Add it to the lists in `plan/default_reader.py` and `plan/default_writer.py`. They choose a format, by a
  receipt or a file's extension, when the user names none.
- Test it in `tests/formats/`, and describe it in `docs/formats.md`.

What to derive from, and what is then left to implement:

- Any reader: `base.ChunkReader`, with `chunks`. Add `split` if a file can be read in parts, and `batches`
  for `map_batches`. `fixed` is a short example.
- Any writer: `base.Writer`, with `write` and `extension`. `layout.Sized` adds the option `max_file_bytes`.
- Lines of text: `text.TextReader`, with `chunks`, and `text_writer.TextWriter`, with `suffix` and
  `formatter`. These bring splitting, encodings, compression and line numbers in errors. `lines` is the
  shortest example.
- A table whose files must all have the same columns: `table_writer.TableWriter`, or `text_table.TextTable`
  if it is text.
- A table in folders named `column=value`: `layout.Partitioned`, a `where` option, and a place in
  `hive.fields.TableReader`.

The other modules serve several formats. For reading: `ranges` (byte ranges), `compression`, `archives`,
`decoding` (encodings), `signatures` (files that are not text), `line_arrays` and `limits`. For writing:
`rows` (records as rows with named columns) and `cells` (values as text).
"""
