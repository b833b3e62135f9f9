"""One job under a fault: its input, its trail, and the check that each record counted once."""

from asyncmr.errors import JobFailed
from asyncmr.output.receipt import read_receipt
from tests.faults.trail import Trail, ids_job
from tests.fleet import output_lines, wait_until

IDS_PER_MAP = 100


class Case:
    def __init__(self, folder):
        self.input, self.out, self.trail = folder / "in", folder / "out", Trail(folder / "trail")
        self.input.mkdir(parents=True)
        self.trail.folder.mkdir()

    def write_input(self, maps):
        self.ids = [f"{number:06}" for number in range(maps * IDS_PER_MAP)]
        for number in range(maps):
            lines = self.ids[number * IDS_PER_MAP : (number + 1) * IDS_PER_MAP]
            (self.input / f"{number:03}.txt").write_text("".join(f"{line}\n" for line in lines))

    def start(self, fleet, maps, reducers, before=lambda task: None, job=None, **keywords):
        """A map for each file. Backups are off unless asked for, so that a held task stays the only one."""
        self.write_input(maps)
        job = job or ids_job(self.trail, before, shuffled=reducers > 0)
        options = {"maps": maps, "reducers": reducers or None, "no_backups": True} | keywords
        self.future = fleet.submit(job, self.input, self.out, **options)
        return self

    @property
    def job(self):
        return self.started()[0].job

    def started(self, count=1, **wanted):
        """The marks of such attempts, once there are `count`."""

        def enough():
            ended, marks = self.future.done(), self.trail.marks(**wanted)
            assert len(marks) >= count or not ended, self.future.result()
            return len(marks) >= count and marks

        return wait_until(enough, what=f"{count} attempts with {wanted}")

    def check(self):
        """Wait for the job, which must give each id once and leave nothing else."""
        result = self.future.result(120)
        assert sorted(output_lines(self.out)) == self.ids
        assert result.counters["mapped"] == result.counters["output_records"] == len(self.ids)
        assert result.counters["reduced"] in (0, len(self.ids))
        files = {str(path.relative_to(self.out)) for path in self.out.rglob("*") if path.is_file()}
        assert files == {"_SUCCESS", *read_receipt(str(self.out)).names}
        assert not (self.out / "_temporary").exists()
        return result

    def error(self):
        """Wait for the job, which must fail and leave no output."""
        error = self.future.exception(120)
        assert isinstance(error, JobFailed), error
        assert not self.out.exists()
        return str(error)
