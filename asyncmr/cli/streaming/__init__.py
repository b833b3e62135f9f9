"""`asyncmr stream`: programs in any language as mapper, combiner and reducer, as in Hadoop Streaming.

The protocol is lines of text. A mapper reads input lines on stdin and prints lines. The start of each
printed line, by default up to its first tab, is its key. A reducer reads those lines sorted by key, and
what it prints is the output. A command reports counters on stderr, and finds facts about its task in
environment variables.

This is an ordinary `mr.Job` (`job`), with no special support in the master or the workers. The job's
`map_batches` runs the mapper and the combiner. Its reduce passes the sorted lines on unchanged, and its
writer pipes them through the reducer. Lines move in blocks of bytes, never one Python object each.

- In the client: `properties` has the names of Hadoop's `-D` options, `settings` reads them, and `key_spec`
  parses the parts of a key to sort or partition by.
- Running a command: `commands` does it for each of the three, with `process` for the pipes, `environment`
  for the variables, `reporter` for stderr, and `shipped` for the job's files.
- From a command's output to the shuffle: `blocks` cuts it into blocks of lines, `fields` finds their
  fields, and `pairs` makes keys and values.
- `aggregate` is Hadoop's built-in reducer of that name.

The rule for options is to give Hadoop's answer or to refuse, and never to ignore one that would change it.
"""
