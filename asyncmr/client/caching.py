"""What a step needs to use a cache."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from asyncmr.errors import UsageError
from asyncmr.plan.caching.steps import CachedPlanner, EarlierSteps
from asyncmr.plan.graph import Plan
from asyncmr.plan.inputs import is_inside_output, is_read_with
from asyncmr.plan.layout import Layout
from asyncmr.plan.options import Options
from asyncmr.storage import File
from asyncmr.wire.caching import CachePlace
from asyncmr.wire.fingerprints import Fingerprint


@dataclass(frozen=True, slots=True)
class StepCache:
    """`fingerprints` are those of the step's stages. `earlier` is shared by all the steps of one client."""

    place: CachePlace
    fingerprints: Sequence[Fingerprint]
    earlier: EarlierSteps
    run: str

    def lay_out(self, plan: Plan, options: Options, slots: int, output: str, is_temporary: bool) -> Layout:
        path = self.place.path
        if self.place.by_file and is_inside_output(path, output):
            raise UsageError(f"the cache {path} is inside the output {output}: choose another folder for it")
        for listed in plan.inputs if self.place.by_file else ():
            if not isinstance(listed.origin, File) and is_read_with(path, listed.name):
                raise UsageError(
                    f"the cache {path} is inside the input {listed.name}: choose another folder for it"
                )
        planner = CachedPlanner(plan, options, slots, self.place, self.fingerprints, self.earlier, self.run)
        layout = planner.lay_out()
        self.earlier.outputs |= dict.fromkeys([output, *_folders(plan, output)], is_temporary)
        return layout

    def place_for(self, plan: Plan, output: str) -> CachePlace:
        return replace(self.place, folders=_folders(plan, output))


def _folders(plan: Plan, output: str) -> tuple[str, ...]:
    return tuple(f"{output}/{each.name}" if each.name else output for each in plan.outputs)
