"""Many small files against one, and S3 on loopback against the disk."""

import os
import shutil
from functools import partial
from unittest.mock import patch

from asyncmr.output.receipt import read_receipt
from asyncmr.storage import store_for
from tests.bench import inputs, outputs
from tests.bench.inputs import MB
from tests.bench.timing import JOBS, against, in_turns, ours
from tests.s3_server import s3_server

FILES = 50_000

_run = partial(ours, JOBS / "on_asyncmr.py")


def run(work):
    for size_bytes in (50 * MB, 200 * MB):
        _small_files(work, size_bytes)
    if shutil.which("minio"):
        _object_store(work)
    else:
        print("S3: left out, since `minio` is not on PATH")
    for name in ("out-one", "out-many"):
        shutil.rmtree(work / name)


def _small_files(work, size_bytes):
    one = inputs.made(work, "text", size_bytes, 1)

    def scatter(folder):
        lines = (one / "000.txt").read_bytes().splitlines(keepends=True)
        for number in range(FILES):
            (folder / f"{number:05}.txt").write_bytes(b"".join(lines[number::FILES]))

    many = inputs.kept(one.with_name(f"{one.name}-scattered"), scatter)
    whole, scattered = in_turns(
        partial(_run, [one], work / "out-one", "--workload", "wordcount"),
        partial(_run, [many], work / "out-many", "--workload", "wordcount"),
    )
    outputs.assert_same_lines(work / "out-many", work / "out-one")
    print(
        f"word count of {size_bytes // MB} MB: one file {whole.seconds:.2f} s, {FILES:,} files "
        f"{scattered.seconds:.2f} s {against(scattered.seconds / whole.seconds, most=3)}"
    )


def _object_store(work):
    source = inputs.made(work, "records", 1000 * MB, 16)
    with s3_server() as (env, url), patch.dict(os.environ, env):
        store = store_for(url)
        for path in source.iterdir():
            with store.create(f"{url}/in/{path.name}") as remote, open(path, "rb") as local:
                shutil.copyfileobj(local, remote)

        def on_s3(workload):
            store.delete_tree(f"{url}/out")
            return _run([f"{url}/in"], f"{url}/out", "--workload", workload)

        for workload in ("sort", "batch-sort"):
            on_disk = partial(_run, [source], work / "out-one", "--workload", workload)
            disk, s3 = in_turns(on_disk, partial(on_s3, workload))
            assert read_receipt(f"{url}/out").files == read_receipt(str(work / "out-one")).files
            ratio = against(s3.seconds / disk.seconds, most=2)
            print(f"{workload} of 1 GB: disk {disk.seconds:.2f} s, S3 on loopback {s3.seconds:.2f} s {ratio}")
