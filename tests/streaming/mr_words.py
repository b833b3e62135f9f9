"""An ordinary mrjob script, which knows nothing of what runs it."""

import os

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep


class Words(MRJob):
    def steps(self):
        return [
            MRStep(mapper=self.words, combiner=self.add, reducer=self.add),
            MRStep(mapper=self.by_file, reducer=self.commonest),
        ]

    def words(self, _, line):
        name = os.path.basename(jobconf_from_env("mapreduce.map.input.file"))
        self.increment_counter("input", "lines")
        for word in line.split():
            yield (name, word), 1

    def add(self, key, counts):
        yield key, sum(counts)

    def by_file(self, key, count):
        yield key[0], (count, key[1])

    def commonest(self, name, counts):
        self.set_status(f"ranking {name}")
        yield name, sorted(counts, reverse=True)[:3]


if __name__ == "__main__":
    Words.run()
