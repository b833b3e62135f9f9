"""One call of `Cluster.run`, on its way to being the master's job."""

import logging
from dataclasses import dataclass

from msgspec.structs import replace

from asyncmr.api.job import function_name
from asyncmr.errors import InputError, JobFailed, UsageError
from asyncmr.plan.inputs import ListedInput, check_apart
from asyncmr.plan.options import Options
from asyncmr.plan.splitting import plan
from asyncmr.process.inherited.randomness import Seeding
from asyncmr.task.program import Program
from asyncmr.wire.jobs import Code, JobSpec

log = logging.getLogger("asyncmr.client")


@dataclass(frozen=True, slots=True)
class Step:
    """`origin` is what the client calls itself, such as its job file.

    `output` is always a folder. If the step writes a `single_file`, it is a hidden one beside that.
    """

    id: str
    origin: str
    program: Program
    code: Code
    seeding: Seeding
    sources: list[ListedInput]
    output: str
    temporary: bool
    options: Options
    single_file: str = ""

    @property
    def destination(self) -> str:
        """The output as the user named it."""
        return self.single_file or self.output

    @property
    def name(self) -> str:
        job = self.program.job
        functions = [feed.map or job.map or job.map_split or job.map_batches for feed in self.program.feeds]
        names = dict.fromkeys(function_name(each) for each in (*functions, job.reduce) if each is not None)
        own = job.name or ", ".join(name for name in names if name != "<lambda>")
        return own if job.name else ": ".join(filter(None, [self.origin, own])) or "job"

    def specify(self, client: str, slots: int) -> JobSpec:
        """List and split the input, which blocks."""
        files = []
        for place, source in enumerate(self.sources):
            if not self.temporary:
                check_apart(self.destination, source.name, source.files)
            if not (source.found.listed or source.found.passed_over) and isinstance(source.origin, str):
                log.warning("Note: the input %r holds no files, hidden ones aside", source.name)
            own = source.found.own
            for file in source.files:
                feed = 2 * place + (file.path in own)  # The program has both feeds of each source.
                files.append((feed, self.program.feeds[feed].reader, file))
        try:
            planned = plan(self.program, files, self.options, slots)
        except InputError as error:
            raise JobFailed(str(error)) from None
        except OSError as error:
            raise UsageError(f"cannot read the input: {error}") from error
        for note in planned.notes:  # An embedded run's dashboard is gone before anybody wonders.
            log.warning("Note: %s", repr(note)[1:-1])  # A file's name may hold control characters.
        settings = replace(self.options.settings, single_file=self.single_file)
        return JobSpec(
            self.id,
            self.name,
            client,
            self.code,
            planned.maps,
            planned.reducers,
            self.output,
            replace(settings, overwrite=True) if self.temporary else settings,
            self.temporary,
            planned.sample,
            planned.notes,
        )
