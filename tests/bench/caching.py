"""What a cache costs a first run, and what it saves later ones."""

import os
import shutil
from functools import partial

import duckdb

from tests.bench import inputs
from tests.bench.inputs import MB
from tests.bench.timing import JOBS, against, in_turns, ours

FILES, MORE_FILES = 200, 10


def run(work):
    files = sorted(inputs.documents(work, 126 * MB, FILES + MORE_FILES).iterdir())
    source, job, cache = work / "cached-input", work / "signed_corpus.py", work / "cache"
    later = files[:: len(files) // MORE_FILES]  # Spread among the others.
    code, edited_code = (JOBS / job.name).read_text(), (JOBS / job.name).read_text().replace("40]", "50]")

    def fresh():
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir()
        for path in set(files) - set(later):
            shutil.copy(path, source)
        job.write_text(code)
        return ours(job, [source], work / "out-fresh")

    cached = partial(ours, job, [source], work / "out-cached", "--cache", cache)

    def first():
        shutil.rmtree(cache, ignore_errors=True)
        return cached()

    def unchanged():
        timing = cached()
        assert _rows(work / "out-cached") == _rows(work / "out-fresh") != []
        return timing

    def edited():
        job.write_text(edited_code)
        return cached()

    def grown():
        for path in later:
            shutil.copy(path, source)
        return cached()

    plain, *timings = (each.seconds for each in in_turns(fresh, first, unchanged, edited, grown))
    ours(job, [source], work / "out-fresh")
    assert _rows(work / "out-cached") == _rows(work / "out-fresh")
    size_mb = sum(os.path.getsize(path) for path in cache.glob("*/*")) / MB
    print(f"no cache, {FILES} files {plain:6.2f} s")
    print(f"first run           {timings[0]:6.2f} s  {against(timings[0] / plain, most=1.1)}")
    print(f"unchanged           {timings[1]:6.2f} s  (under 1 s{'' if timings[1] < 1 else ', MISSED'})")
    print(f"last stage edited   {timings[2]:6.2f} s  {against(plain / timings[2], least=8)}")
    print(f"5% more files       {timings[3]:6.2f} s  {against(plain / timings[3], least=8)}")
    print(f"the cache then holds {size_mb:.0f} MB")


def _rows(output):
    kept = f"SELECT id, lang, digest, title FROM read_parquet('{output}/kept/*/*.parquet')"
    rejected = f"SELECT id, lang, digest, '' FROM read_json('{output}/rejected/*.zst')"
    return sorted(duckdb.sql(f"{kept} UNION ALL {rejected}").fetchall())
