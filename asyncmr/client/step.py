"""One submission to a cluster, on its way to being the master's job."""

import logging
from dataclasses import dataclass

from msgspec.structs import replace

from asyncmr.client.caching import StepCache
from asyncmr.errors import InputError, JobFailed, Reason, UsageError
from asyncmr.plan.default_reader import describe_reader
from asyncmr.plan.graph import Plan
from asyncmr.plan.inputs import check_apart, reader_of
from asyncmr.plan.layout import Layout, Planner
from asyncmr.plan.options import Options
from asyncmr.process.inherited.randomness import Seeding
from asyncmr.storage import File
from asyncmr.wire.jobs import Code, EarlierWork, JobSpec, RunSpec

log = logging.getLogger("asyncmr.client")


@dataclass(frozen=True, slots=True)
class Step:
    """`output` is always a folder. If the step writes a `single_file`, it is a hidden one beside that."""

    id: str
    plan: Plan
    code: Code
    seeding: Seeding
    output: str
    temporary: bool
    options: Options
    earlier: EarlierWork
    single_file: str = ""
    run: RunSpec | None = None
    is_last: bool = False
    captured_results: frozenset[str] = frozenset()
    cache: StepCache | None = None

    @property
    def destination(self) -> str:
        """The output as the user named it."""
        return self.single_file or self.output

    def specify(self, client: str, slots: int) -> JobSpec:
        """List and split the input, which blocks."""
        for listed in self.plan.inputs:
            if not (self.temporary or isinstance(listed.origin, File)):
                check_apart(self.destination, listed.name, listed.files)
            if not (listed.found.listed or listed.found.passed_over) and isinstance(listed.origin, str):
                log.warning("Note: the input %r holds no files, hidden ones aside", listed.name)
        try:
            layout = self._lay_out(slots)
        except InputError as error:
            raise JobFailed(str(error), reason=error.reason) from None
        except OSError as error:
            raise UsageError(f"cannot read the input: {error}", reason=Reason.BAD_INPUT) from error
        for note in layout.notes:  # An embedded run's dashboard is gone before anybody wonders.
            # A file's name may hold control characters.
            log.warning("Note: %s: %s", note.title, repr(note.advice)[1:-1])
        place = self.cache and self.cache.place_for(self.plan, self.output)
        settings = replace(self.options.settings, single_file=self.single_file, cache=place)
        return JobSpec(
            self.id,
            self.plan.name,
            client,
            self.code,
            layout.stages,
            layout.inputs,
            self.output,
            replace(settings, overwrite=True) if self.temporary else settings,
            {output.name: describe_reader(reader_of(output.writer)) for output in self.plan.outputs},
            self.temporary,
            layout.notes,
            self.earlier,
            run=self.run,
            is_last=self.is_last,
        )

    def _lay_out(self, slots: int) -> Layout:
        if self.cache:
            return self.cache.lay_out(self.plan, self.options, slots, self.output, self.temporary)
        return Planner(self.plan, self.options, slots).lay_out()
