"""From a map's columns to a reducer's groups: keys, partitions, spill files and the sort."""
